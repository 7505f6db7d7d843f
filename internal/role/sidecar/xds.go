package sidecar

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"google.golang.org/grpc"

	"cluster.local/proa/internal/mesh/socket"
	"cluster.local/proa/internal/mesh/xds"
	"cluster.local/proa/internal/mesh/zds"
)

// serveTap answers `proa mesh status --via-proxies` until the process ends.
func serveTap(control grpc.ClientConnInterface) error {
	listener, err := net.Listen("tcp4", fmt.Sprint("127.0.0.1:", xds.TapPort))
	if err != nil {
		return err
	}
	server := grpc.NewServer()
	xds.Tap(server, control)
	go func() { _ = server.Serve(listener) }()
	return nil
}

// serveRelay gives the application's own xDS client a socket, and the file that names it.
func serveRelay(bootstrap string, pod zds.Workload, control grpc.ClientConnInterface) error {
	if bootstrap == "" {
		return nil
	}
	path := filepath.Join(filepath.Dir(bootstrap), "XDS")
	listener, err := socket.Listen("unix", path)
	if err != nil {
		return err
	}
	server := grpc.NewServer()
	xds.Relay(server, control)
	go func() { _ = server.Serve(listener) }()
	address, _ := json.Marshal("unix://" + path) // Strings always encode.
	id, _ := json.Marshal(pod.Name + "." + pod.Namespace)
	text := fmt.Sprintf(`{"node": {"id": %s}, "xds_servers": [{"server_uri": %s, "channel_creds": [{"type": "insecure"}], "server_features": ["xds_v3"]}]}`+"\n", id, address)
	// Only the pod's containers have the folder, and they may run as anybody.
	return errors.Join(os.Chmod(path, 0o666), os.WriteFile(bootstrap, []byte(text), 0o644))
}
