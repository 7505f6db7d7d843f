// Package daemon starts, finds and stops proa's long-lived processes.
//
// Each holds a lock on the file ROLE.lock in its run directory. The kernel
// drops the lock when the process ends and names the holder to anyone who
// asks, so there is no PID file to go stale.
package daemon

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// ErrRunning is returned by Claim when another process has the role.
var ErrRunning = errors.New("already running")

// killWait is how long a killed process may take to leave the kernel.
const killWait = 30 * time.Second

func lockPath(runDir, role string) string { return filepath.Join(runDir, role+".lock") }

// Command returns a command that runs this very binary in the given role, even
// if its file has been replaced, in a session of its own.
func Command(role string, args ...string) *exec.Cmd {
	return &exec.Cmd{
		Path:        "/proc/self/exe",
		Args:        append([]string{"proa", role}, args...),
		Dir:         "/",
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
}

// Claim makes this process the only one with the role in runDir, for as long as
// the returned file stays open and reachable. The holder must not call Find for
// its own role: closing any descriptor of the file drops the lock.
func Claim(runDir, role string) (*os.File, error) {
	if err := os.MkdirAll(runDir, 0o700); err != nil {
		return nil, err
	}
	lock, err := os.OpenFile(lockPath(runDir, role), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.FcntlFlock(lock.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}); err != nil {
		lock.Close()
		if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
			err = ErrRunning
		}
		return nil, fmt.Errorf("%s in %s: %w", role, runDir, err)
	}
	_ = os.WriteFile("/proc/self/comm", []byte("proa-"+role), 0) // only so that ps does not say "exe"
	return lock, nil
}

// Find returns the process that has the role in runDir, or 0 if none does.
func Find(runDir, role string) (pid int, err error) {
	lock, err := os.Open(lockPath(runDir, role))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	defer lock.Close()
	holder := unix.Flock_t{Type: unix.F_WRLCK}
	if err := unix.FcntlFlock(lock.Fd(), unix.F_GETLK, &holder); err != nil {
		return 0, fmt.Errorf("find %s in %s: %w", role, runDir, err)
	}
	if holder.Type == unix.F_UNLCK {
		return 0, nil
	}
	return int(holder.Pid), nil
}

// Stop ends the process that has the role, if any: with SIGTERM, and with
// SIGKILL once grace has passed. The process has exited when Stop returns nil.
func Stop(runDir, role string, grace time.Duration) error {
	pid, err := Find(runDir, role)
	if err != nil || pid == 0 {
		return err
	}
	pidfd, err := unix.PidfdOpen(pid, 0)
	if errors.Is(err, unix.ESRCH) {
		return nil
	} else if err != nil {
		return fmt.Errorf("stop %s: %w", role, err)
	}
	defer unix.Close(pidfd)
	// The number may have passed to another process before the pidfd pinned it.
	if again, err := Find(runDir, role); err != nil || again != pid {
		return err
	}
	if signalAndWait(pidfd, unix.SIGTERM, grace) || signalAndWait(pidfd, unix.SIGKILL, killWait) {
		return nil
	}
	return fmt.Errorf("stop %s: process %d is still there %s after SIGKILL", role, pid, killWait)
}

func signalAndWait(pidfd int, signal unix.Signal, timeout time.Duration) (exited bool) {
	_ = unix.PidfdSendSignal(pidfd, signal, nil, 0) // the poll tells whether it worked
	for deadline := time.Now().Add(timeout); ; {
		left := max(time.Until(deadline).Milliseconds(), 0)
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, int(left))
		if !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}
