package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"cluster.local/proa/internal/disk"
	"cluster.local/proa/internal/role/server"
)

const (
	startTimeout = 2 * time.Minute
	stopGrace    = 10 * time.Second
)

// Options are the choices for Up. The zero value lets proa choose.
type Options struct {
	Subnet  netip.Prefix
	APIPort uint16
	// APIOnly creates a cluster that has the API and nothing else.
	APIOnly bool
	// SimulatedNodes, if set, is how many the cluster has from now on.
	SimulatedNodes *uint16
	// Nodes, if set, is how many the cluster has from now on, and Servers how many of them are servers.
	Nodes, Servers int
	IPFamily       IPFamily
	// ExternalCloud creates a cluster that expects a cloud controller manager.
	ExternalCloud bool
	// These files are copied into the cluster, and apply from then on.
	Files      server.Files
	NodeConfig string
	// Progress is told of each step.
	Progress func(step string)
}

// Up creates the cluster, or starts what of it is not running. When it returns
// nil, every node is Ready and the kubeconfig works.
func (c *Cluster) Up(ctx context.Context, options Options) (err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, fmt.Errorf("gave up after %s", startTimeout))
	defer cancel()
	if err := c.checkHost(options); err != nil {
		return err
	}
	if err := checkConfigFiles(ctx, options); err != nil {
		return err
	}
	if err := disk.Check(c.Dir, disk.Reserve); err != nil {
		return err
	}
	if err := errors.Join(os.MkdirAll(filepath.Dir(c.Dir), 0o755), os.MkdirAll(c.Dir, 0o700)); err != nil {
		return fmt.Errorf("make the data directory: %w", err)
	}
	unlock, err := lock(c.Dir)
	if err != nil {
		return err
	}
	defer unlock()
	err = c.Load()
	fresh := errors.Is(err, ErrNoCluster)
	if fresh {
		options.Progress("creating cluster " + c.Name + " in " + c.Dir)
		err = c.create(options)
	}
	if err != nil {
		return err
	}
	if err = c.reshape(options); err == nil {
		err = c.withConfigFiles(options, func() error { return c.start(ctx, options) })
	}
	if err != nil && fresh && !exists(c.logPath(c.Nodes[0])) {
		err = errors.Join(err, c.purge()) // it holds nothing, not even a log to read
	}
	return err
}

// reshape applies the options that say what the cluster has.
func (c *Cluster) reshape(options Options) error {
	if options.IPFamily != "" && options.IPFamily != cmp.Or(c.IPFamily, IPv4) {
		return fmt.Errorf("the cluster's IP family is %s, which cannot change; give a new cluster another --name or --data-dir", cmp.Or(c.IPFamily, IPv4))
	}
	if options.ExternalCloud && !c.ExternalCloud {
		return errors.New("the cluster's nodes have registered without a cloud provider; give a new cluster another --name or --data-dir")
	}
	if err := c.simulate(options.SimulatedNodes); err != nil {
		return err
	}
	return c.grow(options.Nodes, options.Servers)
}

// simulate records a new number of simulated nodes, and stops the servers that have the old.
func (c *Cluster) simulate(n *uint16) error {
	if n == nil || *n == c.SimulatedNodes {
		return nil
	}
	if c.APIOnly {
		return errors.New("an API-only cluster has no controllers to simulate nodes; create another, without --api-only")
	}
	c.SimulatedNodes = *n
	if err := c.save(); err != nil {
		return err
	}
	return c.stopProcesses(c.servers())
}

// checkHost says what this machine, or this user, lacks for the cluster.
func (c *Cluster) checkHost(options Options) error {
	known := c.Load() == nil
	if known && options.APIOnly && !c.APIOnly {
		return fmt.Errorf("the cluster in %s has a node; give an API-only one another --name or --data-dir", c.Dir)
	}
	if options.APIOnly || known && c.APIOnly {
		return nil
	} else if err := c.checkOwner(); known && err != nil {
		return err
	}
	return CheckHost()
}

func (c *Cluster) start(ctx context.Context, options Options) (err error) {
	boot := func(ctx context.Context, options Options) error { return c.converge(ctx, c.Nodes, options) }
	if c.APIOnly {
		if boot = c.bootAPI; c.runDir() != "" && (options.APIPort == 0 || options.APIPort == c.APIPort) && c.answers(ctx) {
			return nil
		}
	} else if slices.ContainsFunc(c.Nodes, c.lives) {
		starting := slices.ContainsFunc(c.servers(), func(m member) bool { return !c.runs(m) })
		if err := boot(ctx, options); err != nil || starting || c.answers(ctx) {
			return err
		}
		// The servers live, and are of no use.
		if err := c.stopProcesses(c.servers()); err != nil {
			return err
		}
		return boot(ctx, options)
	}
	// Start from nothing, and go back to nothing if that fails.
	if err = c.stop(ctx, 0); err == nil {
		err = c.makeRunDir()
	}
	if err == nil {
		err = boot(ctx, options)
	}
	if err != nil {
		for _, launch := range c.launched {
			launch.Abandon()
		}
		return errors.Join(err, c.stop(context.WithoutCancel(ctx), 0))
	}
	return nil
}
