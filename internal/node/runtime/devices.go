package runtime

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/node/cgroup"
	"cluster.local/proa/internal/node/launch"
)

// renderDevices returns the nodes to make, and the rules for an unprivileged container.
func renderDevices(config *cri.ContainerConfig, privileged bool) ([]launch.Device, []cgroup.DeviceRule, error) {
	rules := []cgroup.DeviceRule{
		{Major: cgroup.Any, Minor: cgroup.Any, Access: "m"},
		{Major: cgroup.Any, Minor: cgroup.Any, Access: "m", Block: true},
		{Major: 5, Minor: 2, Access: "rwm"},            // ptmx
		{Major: 136, Minor: cgroup.Any, Access: "rwm"}, // terminals
	}
	var devices []launch.Device
	add := func(d launch.Device, access string) {
		devices, rules = append(devices, d), append(rules, ruleFor(d, access))
	}
	for _, d := range []struct {
		name         string
		major, minor uint32
	}{{"null", 1, 3}, {"zero", 1, 5}, {"full", 1, 7}, {"random", 1, 8}, {"urandom", 1, 9}, {"tty", 5, 0}} {
		add(launch.Device{Path: "/dev/" + d.name, Mode: unix.S_IFCHR | 0o666, Number: unix.Mkdev(d.major, d.minor)}, "rwm")
	}
	for _, wanted := range config.GetDevices() {
		d, err := hostDevice(wanted.GetHostPath())
		if err != nil {
			return nil, nil, err
		}
		if access := wanted.GetPermissions(); access == "" || strings.Trim(access, "rwm") != "" {
			return nil, nil, fmt.Errorf("device %s: the permissions %q must be some of r, w and m", d.Path, access)
		}
		d.Path = filepath.Join("/", wanted.GetContainerPath())
		add(d, wanted.GetPermissions())
	}
	if privileged {
		devices = append(devices, hostDevices()...)
	}
	return devices, rules, nil
}

func ruleFor(d launch.Device, access string) cgroup.DeviceRule {
	return cgroup.DeviceRule{Block: d.Mode&unix.S_IFMT == unix.S_IFBLK, Major: int32(unix.Major(d.Number)), Minor: int32(unix.Minor(d.Number)), Access: access}
}

func hostDevice(path string) (launch.Device, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return launch.Device{}, fmt.Errorf("device %s: %w", path, err)
	}
	if kind := stat.Mode & unix.S_IFMT; kind != unix.S_IFCHR && kind != unix.S_IFBLK {
		return launch.Device{}, fmt.Errorf("%s is not a device", path)
	}
	return launch.Device{Path: path, Mode: stat.Mode, Number: stat.Rdev, UID: stat.Uid, GID: stat.Gid}, nil
}

// hostDevices lists the node's devices, but for its terminals and any that vanish meanwhile.
func hostDevices() (devices []launch.Device) {
	_ = filepath.WalkDir("/dev", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() && slices.Contains([]string{"/dev/pts", "/dev/shm", "/dev/mqueue"}, path) {
			return fs.SkipDir
		}
		if entry.Type()&fs.ModeDevice != 0 && path != "/dev/console" {
			if d, err := hostDevice(path); err == nil {
				devices = append(devices, d)
			}
		}
		return nil
	})
	return devices
}
