package volume

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// isMountPoint is also true of a file system that has stopped answering.
func isMountPoint(path string) bool {
	var stat unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC, 0, &stat); err != nil {
		return !errors.Is(err, unix.ENOENT)
	}
	return stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}

// unmount removes whatever is mounted at path, if anything.
func unmount(path string) error {
	for {
		err := unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
		if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) {
			return nil
		} else if err != nil {
			return fmt.Errorf("unmount %s: %w", path, err)
		}
	}
}

// unmountBelow removes every mount inside a pod's folder: the node's own, and any
// that a container has passed back.
func unmountBelow(dir string) error {
	dir, err := filepath.EvalSymlinks(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	table, tableErr := os.ReadFile("/proc/self/mountinfo")
	if err = errors.Join(err, tableErr); err != nil {
		return err
	}
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	for line := range strings.Lines(string(table)) {
		const mountPoint = 4
		if point := unescape.Replace(strings.SplitN(line, " ", mountPoint+2)[mountPoint]); strings.HasPrefix(point, dir+"/") {
			if err := unmount(point); err != nil {
				return err
			}
		}
	}
	return nil
}
