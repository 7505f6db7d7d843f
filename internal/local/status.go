package local

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"cluster.local/proa/internal/daemon"
	"cluster.local/proa/internal/join"
	"cluster.local/proa/internal/network/relay"
)

// The states of a cluster.
const (
	Running  = "running"
	Degraded = "degraded" // some processes live, but not all, or the API does not answer
	Stopped  = "stopped"
)

// Status describes a cluster.
type Status struct {
	Name       string       `json:"name"`
	State      string       `json:"state"`
	DataDir    string       `json:"dataDir"`
	Kubeconfig string       `json:"kubeconfig"`
	Server     string       `json:"server,omitempty"`
	Subnet     netip.Prefix `json:"subnet,omitzero"`
	Processes  []Process    `json:"processes"`
	// Published are the load balancers of a cluster without root.
	Published []Publication `json:"published,omitempty"`
	// Remedy is the command that starts what is not running.
	Remedy string `json:"-"`
}

// A Publication is a port of a load balancer, and where the host reaches it.
type Publication struct {
	Service string `json:"service"`
	Inside  string `json:"inside"`
	Outside string `json:"outside"`
}

// A Process is one of proa's own. The relay belongs to no node.
type Process struct {
	Role string `json:"role"`
	Node string `json:"node"`
	PID  int    `json:"pid"`
}

// Status looks at what runs now.
func (c *Cluster) Status(ctx context.Context) (Status, error) {
	if err := c.Load(); err != nil {
		return Status{}, err
	}
	status := Status{Name: c.Name, State: Stopped, DataDir: c.Dir, Kubeconfig: c.Kubeconfig(), Processes: []Process{}, Remedy: "proa up"}
	if c.runDir() == "" {
		return status, nil
	}
	published, _ := os.ReadFile(filepath.Join(c.relayRunDir(), relay.PublishedFile)) // There may be none.
	for line := range strings.Lines(string(published)) {
		if words := strings.Fields(line); len(words) == 3 {
			status.Published = append(status.Published, Publication{words[0], words[1], words[2]})
		}
	}
	err := status.AddProcesses("", c.relayRunDir(), "relay")
	for _, m := range c.Nodes {
		err = errors.Join(err, status.AddProcesses(m.name(), c.nodeRunDir(m), m.roles()...))
	}
	if len(status.Processes) > 0 {
		status.State, status.Server, status.Subnet = Degraded, "https://"+c.apiAddress(), c.Subnet
		if len(filter(c.Nodes, c.runs)) == len(c.Nodes) && c.answers(ctx) {
			status.State = Running
		}
	}
	return status, err
}

// AddProcesses adds those of the roles that are running in a run directory.
func (s *Status) AddProcesses(node, runDir string, roles ...string) error {
	for _, role := range roles {
		if pid, err := daemon.Find(runDir, role); err != nil {
			return err
		} else if pid != 0 {
			s.Processes = append(s.Processes, Process{role, node, pid})
		}
	}
	return nil
}

func (c *Cluster) answers(ctx context.Context) bool {
	_, ready := Probe(ctx, c.Kubeconfig())
	return ready
}

// Probe returns the URL of a kubeconfig's API, and whether it is ready, asking as a user would.
func Probe(ctx context.Context, kubeconfig string) (url string, ready bool) {
	admin, err := join.NewAdmin(kubeconfig)
	if err != nil {
		return "", false
	}
	request := admin.Client.Discovery().RESTClient().Get().AbsPath("/readyz")
	return "https://" + request.URL().Host, request.Timeout(30*time.Second).MaxRetries(0).Do(ctx).Error() == nil
}
