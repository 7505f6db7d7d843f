package local

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

func (c *Cluster) relayRunDir() string { return c.path("run", "relay") }

// runDir returns the folder in memory that the link `run` points to, or "" if
// there is none. After a reboot anyone could have made a folder of that name,
// and the link in a copied data directory leads to the original's.
func (c *Cluster) runDir() string {
	target, err := os.Readlink(c.path("run"))
	var stat unix.Stat_t
	if err != nil || !strings.HasPrefix(filepath.Base(target), "proa-"+c.ID) ||
		unix.Lstat(target, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFDIR || int(stat.Uid) != os.Geteuid() {
		return ""
	}
	ours, err := os.Stat(c.Dir)
	if theirs, theirErr := os.Stat(filepath.Join(target, "data")); err != nil || theirErr == nil && !os.SameFile(ours, theirs) {
		return ""
	}
	return target
}

func (c *Cluster) makeRunDir() error {
	parent := "/run"
	if usable := unix.Access(parent, unix.W_OK) == nil; (!usable || !inMemory(parent)) && inMemory("/dev/shm") {
		parent = "/dev/shm"
	} else if !usable {
		parent = os.TempDir()
	}
	target, err := os.MkdirTemp(parent, "proa-"+c.ID+"-")
	if err != nil {
		return err
	}
	return errors.Join(os.Symlink(target, c.path("run")), os.Mkdir(filepath.Join(target, "relay"), 0o700), os.Symlink(c.Dir, filepath.Join(target, "data")))
}

func (c *Cluster) removeRunDir() error {
	if target := c.runDir(); target != "" {
		if err := os.RemoveAll(target); err != nil {
			return err
		}
	}
	return os.RemoveAll(c.path("run"))
}

func inMemory(dir string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(dir, &stat) == nil && stat.Type == unix.TMPFS_MAGIC
}
