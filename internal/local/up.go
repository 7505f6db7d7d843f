package local

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"cluster.local/proa/internal/daemon"
	"cluster.local/proa/internal/node/runtime"
)

const (
	serverPort   = 6443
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
	// These files are copied into the cluster, and apply from then on.
	AuthenticationConfig, AuditPolicy, EncryptionConfig, NodeConfig string
	// Progress is told of each step.
	Progress func(step string)
}

// Up creates the cluster, or starts what of it is not running. When it returns
// nil, the node is Ready and the kubeconfig works.
func (c *Cluster) Up(ctx context.Context, options Options) (err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, fmt.Errorf("gave up after %s", startTimeout))
	defer cancel()
	if err := c.checkHost(options); err != nil {
		return err
	}
	files, err := readConfigFiles(options)
	if err != nil {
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
		err = c.create(options.APIOnly)
	}
	if err != nil {
		return err
	}
	if err := c.simulate(options.SimulatedNodes); err != nil {
		return err
	}
	err = c.withConfigFiles(files, func() error { return c.start(ctx, options) })
	if err != nil && fresh && !exists(c.serverLog()) {
		err = errors.Join(err, c.purge()) // it holds nothing, not even a log to read
	}
	return err
}

// simulate records a new number of simulated nodes, and stops a server that has the old.
func (c *Cluster) simulate(n *uint16) error {
	if n == nil || *n == c.SimulatedNodes {
		return nil
	}
	if c.APIOnly {
		return errors.New("an API-only cluster has no controllers to simulate nodes; create another, without --api-only")
	}
	c.SimulatedNodes = *n
	if err := c.save(); err != nil || c.runDir() == "" {
		return err
	}
	return daemon.Stop(c.nodeRunDir(), "server", stopGrace)
}

// checkHost says what this machine, or this user, lacks for the cluster.
func (c *Cluster) checkHost(options Options) error {
	known := c.Load() == nil
	if known && options.APIOnly && !c.APIOnly {
		return fmt.Errorf("the cluster in %s has a node; give an API-only one another --name or --data-dir", c.Dir)
	}
	if options.APIOnly || known && c.APIOnly {
		return nil
	}
	if err := checkPrivileges(); err != nil {
		return err
	}
	return runtime.Check()
}

func (c *Cluster) start(ctx context.Context, options Options) (err error) {
	boot := c.boot
	if c.APIOnly {
		if boot = c.bootAPI; c.runDir() != "" && (options.APIPort == 0 || options.APIPort == c.APIPort) && c.answers(ctx) {
			return nil
		}
	} else if n := c.findNode(); n != nil {
		defer n.close()
		return c.repair(ctx, n, options)
	}
	// Start from nothing, and go back to nothing if that fails.
	if err = c.stop(ctx, 0); err == nil {
		err = errors.Join(c.makeRunDir(), os.MkdirAll(filepath.Dir(c.serverLog()), 0o700))
	}
	if err == nil {
		err = boot(ctx, options)
	}
	if err != nil {
		return errors.Join(err, c.stop(context.WithoutCancel(ctx), 0))
	}
	return nil
}
