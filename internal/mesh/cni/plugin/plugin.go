// Package plugin is the chained CNI plugin that hands each pod of another
// Kubernetes to the mesh's node agent. It changes nothing itself.
//
// No pod that may belong in the mesh starts without the agent's word.
package plugin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"cluster.local/proa/internal/await"
)

// Name is the plugin's, and its type in a network's configuration.
const Name = "istio-cni"

// Socket is the name of the agent's, in its run directory.
const Socket = "pluginevent.sock"

const (
	version = "1.1.0"
	// The specification's codes.
	incompatible, badVariable, undecodable, tryAgainLater = 1, 4, 6, 11

	// patience covers a restart of the agent.
	patience    = 10 * time.Second
	callTimeout = time.Minute
)

// Settings are the plugin's entry in a network's configuration.
type Settings struct {
	Type              string   `json:"type"`
	RunDir            string   `json:"cni_agent_run_dir"`
	ExcludeNamespaces []string `json:"exclude_namespaces,omitempty"`
}

// Excludes reports whether a pod is never the agent's. The mesh's own pods must
// be able to start before the agent has.
func (s Settings) Excludes(namespace, name string) bool {
	return slices.Contains(s.ExcludeNamespaces, namespace) ||
		namespace == "istio-system" && (strings.HasPrefix(name, "istiod-") || strings.HasPrefix(name, "ztunnel-"))
}

// A Request is one run of the plugin.
type Request struct {
	Command, ContainerID, NetNS string
	Namespace, Name, UID        string
	Valid                       []string // for GC, the containers that still exist
}

// A Reply is the agent's answer.
type Reply struct{ Error string }

type config struct {
	Settings
	CNIVersion string
	PrevResult json.RawMessage
	Valid      []struct{ ContainerID string } `json:"cni.dev/valid-attachments"`
}

// Main runs the plugin, and returns its exit code.
func Main(getenv func(string) string, stdin io.Reader, stdout io.Writer) int {
	var cfg config
	fail := func(code int, err error) int {
		_ = json.NewEncoder(stdout).Encode(struct { // the exit code tells too
			Version string `json:"cniVersion"`
			Code    int    `json:"code"`
			Message string `json:"msg"`
		}{cmp.Or(cfg.CNIVersion, version), code, err.Error()})
		return 1
	}
	err := json.NewDecoder(stdin).Decode(&cfg)
	request := cfg.request(getenv)
	switch versions := []string{"0.1.0", "0.2.0", "0.3.0", "0.3.1", "0.4.0", "1.0.0", version}; {
	case request.Command == "VERSION":
		fmt.Fprintf(stdout, `{"cniVersion":%q,"supportedVersions":["%s"]}`, cmp.Or(cfg.CNIVersion, version), strings.Join(versions, `","`))
		return 0
	case !slices.Contains([]string{"ADD", "DEL", "CHECK", "GC", "STATUS"}, request.Command):
		return fail(badVariable, fmt.Errorf("CNI_COMMAND %q is unknown", request.Command))
	case err != nil:
		return fail(undecodable, fmt.Errorf("read the network's configuration: %w", err))
	case cfg.CNIVersion != "" && !slices.Contains(versions, cfg.CNIVersion):
		return fail(incompatible, fmt.Errorf("the cniVersion %q is not one of %v", cfg.CNIVersion, versions))
	}
	if err := cfg.run(request); err != nil {
		return fail(tryAgainLater, err)
	}
	if request.Command == "ADD" && cfg.PrevResult != nil {
		fmt.Fprintf(stdout, "%s", cfg.PrevResult)
	} else if request.Command == "ADD" {
		fmt.Fprintf(stdout, `{"cniVersion":%q}`, cmp.Or(cfg.CNIVersion, version))
	}
	return 0
}

func (c config) request(getenv func(string) string) Request {
	args := map[string]string{}
	for pair := range strings.SplitSeq(getenv("CNI_ARGS"), ";") {
		key, value, _ := strings.Cut(pair, "=")
		args[key] = value
	}
	r := Request{
		Command: getenv("CNI_COMMAND"), ContainerID: getenv("CNI_CONTAINERID"), NetNS: getenv("CNI_NETNS"),
		Namespace: args["K8S_POD_NAMESPACE"], Name: args["K8S_POD_NAME"], UID: args["K8S_POD_UID"],
	}
	for _, attachment := range c.Valid {
		r.Valid = append(r.Valid, attachment.ContainerID)
	}
	return r
}

func (c config) run(r Request) error {
	switch r.Command {
	case "STATUS":
		return nil
	case "ADD", "CHECK":
		if r.Name == "" || c.Excludes(r.Namespace, r.Name) { // not a pod, or not the mesh's
			return nil
		}
	case "GC":
		if c.Valid == nil { // Without the list, every pod would pass for gone, and lose its capture.
			return nil
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	conn, err := c.dial()
	// An agent that returns finds out by itself which pods have come and gone.
	if err != nil && (r.Command == "DEL" || r.Command == "GC" || staysOutside(ctx, c.RunDir, r.Namespace, r.Name)) {
		return nil
	}
	for err != nil && await.Pause(ctx, 100*time.Millisecond) {
		conn, err = c.dial()
	}
	if err != nil {
		return fmt.Errorf("the mesh's agent is not running on this node; see the DaemonSet istio-system/istio-cni-node: %w", err)
	}
	defer conn.Close()
	return call(conn, r)
}

func (c config) dial() (net.Conn, error) { return net.Dial("unix", filepath.Join(c.RunDir, Socket)) }

func call(conn net.Conn, r Request) error {
	var reply Reply
	err := conn.SetDeadline(time.Now().Add(callTimeout))
	if err == nil {
		err = json.NewEncoder(conn).Encode(r)
	}
	if err == nil {
		err = json.NewDecoder(conn).Decode(&reply)
	}
	if err != nil {
		return fmt.Errorf("ask the mesh's agent: %w", err)
	} else if reply.Error != "" {
		return errors.New(reply.Error)
	}
	return nil
}
