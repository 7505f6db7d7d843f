package launch

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/node/wire"
)

func isPipe(fd int) bool {
	var stat unix.Stat_t
	return unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFIFO
}

// ownPipes lets a process that is not root open /dev/stdout and the like.
func (p *Process) ownPipes() error {
	if p.Identity.UID == 0 || p.Feigning != nil {
		return nil
	}
	return givePipes(int(p.Identity.UID), -1)
}

func givePipes(uid, gid int) error {
	for fd := range 3 {
		if isPipe(fd) {
			if err := unix.Fchown(fd, uid, gid); err != nil {
				return fmt.Errorf("give the standard streams to user %d: %w", uid, err)
			}
		}
	}
	return nil
}

// reopenNull swaps the host's /dev/null, whose mode root could change, for the container's.
func reopenNull() error {
	for fd := range 3 {
		if isPipe(fd) {
			continue
		}
		null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
		if err == nil {
			err = unix.Dup3(null, fd, 0)
			unix.Close(null)
		}
		if err != nil {
			return fmt.Errorf("open the container's %s: %w", os.DevNull, err)
		}
	}
	return nil
}

// openTerminal makes a terminal of the container's own the standard streams,
// and sends its master side to the parent.
func openTerminal(parent *wire.Conn, take bool) error {
	master, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open /dev/ptmx: %w", err)
	}
	defer unix.Close(master)
	if err := unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0); err != nil {
		return fmt.Errorf("unlock the terminal: %w", err)
	}
	peer, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC)
	if errno != 0 {
		return fmt.Errorf("open the terminal: %w", errno)
	}
	defer unix.Close(int(peer))
	for fd := range 3 {
		if err := unix.Dup3(int(peer), fd, 0); err != nil {
			return err
		}
	}
	if take {
		if err := unix.IoctlSetInt(0, unix.TIOCSCTTY, 0); err != nil {
			return fmt.Errorf("take the terminal: %w", err)
		}
	}
	return parent.Send(terminal, nil, master)
}
