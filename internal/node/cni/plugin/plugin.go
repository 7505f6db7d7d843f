// Package plugin is the program that an external runtime runs to connect a pod.
// It hands each request to the node, which does the work.
package plugin

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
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

// The specification's codes of errors.
const (
	incompatible  = 1
	badVariable   = 4
	undecodable   = 6
	tryAgainLater = 11
)

type config struct {
	CNIVersion, Socket string
	PrevResult         result
}

// Main runs the plugin of that name, and returns its exit code.
func Main(name string, getenv func(string) string, stdin io.Reader, stdout io.Writer) int {
	var c config
	r := Request{Command: getenv("CNI_COMMAND"), ContainerID: getenv("CNI_CONTAINERID"), NetNS: getenv("CNI_NETNS"), IfName: getenv("CNI_IFNAME"), Args: getenv("CNI_ARGS")}
	fail := func(code int, err error) int {
		_ = json.NewEncoder(stdout).Encode(struct { // the exit code tells too
			Version string `json:"cniVersion"`
			Code    int    `json:"code"`
			Message string `json:"msg"`
		}{cmp.Or(c.CNIVersion, Version), code, err.Error()})
		return 1
	}
	var err error
	if r.Config, err = io.ReadAll(stdin); err == nil {
		err = json.Unmarshal(r.Config, &c)
	}
	switch versions := []string{"0.3.0", "0.3.1", "0.4.0", Version}; {
	case r.Command == "VERSION":
		fmt.Fprintf(stdout, `{"cniVersion":%q,"supportedVersions":["%s"]}`, cmp.Or(c.CNIVersion, Version), strings.Join(versions, `","`))
		return 0
	case !slices.Contains([]string{"ADD", "DEL", "CHECK"}, r.Command):
		return fail(badVariable, fmt.Errorf("CNI_COMMAND %q is not one of ADD, DEL, CHECK and VERSION", r.Command))
	case r.ContainerID == "":
		return fail(badVariable, errors.New("CNI_CONTAINERID is not set"))
	case err != nil:
		return fail(undecodable, fmt.Errorf("read the network's configuration: %w", err))
	case !slices.Contains(versions, c.CNIVersion):
		return fail(incompatible, fmt.Errorf("the cniVersion %q is not one of %v", c.CNIVersion, versions))
	}
	var own result
	if name != Loopback { // The node raises that link with the pod's other one.
		if own, err = ask(c.Socket, r); err != nil {
			return fail(tryAgainLater, err)
		}
	}
	if r.Command == "ADD" {
		text, err := combine(c.CNIVersion, c.PrevResult, own)
		if err != nil {
			return fail(undecodable, fmt.Errorf("read prevResult: %w", err))
		}
		fmt.Fprintf(stdout, "%s", text)
	}
	return 0
}

func ask(socket string, r Request) (own result, err error) {
	conn, err := net.Dial("unix", socket)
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
		return nil, errors.New(reply.Error)
	} else if err == nil && reply.Result != nil {
		err = json.Unmarshal(reply.Result, &own)
	}
	return own, err
}
