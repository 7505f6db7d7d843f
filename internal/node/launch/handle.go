package launch

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/node/wire"
)

// Fields of /proc/PID/stat, numbered as in proc(5).
const (
	stateField    = 3
	startField    = 22
	exitCodeField = 52
)

// ProcessID names one process for the whole boot, even after its number is reused.
type ProcessID struct {
	PID  int
	Born uint64 // clock ticks since boot
}

// Handle refers to a process by a pidfd.
type Handle struct {
	ID   ProcessID
	file *os.File
	raw  syscall.RawConn
}

func newHandle(id ProcessID, pidfd int) *Handle {
	_ = unix.SetNonblock(pidfd, true) // cannot fail on a pidfd
	file := os.NewFile(uintptr(pidfd), "pidfd")
	raw, _ := file.SyscallConn() // fails only for a nil file
	return &Handle{id, file, raw}
}

// adopt takes a pidfd of a child of this process that it did not start itself.
func adopt(pidfd *os.File) (*Handle, error) {
	defer pidfd.Close()
	info, err := os.ReadFile("/proc/self/fdinfo/" + strconv.Itoa(int(pidfd.Fd())))
	if err != nil {
		return nil, err
	}
	var id ProcessID
	_, field, _ := bytes.Cut(info, []byte("\nPid:"))
	if _, err := fmt.Sscan(string(field), &id.PID); err != nil {
		return nil, err
	}
	if id.Born, err = birth(id.PID); err != nil {
		return nil, err
	}
	return id.Open()
}

// Open returns a handle, or os.ErrProcessDone if the process is gone.
func (id ProcessID) Open() (*Handle, error) {
	pidfd, err := unix.PidfdOpen(id.PID, 0)
	// The last two mean that the number is now a thread's.
	if errors.Is(err, unix.ESRCH) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) {
		return nil, os.ErrProcessDone
	} else if err != nil {
		return nil, fmt.Errorf("open process %d: %w", id.PID, err)
	}
	born, err := birth(id.PID)
	if err == nil && born == id.Born {
		return newHandle(id, pidfd), nil
	}
	unix.Close(pidfd)
	if err == nil || errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESRCH) {
		err = os.ErrProcessDone
	}
	return nil, err
}

// Signal signals the process. That it is gone is no error.
func (id ProcessID) Signal(signal unix.Signal) error {
	h, err := id.Open()
	if err == nil {
		defer h.Close()
		err = h.Signal(signal)
	}
	if errors.Is(err, os.ErrProcessDone) {
		return nil
	}
	return err
}

// statFields returns /proc/PID/stat, indexed by field number from the state on.
func statFields(pid int) ([][]byte, error) {
	stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	if err != nil {
		return nil, err
	}
	fields := append(make([][]byte, stateField), bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])...)
	if len(fields) <= exitCodeField {
		return nil, unix.ESRCH
	}
	return fields, nil
}

func birth(pid int) (uint64, error) {
	fields, err := statFields(pid)
	if err != nil {
		return 0, err
	}
	return strconv.ParseUint(string(fields[startField]), 10, 64)
}

func (h *Handle) control(call func(fd int) error) (err error) {
	if closed := h.raw.Control(func(fd uintptr) { err = call(int(fd)) }); closed != nil {
		return closed
	}
	return err
}

// Signal signals the process, or returns os.ErrProcessDone.
func (h *Handle) Signal(signal unix.Signal) error {
	err := h.control(func(fd int) error { return unix.PidfdSendSignal(fd, signal, nil, 0) })
	if errors.Is(err, unix.ESRCH) {
		return os.ErrProcessDone
	}
	return err
}

// Join moves the calling thread into some of the process's namespaces.
func (h *Handle) Join(namespaces int) error {
	return h.control(func(fd int) error { return unix.Setns(fd, namespaces) })
}

// Await returns when the process has ended, or the handle is closed. It occupies no thread.
func (h *Handle) Await() error {
	return wire.Retry(h.raw.Read, func(fd int) error {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		if err == nil && n == 0 {
			return unix.EAGAIN
		}
		return err
	})
}

// Reap waits for a child of this process, and returns its exit code.
func (h *Handle) Reap() (int, error) {
	if err := h.Await(); err != nil {
		return 0, err
	}
	return reap(h.ID.PID)
}

func reap(pid int) (int, error) {
	var status unix.WaitStatus
	for {
		if _, err := unix.Wait4(pid, &status, 0, nil); !errors.Is(err, unix.EINTR) {
			return exitCode(status), err
		}
	}
}

// Outlive waits for a process that is another's child, and returns its exit
// code. Before Linux 6.15, that is lost once the parent has collected it.
func (h *Handle) Outlive() (int, error) {
	if err := h.Await(); err != nil {
		return 0, err
	}
	if fields, err := statFields(h.ID.PID); err == nil && string(fields[startField]) == strconv.FormatUint(h.ID.Born, 10) {
		status, err := strconv.Atoi(string(fields[exitCodeField]))
		return exitCode(unix.WaitStatus(status)), err
	}
	info := unix.PidfdInfo{Mask: unix.PIDFD_INFO_EXIT}
	if err := h.control(func(fd int) error {
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.PIDFD_GET_INFO, uintptr(unsafe.Pointer(&info))); errno != 0 {
			return errno
		}
		return nil
	}); err != nil || info.Mask&unix.PIDFD_INFO_EXIT == 0 {
		return 0, os.ErrProcessDone
	}
	return exitCode(unix.WaitStatus(info.Exit_code)), nil
}

// exitCode folds a signal into the code, as shells do.
func exitCode(status unix.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

// Close releases the handle; the process is unaffected.
func (h *Handle) Close() error { return h.file.Close() }
