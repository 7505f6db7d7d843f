package launch

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// mountImages makes the image volumes, and stacks the root's layers over Scratch itself.
func (r *rootFS) mountImages() error {
	upper, work := Written(r.dir), path.Join(r.dir, "work")
	if err := errors.Join(os.Mkdir(r.dir, 0o700), os.Mkdir(upper, 0o755), os.Mkdir(work, 0o700)); err != nil {
		return err
	}
	if r.users != nil {
		if err := errors.Join(os.Chown(upper, r.users.RootUID, r.users.RootGID), r.mapLayers()); err != nil {
			return err
		}
	}
	for i, m := range r.spec.Mounts {
		if !m.FromImage {
			continue
		}
		var err error
		if r.volumes[i], err = r.detachImage(m, path.Join(r.dir, strconv.Itoa(i))); err != nil {
			return fmt.Errorf("image volume at %s: %w", m.Destination, err)
		}
	}
	layers := r.spec.Layers
	if len(layers) == 0 {
		layers = []string{path.Join(r.dir, "empty")}
		if err := os.Mkdir(layers[0], 0o755); err != nil {
			return err
		}
	}
	return r.mountOverlay(r.dir, layers, upper, work)
}

// mapLayers covers each layer, in this mount namespace, with a view of it for the user namespace.
func (r *rootFS) mapLayers() error {
	layers := slices.Clone(r.spec.Layers)
	for _, m := range r.spec.Mounts {
		layers = append(layers, m.Layers...)
	}
	slices.Sort(layers)
	for _, layer := range slices.Compact(layers) {
		t, err := detach(Mount{Source: layer, Destination: layer, Propagation: unix.MS_PRIVATE})
		if err != nil {
			return err
		}
		if err := errors.Join(r.users.mapOwners(t), t.attach()); err != nil {
			return err
		}
	}
	return nil
}

// detachImage mounts an image at dir, and copies the part of it that is wanted.
func (r *rootFS) detachImage(m Mount, dir string) (tree, error) {
	// Without an upper layer, overlayfs wants two lower ones.
	empty := []string{dir + "a", dir + "b"}
	if err := errors.Join(os.Mkdir(dir, 0o755), os.Mkdir(empty[0], 0o755), os.Mkdir(empty[1], 0o755)); err != nil {
		return tree{}, err
	}
	if err := r.mountOverlay(dir, append(empty, m.Layers...), "", ""); err != nil {
		return tree{}, err
	}
	source, err := resolve(dir, m.Source)
	if err != nil {
		return tree{}, err
	}
	if _, err := os.Lstat(source); err != nil {
		return tree{}, fmt.Errorf("the image has no %s", m.Source)
	}
	m.Source = source
	return detach(m)
}

// mountOverlay names folders by their descriptors, so that any number fit in the
// options and none needs escaping. Layers are lowest first.
func (r *rootFS) mountOverlay(target string, layers []string, upper, work string) error {
	var dirs, names []string
	for _, layer := range slices.Backward(layers) {
		if !slices.Contains(dirs, layer) { // overlayfs refuses repeats, and the highest decides
			dirs = append(dirs, layer)
		}
	}
	lower := len(dirs)
	if upper != "" {
		dirs = append(dirs, upper, work)
	}
	for _, dir := range dirs {
		fd, err := unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			return fmt.Errorf("open layer %s: %w", dir, err)
		}
		defer unix.Close(fd)
		names = append(names, strconv.Itoa(fd))
	}
	if err := os.Chdir("/proc/self/fd"); err != nil {
		return err
	}
	options := "lowerdir=" + strings.Join(names[:lower], ":")
	if upper != "" {
		// Volatile spares a sync of the whole disk at unmount. The upper layer is never mounted again.
		options += ",volatile,index=off,upperdir=" + names[lower] + ",workdir=" + names[lower+1]
	}
	if r.spec.Rootless {
		options += ",userxattr"
	}
	var flags uintptr
	if r.users != nil {
		flags = unix.MS_NODEV // the container's root would own any device in the image
	}
	if err := unix.Mount("overlay", target, "overlay", flags, r.labelled(options)); err != nil {
		return fmt.Errorf("mount overlayfs on %s, which must be on a local file system such as ext4 or XFS: %w", target, err)
	}
	return nil
}
