package local

import (
	"context"
	"net/netip"
	"time"

	"k8s.io/client-go/discovery"
	"k8s.io/client-go/tools/clientcmd"

	"cluster.local/proa/internal/daemon"
)

// The states of a cluster.
const (
	Running  = "running"
	Degraded = "degraded" // some processes live, but the API does not answer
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
	status := Status{Name: c.Name, State: Stopped, DataDir: c.Dir, Kubeconfig: c.Kubeconfig(), Processes: []Process{}}
	if c.runDir() == "" {
		return status, nil
	}
	for _, role := range append([]string{"relay"}, nodeRoles...) {
		process, runDir := Process{Role: role, Node: nodeName}, c.nodeRunDir()
		if role == "relay" {
			process.Node, runDir = "", c.relayRunDir()
		}
		var err error
		if process.PID, err = daemon.Find(runDir, role); err != nil {
			return Status{}, err
		}
		if process.PID != 0 {
			status.Processes = append(status.Processes, process)
		}
	}
	if len(status.Processes) > 0 {
		status.State, status.Server, status.Subnet = Degraded, "https://"+c.apiAddress(), c.Subnet
		if c.answers(ctx) {
			status.State = Running
		}
	}
	return status, nil
}

// answers tells whether the API is ready, asking as a user would.
func (c *Cluster) answers(ctx context.Context) bool {
	config, err := clientcmd.BuildConfigFromFlags("", c.Kubeconfig())
	if err != nil {
		return false
	}
	client, err := discovery.NewDiscoveryClientForConfig(config)
	return err == nil && client.RESTClient().Get().AbsPath("/readyz").Timeout(30*time.Second).MaxRetries(0).Do(ctx).Error() == nil
}
