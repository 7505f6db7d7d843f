package local

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"cluster.local/proa/internal/join"
	"cluster.local/proa/internal/node/image"
	"cluster.local/proa/internal/role/server"
	"cluster.local/proa/internal/snapshot"
)

// snapshotsDir is in a home, where no cluster can have its name.
const snapshotsDir = ".snapshots"

// SnapshotHome holds the snapshots that have a name.
func SnapshotHome() string { return filepath.Join(home(), snapshotsDir) }

// Save makes a snapshot of a running cluster. Its pods and nodes pause while their files are copied.
func (c *Cluster) Save(ctx context.Context, path string) error {
	release, err := c.hold()
	if err != nil {
		return err
	}
	defer release()
	if c.runDir() == "" || !c.answers(ctx) {
		return errors.New("the cluster is not running; `proa up` starts it")
	}
	admin, err := join.NewAdmin(c.Kubeconfig())
	if err != nil {
		return err
	}
	if filepath.Dir(path) == SnapshotHome() {
		if err := errors.Join(os.MkdirAll(home(), 0o755), os.MkdirAll(SnapshotHome(), 0o700)); err != nil {
			return err
		}
	}
	return snapshot.Save(ctx, path, snapshot.Whole, c.Name, func(w *snapshot.Writer) error {
		if err := errors.Join(w.Add(c.Dir, recordFile), w.Add(c.Dir, nodeConfigFile)); err != nil {
			return err
		}
		if err := c.saveNodes(w, admin); err != nil || c.APIOnly {
			return err
		}
		return c.saveImages(w)
	})
}

func (c *Cluster) saveNodes(w *snapshot.Writer, admin *join.Admin) (err error) {
	pauser, err := c.startPauser()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, pauser.resume()) }()
	if err := pauser.pause(pausePods); err != nil {
		return err
	}
	if err := w.AddObjects(admin.Export); err != nil {
		return fmt.Errorf("read the cluster's objects: %w", err)
	}
	if err := pauser.pause(pauseNodes); err != nil {
		return err
	}
	for _, m := range c.Nodes {
		lib := filepath.Join("nodes", m.name(), "lib")
		var skip []string
		for _, name := range []string{server.StoreDir, server.SnapshotDir, server.KubeconfigFile, "runtime"} {
			skip = append(skip, filepath.Join(lib, "proa", name))
		}
		if err := w.Add(c.Dir, lib, skip...); err != nil {
			return err
		}
	}
	return nil
}

// saveImages takes the index first, and so has every layer that it lists.
func (c *Cluster) saveImages(w *snapshot.Writer) error {
	images, err := image.Open(c.ImageDir(), nil)
	if err != nil {
		return err
	}
	preserved, err := images.Preserve()
	if err != nil {
		return err
	}
	defer preserved.Close()
	return errors.Join(w.Add(c.Dir, "images/index.json"), w.Add(c.Dir, "images/layers"))
}
