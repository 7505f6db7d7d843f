package local

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"cluster.local/proa/internal/daemon"
	"cluster.local/proa/internal/node/runtime"
)

// Down stops the cluster and its pods, which get grace to exit. With purge it
// also deletes the cluster's data.
func (c *Cluster) Down(ctx context.Context, grace time.Duration, purge bool, progress func(string)) error {
	if err := c.Load(); err != nil {
		return err
	}
	if err := checkPrivileges(); err != nil && !c.APIOnly {
		return err
	}
	unlock, err := lock(c.Dir)
	if err != nil {
		return err
	}
	defer unlock()
	if err := c.Load(); err != nil { // again, as another command may have run meanwhile
		return err
	}
	if err := c.stop(ctx, grace); err != nil || !purge {
		return err
	}
	if err := c.removeContext(); err != nil && !errors.Is(err, fs.ErrNotExist) {
		progress("context " + c.Context() + " not removed: " + err.Error())
	}
	return c.purge()
}

// stop ends whatever runs. The node's mounts and links go with its last process.
func (c *Cluster) stop(ctx context.Context, grace time.Duration) error {
	if c.runDir() != "" {
		// The server goes first, or it would restart the rest.
		if err := daemon.Stop(c.nodeRunDir(), "server", stopGrace); err != nil {
			return err
		}
	}
	if c.runDir() != "" && !c.APIOnly {
		err := errors.Join(
			runtime.Shutdown(ctx, c.nodeRunDir(), grace),
			daemon.Stop(c.nodeRunDir(), "proxy", stopGrace),
			c.unlinkHost(),
			daemon.Stop(c.relayRunDir(), "relay", stopGrace),
		)
		if err != nil {
			return err
		}
	}
	return errors.Join(c.unlinkHost(), c.removeRunDir())
}

// purge deletes what proa put in the data directory. The record goes last, so a
// purge that is cut short can be run again.
func (c *Cluster) purge() error {
	for _, name := range []string{"nodes", "images", "relay.log", "kubeconfig", recordFile} {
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
