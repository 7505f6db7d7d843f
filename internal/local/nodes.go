package local

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"time"

	"cluster.local/proa/internal/daemon"
	"cluster.local/proa/internal/join"
)

var errAPIOnly = errors.New("an API-only cluster has no nodes; create another, without --api-only")

// A Node is one of a local cluster's.
type Node struct {
	Name      string
	Role      string
	State     string
	Addresses []netip.Addr
}

// ListNodes describes the nodes of a cluster that has been loaded.
func (c *Cluster) ListNodes() (nodes []Node) {
	for _, m := range slices.SortedFunc(slices.Values(c.Nodes), func(a, b member) int { return a.Number - b.Number }) {
		if c.APIOnly {
			break
		}
		n := Node{Name: m.name(), Role: m.role(), State: Stopped}
		for _, subnet := range c.podSubnets() {
			n.Addresses = append(n.Addresses, addressIn(subnet, m.lastByte()))
		}
		if c.runDir() != "" && c.runs(m) {
			n.State = Running
		}
		nodes = append(nodes, n)
	}
	return nodes
}

// change runs do on a running cluster that no other command is changing.
func (c *Cluster) change(ctx context.Context, names []string, do func(context.Context, []member) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, fmt.Errorf("gave up after %s", startTimeout))
	defer cancel()
	release, err := c.hold()
	if err != nil {
		return err
	}
	defer release()
	if c.APIOnly {
		return errAPIOnly
	}
	members, err := c.named(names)
	if err != nil {
		return err
	}
	if pid, err := daemon.Find(c.relayRunDir(), "relay"); err != nil || pid == 0 || c.runDir() == "" {
		return errors.Join(err, errors.New("the cluster is not running; `proa up` starts it"))
	}
	return do(ctx, members)
}

// AddNode makes a node, and returns its name once it is Ready.
func (c *Cluster) AddNode(ctx context.Context, server bool, progress func(string)) (name string, err error) {
	err = c.change(ctx, nil, func(ctx context.Context, _ []member) error {
		if !c.hasQuorum() {
			return errNoQuorum
		}
		m, err := c.enlist(server)
		if err != nil {
			return err
		}
		name = m.name()
		return c.converge(ctx, []member{m}, Options{Progress: progress})
	})
	return name, err
}

// StartNodes starts nodes, and waits until they are Ready if enough servers run for that.
func (c *Cluster) StartNodes(ctx context.Context, names []string, progress func(string)) error {
	return c.change(ctx, names, func(ctx context.Context, members []member) error {
		return c.converge(ctx, members, Options{Progress: progress})
	})
}

// StopNodes ends all that runs on the nodes, as shutting their machines down would.
func (c *Cluster) StopNodes(ctx context.Context, names []string, grace time.Duration) error {
	return c.change(ctx, names, func(ctx context.Context, members []member) error { return c.stopNodes(ctx, members, grace) })
}

// RemoveNodes takes nodes out of the cluster, stops them, and deletes their data.
func (c *Cluster) RemoveNodes(ctx context.Context, names []string, grace time.Duration) error {
	return c.change(ctx, names, func(ctx context.Context, members []member) error {
		for _, m := range members {
			if err := c.remove(ctx, m, grace); err != nil {
				return err
			}
		}
		return nil
	})
}

func (c *Cluster) remove(ctx context.Context, m member, grace time.Duration) error {
	if !c.hasQuorum() {
		return errNoQuorum
	}
	// Another server is asked if there is one, since it will be there to answer.
	rest := filter(c.Nodes, func(other member) bool { return other != m })
	if others := filter(c.servers(), func(other member) bool { return other != m && c.runs(other) }); len(others) > 0 {
		if err := c.tellRelay(others); err != nil {
			return err
		}
	}
	admin, err := join.NewAdmin(c.Kubeconfig())
	if err == nil {
		err = admin.RemoveNode(ctx, m.name())
	}
	if err != nil && !errors.Is(err, join.ErrNoNode) {
		return errors.Join(err, c.tellRelay(c.servers()))
	}
	if err := c.stopNodes(ctx, []member{m}, grace); err != nil {
		return err
	}
	if err := os.RemoveAll(c.path("nodes", m.name())); err != nil {
		return err
	}
	// A server that has joined comes first, as the first is taken to have.
	first := filter(c.servers(), func(other member) bool { return other != m })[0]
	c.Nodes = slices.Insert(filter(rest, func(other member) bool { return other != first }), 0, first)
	return errors.Join(c.save(), c.tellRelay(c.servers()))
}
