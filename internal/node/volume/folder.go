package volume

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

func prepareEmptyDir(dir string, source *corev1.EmptyDirVolumeSource, group int) error {
	if err := os.MkdirAll(filepath.Dir(dir), 0o750); err != nil {
		return err
	}
	err := os.Mkdir(dir, 0o700)
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	fresh := err == nil
	if source.Medium == corev1.StorageMediumMemory && !mounted(dir) {
		options := ""
		if source.SizeLimit != nil && source.SizeLimit.Value() > 0 {
			options = fmt.Sprintf("size=%d", source.SizeLimit.Value())
		}
		if err := unix.Mount("tmpfs", dir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, options); err != nil {
			return fmt.Errorf("mount tmpfs: %w", err)
		}
		fresh = true
	}
	if !fresh {
		return nil // it is the pod's now, owner and mode included
	}
	mode := uint32(ptr.Deref(source.Mode, 0o777))
	if group != noGroup {
		mode |= unix.S_ISGID | 0o070
	}
	return errors.Join(os.Chown(dir, -1, group), unix.Chmod(dir, mode))
}

func mounted(dir string) bool {
	var self, parent unix.Stat_t
	return unix.Stat(dir, &self) == nil && unix.Stat(filepath.Dir(dir), &parent) == nil && self.Dev != parent.Dev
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

func prepareHostPath(source *corev1.HostPathVolumeSource) error {
	kind := ptr.Deref(source.Type, corev1.HostPathUnset)
	info, err := os.Stat(source.Path)
	if errors.Is(err, fs.ErrNotExist) {
		switch kind {
		case corev1.HostPathUnset, corev1.HostPathDirectoryOrCreate:
			return os.MkdirAll(source.Path, 0o755)
		case corev1.HostPathFileOrCreate:
			return os.WriteFile(source.Path, nil, 0o644)
		}
	}
	if err != nil {
		return fmt.Errorf("hostPath type check failed: %w", err)
	}
	want, checked := map[corev1.HostPathType]fs.FileMode{
		corev1.HostPathDirectory: fs.ModeDir, corev1.HostPathDirectoryOrCreate: fs.ModeDir,
		corev1.HostPathFile: 0, corev1.HostPathFileOrCreate: 0, corev1.HostPathSocket: fs.ModeSocket,
		corev1.HostPathBlockDev: fs.ModeDevice, corev1.HostPathCharDev: fs.ModeDevice | fs.ModeCharDevice,
	}[kind]
	if checked && info.Mode().Type() != want {
		return fmt.Errorf("hostPath type check failed: %s is not of type %s", source.Path, kind)
	}
	return nil
}
