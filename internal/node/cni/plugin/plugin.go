// Package plugin is the program that an external runtime runs to connect a pod.
// It hands each request to the node, which does the work.
package plugin

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"time"
)

// The names under which the program is a plugin. containerd asks for the second whatever the network.
const (
	Name     = "proa-cni"
	Loopback = "loopback"
)

// Version is that of the CNI specification.
const Version = "1.0.0"

// A Request is one run of the plugin.
type Request struct {
	Command, ContainerID, NetNS, IfName, Args string
	Config                                    json.RawMessage
}

// A Reply is the node's answer.
type Reply struct {
	Result json.RawMessage `json:",omitempty"`
	Error  string
}

// Main runs the plugin of that name, and returns its exit code.
func Main(name string) int {
	result, err := run(name)
	if err != nil {
		const tryAgainLater = 11
		_ = json.NewEncoder(os.Stdout).Encode(struct { // the exit code tells too
			Version string `json:"cniVersion"`
			Code    int    `json:"code"`
			Message string `json:"msg"`
		}{Version, tryAgainLater, err.Error()})
		return 1
	}
	fmt.Printf("%s", result)
	return 0
}

func run(name string) (result []byte, err error) {
	r := Request{
		Command: os.Getenv("CNI_COMMAND"), ContainerID: os.Getenv("CNI_CONTAINERID"), NetNS: os.Getenv("CNI_NETNS"),
		IfName: os.Getenv("CNI_IFNAME"), Args: os.Getenv("CNI_ARGS"),
	}
	if r.Command == "VERSION" {
		return fmt.Appendf(nil, `{"cniVersion":%q,"supportedVersions":["0.3.0","0.3.1","0.4.0",%[1]q]}`, Version), nil
	}
	var config struct{ CNIVersion, Socket string }
	if r.Config, err = io.ReadAll(os.Stdin); err == nil {
		err = json.Unmarshal(r.Config, &config)
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("read the network's configuration: %w", err)
	case name == Loopback && r.Command == "ADD": // the node raises the link with the pod's other one
		return fmt.Appendf(nil, `{"cniVersion":%q}`, config.CNIVersion), nil
	case name == Loopback:
		return nil, nil
	}
	conn, err := net.Dial("unix", config.Socket)
	if err != nil {
		return nil, fmt.Errorf("proa is not running on this node: %w", err)
	}
	defer conn.Close()
	var reply Reply
	if err = conn.SetDeadline(time.Now().Add(2 * time.Minute)); err == nil {
		err = json.NewEncoder(conn).Encode(r)
	}
	if err == nil {
		err = json.NewDecoder(conn).Decode(&reply)
	}
	if err == nil && reply.Error != "" {
		return nil, fmt.Errorf("%s", reply.Error)
	}
	return reply.Result, err
}
