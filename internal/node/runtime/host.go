package runtime

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/node/cgroup"
	"cluster.local/proa/internal/rootless"
)

// Check reports what this machine lacks for running containers, and the remedy.
func Check() error {
	if err := unix.MountSetattr(-1, "", 0, &unix.MountAttr{}); errors.Is(err, unix.ENOSYS) {
		return errors.New("this kernel lacks mount_setattr; upgrade to Linux 5.12 or later")
	}
	fd, err := unix.Fsopen("overlay", unix.FSOPEN_CLOEXEC) // loads the module, if it is one
	if rootless.Active() && errors.Is(err, unix.EPERM) {   // It can only once it has a mount namespace.
		return nil
	} else if errors.Is(err, unix.EPERM) {
		return errors.New("running containers takes CAP_SYS_ADMIN; run proa as root")
	} else if err != nil {
		return fmt.Errorf("this kernel lacks overlayfs (%w); load it with `modprobe overlay`", err)
	}
	if unix.Close(fd); rootless.Active() {
		return nil
	}
	base, err := cgroup.Base()
	if err != nil {
		return err
	}
	for _, dir := range base.Dirs {
		if err := unix.Access(dir.Path, unix.W_OK); err != nil {
			return fmt.Errorf("cannot make cgroups in %s (%w); mount it read-write, or run proa's container as privileged", dir.Path, err)
		}
	}
	return nil
}

// host is what this process can pass on to containers.
type host struct {
	capabilities uint64
	oomScoreAdj  int
	hugePages    bool // they can be limited
	seLinux      bool
	appArmor     bool
}

// protect makes this process, and those that it starts, the last that the kernel
// kills for want of memory. Every container sets a score of its own.
func protect() error {
	return os.WriteFile("/proc/self/oom_score_adj", []byte("-999"), 0)
}

func inspectHost() (host, error) {
	var sets [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]); err != nil {
		return host{}, fmt.Errorf("read capabilities: %w", err)
	}
	h := host{capabilities: uint64(sets[1].Permitted)<<32 | uint64(sets[0].Permitted)}
	h.seLinux = unix.Access("/sys/fs/selinux/enforce", unix.F_OK) == nil
	enabled, _ := os.ReadFile("/sys/module/apparmor/parameters/enabled")
	h.appArmor = strings.HasPrefix(string(enabled), "Y")
	score, err := os.ReadFile("/proc/self/oom_score_adj")
	if err != nil {
		return host{}, err
	}
	h.oomScoreAdj, err = strconv.Atoi(strings.TrimSpace(string(score)))
	return h, err
}
