package local

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/node/runtime"
)

// CheckHost says what this machine, or this user, lacks for running a node.
func CheckHost() error {
	if err := checkPrivileges(); err != nil {
		return err
	}
	return runtime.Check()
}

func checkPrivileges() error {
	if os.Geteuid() != 0 {
		return errors.New("a cluster needs root, to make namespaces, mounts and cgroups; run this command with sudo")
	}
	var held [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &held[0]); err != nil {
		return fmt.Errorf("read this process's capabilities: %w", err)
	}
	for _, need := range []struct {
		bit  uint
		name string
	}{{unix.CAP_SYS_ADMIN, "CAP_SYS_ADMIN"}, {unix.CAP_NET_ADMIN, "CAP_NET_ADMIN"}} {
		if held[0].Effective&(1<<need.bit) == 0 {
			return fmt.Errorf("a cluster needs %s, which this process lacks; in a container, run it with --privileged", need.name)
		}
	}
	return nil
}
