package launch

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// tree is a copy of a part of the host's mounts, not yet attached anywhere.
type tree struct {
	Mount
	fd int
}

func detach(m Mount) (tree, error) {
	fd, err := unix.OpenTree(unix.AT_FDCWD, m.Source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err == nil {
		err = unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{Propagation: m.Propagation, Attr_set: m.Attributes})
	}
	if err == nil && m.ReadOnly {
		flags := uint(unix.AT_EMPTY_PATH)
		if m.Recursive {
			flags |= unix.AT_RECURSIVE
		}
		err = unix.MountSetattr(fd, "", flags, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
	}
	if err != nil {
		return tree{}, fmt.Errorf("mount %s at %s: %w", m.Source, m.Destination, err)
	}
	return tree{m, fd}, nil
}

// attach mounts the tree at its destination, and closes it.
func (t tree) attach() error {
	defer unix.Close(t.fd)
	var stat unix.Stat_t
	if err := unix.Fstat(t.fd, &stat); err != nil {
		return err
	}
	path, err := resolve("/", t.Destination)
	if err != nil {
		return fmt.Errorf("mount at %s: %w", t.Destination, err)
	}
	if path == "/" || strings.HasPrefix(path+"/", "/proc/") {
		return fmt.Errorf("mount at %s: a volume cannot cover / or any part of /proc", t.Destination)
	}
	point, err := ensure(path, stat.Mode&unix.S_IFMT == unix.S_IFDIR)
	if err != nil {
		return fmt.Errorf("make mount point %s: %w", t.Destination, err)
	}
	defer unix.Close(point)
	err = unix.MoveMount(t.fd, "", point, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
	if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOTDIR) {
		return fmt.Errorf("mount %s at %s, which must be both files or both folders: %w", t.Source, t.Destination, err)
	}
	return os.NewSyscallError("mount at "+t.Destination, err)
}

// makeDir makes a folder and its parents, inside the root.
func makeDir(path string) error {
	path, err := resolve("/", path)
	if err != nil {
		return err
	}
	fd, err := ensure(path, true)
	if err != nil {
		return err
	}
	return unix.Close(fd)
}

// ensure opens a resolved path, making what is missing of it. It follows no
// link, in case another container has put one in a shared volume meanwhile.
func ensure(path string, isDir bool) (int, error) {
	how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
	fd, err := unix.Openat2(unix.AT_FDCWD, path, how)
	if !errors.Is(err, unix.ENOENT) {
		return fd, err
	}
	slash := strings.LastIndexByte(path, '/')
	parent, err := ensure(path[:max(slash, 1)], true)
	if err != nil {
		return 0, err
	}
	defer unix.Close(parent)
	name := path[slash+1:]
	if isDir {
		err = unix.Mkdirat(parent, name, 0o755)
	} else {
		err = unix.Mknodat(parent, name, unix.S_IFREG|0o644, 0)
	}
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return 0, err
	}
	return unix.Openat2(parent, name, how)
}
