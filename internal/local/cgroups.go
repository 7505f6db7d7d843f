package local

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/netns"
	"cluster.local/proa/internal/rootless"
)

const cgroupRoot = "/sys/fs/cgroup"

// RevealCgroups deals with a /sys that was mounted afresh and so has no cgroups,
// as under `ip netns exec`. It then runs this program again, in a mount
// namespace of its own that has them, and returns only if that fails. Otherwise
// it does nothing.
func RevealCgroups() error {
	var stat unix.Statfs_t
	if unix.Statfs(cgroupRoot, &stat) != nil || stat.Type != unix.SYSFS_MAGIC || checkPrivileges() != nil || rootless.Active() {
		return nil
	}
	membership, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return err
	}
	return netns.OnSpareThread(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
			return fmt.Errorf("make a mount namespace: %w", err)
		}
		if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
			return err
		}
		if err := mountCgroups(string(membership)); err != nil {
			return fmt.Errorf("%s is empty and cannot be mounted (%w); mount cgroup2 there", cgroupRoot, err)
		}
		self, err := os.Executable()
		if err != nil {
			return err
		}
		return unix.Exec(self, os.Args, os.Environ())
	})
}

// mountCgroups mounts the hierarchies that /proc/self/cgroup lists, and makes none.
func mountCgroups(membership string) error {
	const flags = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	var v1 []string
	for line := range strings.Lines(membership) {
		if fields := strings.Split(line, ":"); len(fields) >= 3 && fields[1] != "" && !strings.HasPrefix(fields[1], "name=") {
			v1 = append(v1, fields[1])
		}
	}
	if len(v1) == 0 {
		return mountUnified()
	}
	err := unix.Mount("tmpfs", cgroupRoot, "tmpfs", flags, "mode=755")
	for _, controllers := range v1 {
		dir := filepath.Join(cgroupRoot, controllers)
		err = errors.Join(err, os.Mkdir(dir, 0o755), unix.Mount("cgroup", dir, "cgroup", flags, controllers))
	}
	return err
}

// mountUnified mounts cgroup2 with the options that it has for process 1,
// because the options of any mount of it become those of the whole machine.
func mountUnified() error {
	mounts, err := os.ReadFile("/proc/1/mounts")
	if err != nil {
		return err
	}
	var options string
	for line := range strings.Lines(string(mounts)) {
		if fields := strings.Fields(line); len(fields) >= 4 && fields[2] == "cgroup2" {
			options = strings.Join(slices.DeleteFunc(strings.Split(fields[3], ","), func(option string) bool {
				return slices.Contains([]string{"ro", "rw", "nosuid", "nodev", "noexec", "relatime", "noatime", "seclabel"}, option)
			}), ",")
		}
	}
	return unix.Mount("cgroup2", cgroupRoot, "cgroup2", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, options)
}
