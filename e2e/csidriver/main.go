// Command csidriver is a CSI driver for scenarios. Its disks are folders, or files
// behind loop devices, in a folder that all nodes share.
//
//	csidriver node NAME DIR NODE   serves CSI, and registers with the node that it runs on
//	csidriver control NAME DIR     does the work of the provisioner, the attacher and the resizer
//
// It is strict where real disks are forgiving. A scenario reads and writes these files in DIR:
//
//	volumes/ID/data   a volume's files; making the folder makes the volume
//	calls             a line for each call that changed something
//	faults            a line for each call that would have harmed a real disk
//	hold-METHOD       keeps that call from returning, once it has had its effect; the driver then makes `held`
package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

// A driver is every service of one process.
type driver struct {
	csi.UnimplementedIdentityServer
	csi.UnimplementedControllerServer
	csi.UnimplementedNodeServer
	registration.UnimplementedRegistrationServer
	name, dir, node string
	loops           map[string]*os.File // by volume; guarded by the lock of dir
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	err := errors.New("see the package comment for how to call this")
	switch args := os.Args[1:]; {
	case len(args) == 4 && args[0] == "node":
		err = (&driver{name: args[1], dir: args[2], node: args[3], loops: map[string]*os.File{}}).serve(ctx)
	case len(args) == 3 && args[0] == "control":
		err = control(ctx, &driver{name: args[1], dir: args[2], node: "control"})
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func (d *driver) socket() string {
	return filepath.Join("/var/lib/kubelet/plugins", d.name, "csi.sock")
}

func (d *driver) serve(ctx context.Context) error {
	if err := os.MkdirAll(filepath.Join(d.dir, "nodes", d.node), 0o755); err != nil {
		return err
	}
	server := grpc.NewServer()
	csi.RegisterIdentityServer(server, d)
	csi.RegisterControllerServer(server, d)
	csi.RegisterNodeServer(server, d)
	registration.RegisterRegistrationServer(server, d)
	for _, path := range []string{d.socket(), "/var/lib/kubelet/plugins_registry/" + d.name + "-reg.sock"} {
		os.Remove(path)
		if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
			return err
		}
		listener, err := net.Listen("unix", path)
		if err != nil {
			return err
		}
		go func() { _ = server.Serve(listener) }()
	}
	<-ctx.Done()
	server.Stop()
	return nil
}

func (d *driver) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{Type: registration.CSIPlugin, Name: d.name, Endpoint: d.socket(), SupportedVersions: []string{"1.0.0"}}, nil
}

func (*driver) NotifyRegistrationStatus(_ context.Context, s *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	fmt.Println("registered:", s.PluginRegistered, s.Error)
	return &registration.RegistrationStatusResponse{}, nil
}

func (d *driver) GetPluginInfo(context.Context, *csi.GetPluginInfoRequest) (*csi.GetPluginInfoResponse, error) {
	return &csi.GetPluginInfoResponse{Name: d.name, VendorVersion: "1"}, nil
}

func (*driver) Probe(context.Context, *csi.ProbeRequest) (*csi.ProbeResponse, error) {
	return &csi.ProbeResponse{}, nil
}

func (*driver) GetPluginCapabilities(context.Context, *csi.GetPluginCapabilitiesRequest) (*csi.GetPluginCapabilitiesResponse, error) {
	return &csi.GetPluginCapabilitiesResponse{Capabilities: []*csi.PluginCapability{
		{Type: &csi.PluginCapability_Service_{Service: &csi.PluginCapability_Service{Type: csi.PluginCapability_Service_CONTROLLER_SERVICE}}},
		{Type: &csi.PluginCapability_VolumeExpansion_{VolumeExpansion: &csi.PluginCapability_VolumeExpansion{Type: csi.PluginCapability_VolumeExpansion_ONLINE}}},
	}}, nil
}
