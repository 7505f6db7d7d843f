package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/node/podspec"
	"cluster.local/proa/internal/rootless"
)

// giveToGroup lets the pod's fsGroup read and write a volume's files. It follows no
// link, even one that another pod swaps in meanwhile, and enters no other mount.
func giveToGroup(ctx context.Context, dir string, pod *corev1.Pod) error {
	group := fsGroup(pod)
	if group == noGroup {
		return nil
	}
	root, err := os.OpenFile(dir, unix.O_PATH, 0)
	if err != nil {
		return err
	}
	defer root.Close()
	var stat unix.Stat_t
	if ptr.Deref(pod.Spec.SecurityContext.FSGroupChangePolicy, "") == corev1.FSGroupChangeOnRootMismatch &&
		unix.Fstat(int(root.Fd()), &stat) == nil && int(stat.Gid) == group && stat.Mode == groupMode(stat.Mode) {
		return nil
	}
	if err := giveTree(ctx, root, group); err != nil {
		return fmt.Errorf("give the volume to the fsGroup: %w", err)
	}
	return nil
}

func groupMode(mode uint32) uint32 {
	if mode&unix.S_IFMT == unix.S_IFDIR {
		return mode | 0o770 | unix.S_ISGID
	}
	return mode | 0o660
}

// giveTree changes a folder last, so that one that matches has been done whole.
func giveTree(ctx context.Context, place *os.File, group int) error {
	var stat unix.Stat_t
	if err := unix.Fstat(int(place.Fd()), &stat); err != nil || stat.Mode&unix.S_IFMT == unix.S_IFLNK {
		return err
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		entries, err := os.ReadDir(descriptorPath(place))
		for i := 0; err == nil && i < len(entries); i++ {
			err = giveEntry(ctx, place, entries[i].Name(), group)
		}
		if err != nil {
			return err
		}
	}
	if int(stat.Gid) == group && stat.Mode == groupMode(stat.Mode) {
		return nil
	}
	if err := unix.Fchownat(int(place.Fd()), "", -1, group, unix.AT_EMPTY_PATH); rootless.Chowned(err) != nil {
		return err
	}
	return unix.Chmod(descriptorPath(place), groupMode(stat.Mode)&^unix.S_IFMT)
}

func giveEntry(ctx context.Context, dir *os.File, name string, group int) error {
	if errors.Is(ctx.Err(), context.Canceled) { // A deadline is no reason: a large volume would never be done.
		return ctx.Err()
	}
	fd, err := unix.Openat2(int(dir.Fd()), name, &unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_XDEV})
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EXDEV) {
		return nil
	} else if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	place := os.NewFile(uintptr(fd), name)
	defer place.Close()
	return giveTree(ctx, place, group)
}

func hasSELinux() bool { return unix.Access("/sys/fs/selinux/enforce", unix.F_OK) == nil }

// mountLabel returns the SELinux label with which a volume can be mounted, which spares
// its files a relabelling. There is one if all containers that mount it have one level.
func mountLabel(pod *corev1.Pod, volume string, enabled bool) (label string) {
	security := cmp.Or(pod.Spec.SecurityContext, &corev1.PodSecurityContext{})
	if !enabled || ptr.Deref(security.SELinuxChangePolicy, "") == corev1.SELinuxChangePolicyRecursive {
		return ""
	}
	for c := range podspec.Containers(&pod.Spec) {
		if !slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == volume }) {
			continue
		}
		options := cmp.Or(cmp.Or(c.SecurityContext, &corev1.SecurityContext{}).SELinuxOptions, security.SELinuxOptions, &corev1.SELinuxOptions{})
		own := cmp.Or(options.User, "system_u") + ":object_r:container_file_t:" + options.Level
		// A quote would end the mount option, and let the pod add others.
		if options.Level == "" || label != "" && label != own || strings.ContainsAny(own, "\"'\\ \t\n\x00") {
			return ""
		}
		label = own
	}
	return label
}
