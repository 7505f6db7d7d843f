package rootless

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"os/user"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Run runs this program again, with its arguments, and returns its exit status. It
// does so in the user namespace of the process with the PID, or with zero in a new one.
func Run(pid int) (status int, err error) {
	var c crossing
	var mapIDs func(pid int) error
	kind := withOneID
	if pid != 0 {
		namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/user", pid))
		if err != nil {
			return 0, err
		}
		defer namespace.Close()
		if mapped, _ := os.ReadFile(fmt.Sprintf("/proc/%d/uid_map", pid)); bytes.Count(mapped, []byte("\n")) > 1 {
			kind = withRange
		}
		c.namespace, mapIDs = namespace.Fd(), func(int) error { return nil }
	} else if c.flags, mapIDs = unix.CLONE_NEWUSER, mapOwnID; subordinate("uid") != nil && subordinate("gid") != nil {
		kind, mapIDs = withRange, mapRanges
	}
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, unix.SIGINT, unix.SIGTERM)
	child, err := c.start(append(os.Environ(), variable+"="+kind), mapIDs)
	if err != nil {
		return 0, fmt.Errorf("this machine gives you no user namespace (%w); run this command with sudo", err)
	}
	go func() {
		_, noTerminal := unix.IoctlGetTermios(unix.Stdin, unix.TCGETS)
		for received := range signals {
			if received != unix.SIGINT || noTerminal != nil { // A terminal sends its own to the child too.
				_ = child.Signal(received) // It may have ended.
			}
		}
	}()
	state, err := child.Wait()
	if err != nil {
		return 0, err
	}
	return state.ExitCode(), nil
}

// subordinate returns the first and the count of the IDs, "uid" or "gid", that the user can have mapped.
func subordinate(kind string) []string {
	self, userErr := user.Current()
	_, programErr := exec.LookPath("new" + kind + "map")
	grants, err := os.ReadFile("/etc/sub" + kind)
	if errors.Join(userErr, programErr, err) != nil {
		return nil
	}
	for line := range strings.Lines(string(grants)) {
		if fields := strings.Split(strings.TrimSpace(line), ":"); len(fields) == 3 && (fields[0] == self.Username || fields[0] == self.Uid) {
			return fields[1:]
		}
	}
	return nil
}

func mapRanges(pid int) error {
	for kind, own := range map[string]int{"uid": os.Geteuid(), "gid": os.Getegid()} {
		args := slices.Concat([]string{strconv.Itoa(pid), "0", strconv.Itoa(own), "1", "1"}, subordinate(kind))
		if output, err := exec.Command("new"+kind+"map", args...).CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, bytes.TrimSpace(output))
		}
	}
	return nil
}

func mapOwnID(pid int) error {
	write := func(file, text string) error {
		return os.WriteFile(fmt.Sprintf("/proc/%d/%s", pid, file), []byte(text), 0)
	}
	return errors.Join(write("uid_map", fmt.Sprintf("0 %d 1", os.Geteuid())), write("setgroups", "deny"), write("gid_map", fmt.Sprintf("0 %d 1", os.Getegid())))
}

// Only a process with one thread can join a user namespace, so the child is forked
// by hand. A crossing is all that it needs, since it may not allocate.
type crossing struct {
	flags, namespace uintptr
	socket, theirs   uintptr // the child waits for a byte on the first, and writes an errno to it
	program          *byte
	args, env        []*byte
	mask             unix.Sigset_t
	message          [1]byte
}

func (c *crossing) start(env []string, mapIDs func(pid int) error) (*os.Process, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	ours := os.NewFile(uintptr(pair[0]), "child")
	defer ours.Close()
	c.theirs, c.socket = uintptr(pair[0]), uintptr(pair[1])
	// None of these can have a NUL.
	c.program, _ = syscall.BytePtrFromString("/proc/self/exe")
	c.args, _ = syscall.SlicePtrFromStrings(os.Args)
	c.env, _ = syscall.SlicePtrFromStrings(env)

	var all unix.Sigset_t // Go's handlers must not run in the child.
	for i := range all.Val {
		all.Val[i] = ^all.Val[i]
	}
	runtime.LockOSThread()
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &all, &c.mask) // This fails only for bad arguments.
	pid, errno := c.fork()
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &c.mask, nil)
	runtime.UnlockOSThread()
	if unix.Close(pair[1]); errno != 0 {
		return nil, errno
	}
	if err := mapIDs(int(pid)); err != nil {
		return nil, err
	}
	_, _ = ours.Write(c.message[:]) // If the child has failed already, the read says why.
	if n, _ := ours.Read(c.message[:]); n > 0 {
		return nil, syscall.Errno(c.message[0])
	}
	return os.FindProcess(int(pid))
}

// fork returns only in the parent. The child has no Go runtime, so it makes raw
// system calls alone, and never checks its stack.
//
//go:nosplit
//go:norace
func (c *crossing) fork() (pid uintptr, errno syscall.Errno) {
	if pid, _, errno = syscall.RawSyscall6(unix.SYS_CLONE, c.flags|uintptr(unix.SIGCHLD), 0, 0, 0, 0, 0); pid != 0 || errno != 0 {
		return pid, errno
	}
	_, _, _ = syscall.RawSyscall6(unix.SYS_CLOSE, c.theirs, 0, 0, 0, 0, 0)
	if n, _, _ := syscall.RawSyscall6(unix.SYS_READ, c.socket, uintptr(unsafe.Pointer(&c.message)), 1, 0, 0, 0); n != 1 {
		errno = unix.ECANCELED
	} else if c.flags == 0 {
		_, _, errno = syscall.RawSyscall6(unix.SYS_SETNS, c.namespace, unix.CLONE_NEWUSER, 0, 0, 0, 0)
	}
	if errno == 0 {
		_, _, _ = syscall.RawSyscall6(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, uintptr(unsafe.Pointer(&c.mask)), 0, 8, 0, 0)
		_, _, errno = syscall.RawSyscall6(unix.SYS_EXECVE, uintptr(unsafe.Pointer(c.program)),
			uintptr(unsafe.Pointer(unsafe.SliceData(c.args))), uintptr(unsafe.Pointer(unsafe.SliceData(c.env))), 0, 0, 0)
	}
	c.message[0] = byte(errno)
	_, _, _ = syscall.RawSyscall6(unix.SYS_WRITE, c.socket, uintptr(unsafe.Pointer(&c.message)), 1, 0, 0, 0)
	for {
		_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, 1, 0, 0, 0, 0, 0)
	}
}
