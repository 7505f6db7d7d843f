package launch

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/node/wire"
)

// Only a process with one thread can join a user namespace, and a Go program has
// several. So the host's root builds the container as ever, and then forks by
// hand. The child joins the namespace and executes this program again, in Mapped
// mode, to finish. It takes a copy of the mounts, in which the kernel locks their
// flags against even a privileged container.

// UserNamespace is a pod's.
type UserNamespace struct {
	File             string
	RootUID, RootGID int // as the host sees them
}

// openUsers holds what is out of reach from inside the container.
type openUsers struct {
	UserNamespace
	namespace, program int
}

// open returns nil for a container without a user namespace.
func (u *UserNamespace) open() (*openUsers, error) {
	if u == nil {
		return nil, nil
	}
	const loaderAddress = 7 // AT_BASE
	vector, err := unix.Auxv()
	for _, entry := range vector {
		if entry[0] == loaderAddress && entry[1] != 0 { // it would load the container's libraries
			err = errors.New("user namespaces need a static proa; build it with CGO_ENABLED=0")
		}
	}
	namespace, namespaceErr := unix.Open(u.File, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	program, programErr := unix.Open(self, unix.O_PATH|unix.O_CLOEXEC, 0)
	return &openUsers{*u, namespace, program}, errors.Join(err, namespaceErr, programErr)
}

// mapOwners makes the files of a tree show the owners that they have on disk.
func (u *openUsers) mapOwners(t tree) error {
	attr := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP | unix.MOUNT_ATTR_NODEV, Userns_fd: uint64(u.namespace)}
	if err := unix.MountSetattr(t.fd, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, attr); err != nil {
		return fmt.Errorf("map the owners in %s, whose file system must allow ID-mapped mounts (tmpfs does from Linux 6.3): %w", t.Source, err)
	}
	return nil
}

// ownNewFiles gives what the calling thread makes from now on to the container's root.
func (u *openUsers) ownNewFiles() error {
	if u == nil {
		return nil
	}
	header := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData // leaving user 0 drops some
	return errors.Join(unix.Capget(header, &sets[0]), unix.Setfsgid(u.RootGID), unix.Setfsuid(u.RootUID), unix.Capset(header, &sets[0]))
}

// startContainer leaves the container to a new child of the keeper.
func (u *openUsers) startContainer(parent *wire.Conn, spec Spec) error {
	c := crossing{flags: unix.CLONE_PARENT, first: true}
	if spec.OwnPIDs {
		c.flags |= unix.CLONE_NEWPID
	}
	pid, control, err := u.cross(&c)
	if err != nil {
		return err
	}
	pidfd, err := unix.PidfdOpen(pid, 0)
	if err == nil {
		err = parent.Send(moved, nil, pidfd)
	}
	if err != nil {
		return err
	}
	return instruct(parent, control, Spec{MaskedPaths: spec.MaskedPaths, ReadOnlyPaths: spec.ReadOnlyPaths, ReadOnlyRoot: spec.ReadOnlyRoot, Process: spec.Process})
}

func (u *openUsers) startCommand(parent *wire.Conn, p Process) (pid int, err error) {
	pid, control, err := u.cross(&crossing{})
	if err != nil {
		return 0, err
	}
	if err := instruct(parent, control, Spec{Process: p}); err != nil {
		_ = unix.Kill(pid, unix.SIGKILL) // it has usually exited by itself
		_, _ = reap(pid)
		return 0, err
	}
	return pid, nil
}

// instruct tells a process in Mapped mode what to do, and waits until it has.
func instruct(parent, control *wire.Conn, spec Spec) error {
	fd, err := unix.MemfdCreate("spec", unix.MFD_CLOEXEC) // an environment may not fit in a message
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), "spec")
	defer file.Close()
	if err := json.NewEncoder(file).Encode(spec); err != nil {
		return err
	}
	sendErr := control.Send(request, nil, fd)
	master, err := (&Child{control: control}).Started()
	if errors.Is(err, unix.ECONNRESET) { // it left the request unread, and its reason follows
		_, reason := (&Child{control: control}).Started()
		return errors.Join(reason, err)
	} else if err != nil || master == nil {
		return errors.Join(err, sendErr)
	}
	defer master.Close()
	return sendTerminal(parent, master)
}

func sendTerminal(parent *wire.Conn, master *os.File) error {
	fd := int(master.Fd())
	return errors.Join(unix.SetNonblock(fd, true), parent.Send(terminal, nil, fd))
}

// continueMapped is root in the user namespace, inside the container. It returns only to fail.
func continueMapped(parent *wire.Conn) error {
	m, err := parent.Receive()
	if err != nil {
		return err
	}
	var spec Spec
	if _, err := m.File.Seek(0, 0); err != nil {
		return err
	}
	if err := errors.Join(json.NewDecoder(m.File).Decode(&spec), m.File.Close()); err != nil {
		return err
	}
	_, err = unix.Setsid()
	if err := errors.Join(err, spec.Process.label(), (&rootFS{spec: spec}).restrict()); err != nil {
		return err
	}
	return spec.Process.become(parent)
}

// crossing is all that the forked child needs, since it may not allocate.
type crossing struct {
	flags                       uintptr
	first                       bool // it is the container's first process
	namespace, program, control uintptr
	args, env                   []*byte
	proc, kind, empty           *byte
	failure                     [2]byte
}

// cross starts this program in Mapped mode, and returns a socket to it.
func (u *openUsers) cross(c *crossing) (pid int, control *wire.Conn, err error) {
	control, theirs, err := wire.Pair()
	if err != nil {
		return 0, nil, err
	}
	defer theirs.Close()
	c.namespace, c.program, c.control = uintptr(u.namespace), uintptr(u.program), theirs.Fd()
	// None of these has a NUL.
	c.args, _ = syscall.SlicePtrFromStrings([]string{"proa", Role, string(Mapped), "/"})
	c.env, _ = syscall.SlicePtrFromStrings(environment())
	names, _ := syscall.SlicePtrFromStrings([]string{"/proc", "proc", ""})
	c.proc, c.kind, c.empty = names[0], names[1], names[2]

	var all, before unix.Sigset_t // Go's handlers must not run in the child
	for i := range all.Val {
		all.Val[i] = ^all.Val[i]
	}
	if err := errors.Join(givePipes(u.RootUID, u.RootGID), unix.PthreadSigmask(unix.SIG_SETMASK, &all, &before)); err != nil {
		return 0, nil, err
	}
	child, errno := c.fork()
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil); err != nil || errno == 0 {
		return int(child), control, err
	}
	return 0, nil, fmt.Errorf("fork: %w", errno)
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
	_, _, errno = syscall.RawSyscall6(unix.SYS_DUP3, c.control, controlFD, 0, 0, 0, 0)
	if errno == 0 && c.first {
		_, _, errno = syscall.RawSyscall6(unix.SYS_MOUNT, uintptr(unsafe.Pointer(c.kind)), uintptr(unsafe.Pointer(c.proc)), uintptr(unsafe.Pointer(c.kind)), inert, 0, 0)
	}
	if errno == 0 {
		_, _, errno = syscall.RawSyscall6(unix.SYS_SETNS, c.namespace, unix.CLONE_NEWUSER, 0, 0, 0, 0)
	}
	if errno == 0 {
		_, _, errno = syscall.RawSyscall6(unix.SYS_SETGROUPS, 0, 0, 0, 0, 0, 0)
	}
	if errno == 0 {
		_, _, errno = syscall.RawSyscall6(unix.SYS_SETRESGID, 0, 0, 0, 0, 0, 0)
	}
	if errno == 0 {
		_, _, errno = syscall.RawSyscall6(unix.SYS_SETRESUID, 0, 0, 0, 0, 0, 0)
	}
	if errno == 0 && c.first {
		_, _, errno = syscall.RawSyscall6(unix.SYS_UNSHARE, unix.CLONE_NEWNS, 0, 0, 0, 0, 0)
	}
	if errno == 0 {
		_, _, errno = syscall.RawSyscall6(unix.SYS_EXECVEAT, c.program, uintptr(unsafe.Pointer(c.empty)),
			uintptr(unsafe.Pointer(unsafe.SliceData(c.args))), uintptr(unsafe.Pointer(unsafe.SliceData(c.env))), unix.AT_EMPTY_PATH, 0)
	}
	c.failure = [2]byte{byte(refused), byte(errno)}
	_, _, _ = syscall.RawSyscall6(unix.SYS_WRITE, c.control, uintptr(unsafe.Pointer(&c.failure)), 2, 0, 0, 0)
	for {
		_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, StartFailure, 0, 0, 0, 0, 0)
	}
}
