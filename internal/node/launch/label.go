package launch

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// label asks for the AppArmor profile or SELinux label that the calling thread,
// or a child of it, takes on at its next exec.
func (p *Process) label() error {
	if p.AppArmor != "" {
		if err := setAttribute("apparmor/exec", "exec "+p.AppArmor); err != nil {
			return fmt.Errorf("apply the AppArmor profile %q, which must be loaded on the node: %w", p.AppArmor, err)
		}
	}
	if p.SELinux != "" {
		if err := setAttribute("exec", p.SELinux); err != nil {
			return fmt.Errorf("apply the SELinux label %q: %w", p.SELinux, err)
		}
	}
	return nil
}

// setAttribute makes sure that it writes to the kernel, and not to a file that a container has mounted in the way.
func setAttribute(name, value string) error {
	proc, err := unix.Open("/proc", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(proc)
	var stat unix.Statfs_t
	if unix.Fstatfs(proc, &stat) != nil || stat.Type != unix.PROC_SUPER_MAGIC {
		return errors.New("/proc is covered")
	}
	fd, err := unix.Openat2(proc, "thread-self/attr/"+name, &unix.OpenHow{Flags: unix.O_WRONLY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_XDEV | unix.RESOLVE_BENEATH})
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	_, err = unix.Write(fd, []byte(value))
	return err
}

// labelStreams lets a container with a label use its FIFOs.
func labelStreams(label string) error {
	for fd := range 3 {
		if label != "" && isPipe(fd) {
			if err := unix.Fsetxattr(fd, "security.selinux", []byte(label), 0); err != nil && !errors.Is(err, unix.ENOTSUP) {
				return fmt.Errorf("label the standard streams: %w", err)
			}
		}
	}
	return nil
}

// labelled adds the container's SELinux label to a mount's options.
func (r *rootFS) labelled(options string) string {
	if r.spec.MountLabel == "" {
		return options
	}
	return options + `,context="` + r.spec.MountLabel + `"`
}
