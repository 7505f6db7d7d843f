package local

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/rand"

	"cluster.local/proa/internal/join"
	"cluster.local/proa/internal/role/server"
	"cluster.local/proa/internal/rootless"
	"cluster.local/proa/internal/snapshot"
)

const stagingDir = join.StagingDir

// Fork creates the cluster as a copy of a snapshot, and does not start it.
func (c *Cluster) Fork(ctx context.Context, path string, progress func(string)) error {
	if err := c.Load(); err == nil {
		return fmt.Errorf("there is a cluster in %s already; give the copy another --name, or replace this one with `proa snapshot restore`", c.Dir)
	}
	return c.Restore(ctx, path, progress)
}

// Restore puts a snapshot in the place of all that the cluster has, and leaves it stopped.
// If it is cut short, running it again finishes it.
func (c *Cluster) Restore(ctx context.Context, path string, progress func(string)) (err error) {
	file, err := snapshot.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := file.Verify(); err != nil {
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
	if fresh && file.Kind == snapshot.Whole {
		err = c.checkEmpty()
	} else if err == nil {
		err = c.checkOwner()
	} else if fresh {
		err = fmt.Errorf("%s has only a server's store, and there is no cluster in %s to restore it to; to make a server of it, add --server", path, c.Dir)
	}
	if err != nil {
		return err
	}
	progress(fmt.Sprintf("restoring the snapshot of %s from %s", file.Cluster, file.Created.Local().Format("2006-01-02 15:04")))
	staged := &Cluster{Dir: c.path(stagingDir)}
	defer os.RemoveAll(staged.Dir)
	if err := file.Extract(staged.Dir); err != nil {
		return err
	} else if file.Kind != snapshot.Whole {
		return c.restoreStore(ctx, staged.Dir)
	}
	if err := staged.prepare(ctx); err != nil {
		return err
	}
	if fresh {
		c.ID = rand.String(10)
	} else if err := c.stop(ctx, 0); err != nil {
		return err
	}
	return c.adopt(staged)
}

// prepare gives an extracted cluster its store. The first server has it, and the others join that one anew.
func (c *Cluster) prepare(ctx context.Context) error {
	if err := c.Load(); err != nil {
		return err
	} else if err := checkPrivileges(); err != nil && !c.APIOnly {
		return err
	}
	if err := server.BuildStore(ctx, c.Dir, filepath.Join(c.dataDir(c.Nodes[0]), server.StoreDir)); err != nil {
		return err
	}
	for _, m := range c.Nodes {
		state, err := join.LoadState(c.dataDir(m))
		if state != nil {
			err = state.Update(func() { state.Servers = nil }) // They may be the original's, which has the same keys.
		}
		if err != nil {
			return err
		}
	}
	return syncAll(c.Dir)
}

// adopt takes a prepared cluster's files and nodes, and keeps its own name and addresses.
func (c *Cluster) adopt(staged *Cluster) error {
	own := c.record
	c.record = staged.record
	c.Name, c.ID, c.Subnet, c.APIPort, c.Rootless = own.Name, own.ID, own.Subnet, own.APIPort, rootless.Active()
	if err := c.save(); err != nil {
		return err
	}
	for _, name := range []string{"images", nodeConfigFile, "nodes"} {
		if err := Replace(c.path(name), staged.path(name)); err != nil {
			return err
		}
	}
	return syncAll(c.Dir)
}

// restoreStore replaces only the cluster's objects.
func (c *Cluster) restoreStore(ctx context.Context, extracted string) error {
	if err := SameCluster(c.dataDir(c.Nodes[0]), extracted); err != nil {
		return err
	}
	built := filepath.Join(extracted, server.StoreDir)
	if err := server.BuildStore(ctx, extracted, built); err != nil {
		return err
	}
	if err := c.stop(ctx, 0); err != nil {
		return err
	}
	for _, m := range c.servers()[1:] {
		if err := os.RemoveAll(filepath.Join(c.dataDir(m), server.StoreDir)); err != nil {
			return err
		}
	}
	return errors.Join(Replace(filepath.Join(c.dataDir(c.Nodes[0]), server.StoreDir), built), syncAll(c.Dir))
}

// SameCluster refuses an extracted snapshot of a store unless it has a server's authority.
func SameCluster(dataDir, extracted string) error {
	ours, oursErr := server.Authority(dataDir)
	theirs, theirsErr := server.Authority(extracted)
	if err := errors.Join(oursErr, theirsErr); err != nil {
		return err
	} else if ours.KeyID() != theirs.KeyID() {
		return errors.New("the snapshot is of another cluster, with other keys; nothing was changed")
	}
	return nil
}

// Replace puts with, which may not exist, at path. What was there is left beside with.
func Replace(path, with string) error {
	switch {
	case exists(path) && exists(with):
		if unix.Renameat2(unix.AT_FDCWD, with, unix.AT_FDCWD, path, unix.RENAME_EXCHANGE) == nil {
			return nil
		}
		fallthrough // Not every file system can do that in one step.
	case exists(path):
		if err := os.Rename(path, with+".replaced"); err != nil {
			return err
		}
	}
	if !exists(with) {
		return nil
	}
	return os.Rename(with, path)
}

func syncAll(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(unix.Syncfs(int(file.Fd())), file.Close())
}
