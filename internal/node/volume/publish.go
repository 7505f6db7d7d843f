package volume

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"cluster.local/proa/internal/rootless"
)

// currentLink names the folder that holds a volume's files. Programs that
// reload their configuration watch for it to change.
const currentLink = "..data"

type file struct {
	data []byte
	mode fs.FileMode
}

// publish makes dir show exactly these files. They are written to a folder of
// their own, which replaces the last one by the rename of one link:
//
//	..5f2a…/key    ..data -> ..5f2a…    key -> ..data/key
//
// Nothing is flushed to disk: after a reboot, the files are compared and
// written again.
func publish(dir string, files map[string]file, group int) error {
	if err := os.MkdirAll(filepath.Dir(dir), 0o750); err != nil {
		return err
	}
	if err := makeDir(dir); err != nil {
		return err
	}
	version := versionOf(files)
	if current, _ := os.Readlink(filepath.Join(dir, currentLink)); current != version || !intact(filepath.Join(dir, version), files) {
		if err := writeVersion(filepath.Join(dir, version), files, group); err != nil {
			return err
		}
		next := filepath.Join(dir, currentLink+"_tmp")
		os.Remove(next)
		if err := errors.Join(os.Symlink(version, next), os.Rename(next, filepath.Join(dir, currentLink))); err != nil {
			return err
		}
	}
	return relink(dir, version, files)
}

func versionOf(files map[string]file) string {
	hash := sha256.New()
	for _, path := range slices.Sorted(maps.Keys(files)) {
		f := files[path]
		fmt.Fprintf(hash, "%q %o %d\n%s", path, f.mode, len(f.data), f.data)
	}
	return fmt.Sprintf("..%x", hash.Sum(nil)[:12])
}

func intact(dir string, files map[string]file) bool {
	for path, f := range files {
		if data, err := os.ReadFile(filepath.Join(dir, path)); err != nil || !slices.Equal(data, f.data) {
			return false
		}
	}
	return true
}

func writeVersion(dir string, files map[string]file, group int) error {
	if err := errors.Join(os.RemoveAll(dir), makeDir(dir)); err != nil {
		return err
	}
	for path, f := range files {
		if !filepath.IsLocal(path) || strings.HasPrefix(path, "..") {
			return fmt.Errorf("the path %q is not inside the volume", path)
		}
		parent := dir
		for _, name := range strings.Split(filepath.Dir(path), "/") {
			parent = filepath.Join(parent, name)
			if err := makeDir(parent); err != nil {
				return err
			}
		}
		if group != noGroup {
			f.mode |= 0o440
		}
		path = filepath.Join(dir, path)
		if err := errors.Join(os.WriteFile(path, f.data, 0o600), rootless.Chowned(os.Chown(path, -1, group)), os.Chmod(path, f.mode)); err != nil {
			return err
		}
	}
	return nil
}

// makeDir makes a folder that every user of a container can read, whatever the umask.
func makeDir(dir string) error {
	err := os.Mkdir(dir, 0o755)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return errors.Join(err, os.Chmod(dir, 0o755))
}

// relink gives each top-level name its link, and removes old links and versions.
func relink(dir, version string, files map[string]file) error {
	keep := map[string]bool{currentLink: true, version: true}
	for path := range files {
		top, _, _ := strings.Cut(filepath.Clean(path), "/")
		keep[top] = true
		if err := os.Symlink(filepath.Join(currentLink, top), filepath.Join(dir, top)); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		// Anything else is the mount point of a volume nested in this one.
		if ours := entry.Type() == fs.ModeSymlink || strings.HasPrefix(entry.Name(), ".."); ours && !keep[entry.Name()] {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
		}
	}
	return err
}
