package local

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"cluster.local/proa/internal/daemon"
	"cluster.local/proa/internal/node/runtime"
)

// Down stops the cluster and its pods, which get grace to exit. With purge it
// also deletes the cluster's data.
func (c *Cluster) Down(ctx context.Context, grace time.Duration, purge bool, progress func(string)) error {
	release, err := c.hold()
	if err != nil {
		return err
	}
	defer release()
	if err := c.stop(ctx, grace); err != nil || !purge {
		return err
	}
	if err := c.removeContext(); err != nil && !errors.Is(err, fs.ErrNotExist) {
		progress("context " + c.Context() + " not removed: " + err.Error())
	}
	return c.purge()
}

// stop ends whatever runs.
func (c *Cluster) stop(ctx context.Context, grace time.Duration) error {
	if c.runDir() != "" {
		if err := c.stopNodes(ctx, c.Nodes, grace); err != nil {
			return err
		}
		if err := errors.Join(c.unlinkHost(), daemon.Stop(c.relayRunDir(), "relay", stopGrace)); err != nil {
			return err
		}
	}
	return errors.Join(c.unlinkHost(), c.removeRunDir())
}

// stopNodes ends all on some nodes. A node's mounts and links go with its last process.
func (c *Cluster) stopNodes(ctx context.Context, members []member, grace time.Duration) error {
	// The main processes go first, or they would restart the rest.
	if err := c.stopProcesses(members); err != nil || c.APIOnly {
		return err
	}
	return sideBySide(members, func(m member) error {
		if err := errors.Join(runtime.Shutdown(ctx, c.nodeRunDir(m), grace), daemon.Stop(c.nodeRunDir(m), "proxy", stopGrace)); err != nil {
			return err
		}
		return os.RemoveAll(c.path("run", m.name()))
	})
}

// stopProcesses ends the nodes' main processes, and leaves their pods running.
func (c *Cluster) stopProcesses(members []member) error {
	if c.runDir() == "" {
		return nil
	}
	return sideBySide(members, func(m member) error { return daemon.Stop(c.nodeRunDir(m), m.role(), stopGrace) })
}

func sideBySide(members []member, do func(member) error) error {
	var all errgroup.Group
	for _, m := range members {
		all.Go(func() error { return do(m) })
	}
	return all.Wait()
}

// purge deletes what proa put in the data directory. The record goes last, so a
// purge that is cut short can be run again.
func (c *Cluster) purge() error {
	for _, name := range []string{"nodes", "images", stagingDir, "relay.log", "relay.log.1", "kubeconfig", nodeConfigFile, nodeConfigFile + ".previous", recordFile} {
		if err := os.RemoveAll(c.path(name)); err != nil {
			return fmt.Errorf("purge: %w", err)
		}
	}
	// These stay if they hold anything of the user's.
	os.Remove(c.Dir)
	if filepath.Dir(c.Dir) == Home {
		os.Remove(Home)
	}
	return nil
}
