package launch

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/node/wire"
)

const (
	// maxOpenFiles caps the soft limit: some programs loop over every possible descriptor.
	maxOpenFiles = 1 << 20

	defaultSignal, ignoreSignal = 0, 1
	lastSignal                  = 64
)

// prepare confines the calling thread, which is inside the container, sets up
// its streams, and returns the file to execute. A leader is to execute it itself.
//
// The filter comes as late as it can, so that it need allow little of our own:
// last with no_new_privs, and otherwise while we still have the privilege to load it.
func (p *Process) prepare(parent *wire.Conn, leader bool) (string, error) {
	if err := errors.Join(resetInherited(), p.ownPipes(), p.enterDir()); err != nil {
		return "", err
	}
	if err := p.confine(); err != nil {
		return "", err
	}
	// What follows opens paths that the container controls, with its own rights.
	openStreams := reopenNull
	if p.TTY {
		openStreams = func() error { return openTerminal(parent, leader) }
	}
	if err := openStreams(); err != nil {
		return "", err
	}
	program, err := p.lookPath()
	if err == nil && p.NoNewPrivs {
		err = loadFilter(p.Seccomp)
	}
	return program, err
}

// resetInherited makes a container independent of how proa was started, as by nohup or make.
func resetInherited() error {
	unix.Umask(0o022)
	for signal := unix.Signal(1); signal <= lastSignal; signal++ {
		if ignored(signal) { // exec resets only those that have a handler
			setDisposition(signal, defaultSignal)
		}
	}
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &unix.Sigset_t{}, nil); err != nil {
		return err
	}
	// Leave the session keyring. Where the call is absent or filtered, it is for the container too.
	if _, _, errno := unix.Syscall(unix.SYS_KEYCTL, unix.KEYCTL_JOIN_SESSION_KEYRING, 0, 0); errno != 0 && errno != unix.ENOSYS && errno != unix.EPERM {
		return fmt.Errorf("make a session keyring: %w", errno)
	}
	var files syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files); err != nil {
		return err
	}
	files.Cur = min(files.Max, maxOpenFiles)
	return syscall.Setrlimit(syscall.RLIMIT_NOFILE, &files)
}

func ignored(signal unix.Signal) bool {
	var action [4]uintptr // struct sigaction
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal), 0, uintptr(unsafe.Pointer(&action)), 8, 0, 0)
	return action[0] == ignoreSignal
}

func setDisposition(signal unix.Signal, handler uintptr) {
	action := [4]uintptr{handler} // struct sigaction
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal), uintptr(unsafe.Pointer(&action)), 0, 8, 0, 0)
}

func setOOMScore(adjustment int) error {
	err := os.WriteFile("/proc/self/oom_score_adj", []byte(strconv.Itoa(adjustment)), 0)
	if errors.Is(err, fs.ErrPermission) {
		return nil // lowering takes CAP_SYS_RESOURCE; the runtime has warned
	}
	return err
}

// enterDir resolves links as text, so that one in /proc cannot lead out of the root.
func (p *Process) enterDir() error {
	dir, err := resolve("/", p.Dir)
	if err != nil {
		return err
	}
	fd, err := unix.Openat2(unix.AT_FDCWD, dir, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err == nil {
		err = unix.Fchdir(fd)
		unix.Close(fd)
	}
	return os.NewSyscallError("enter working directory "+p.Dir, err)
}

// forbidTracing keeps those without CAP_SYS_PTRACE out of /proc/PID, until exec.
func forbidTracing() error {
	return os.NewSyscallError("prctl", unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0))
}

func loadFilter(code []byte) error {
	if len(code) == 0 {
		return nil
	}
	filter := unix.SockFprog{Len: uint16(len(code) / unix.SizeofSockFilter), Filter: (*unix.SockFilter)(unsafe.Pointer(&code[0]))}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&filter))); errno != 0 {
		return fmt.Errorf("load the seccomp filter: %w", errno)
	}
	return nil
}

// confine gives the calling thread the process's identity and capabilities.
func (p *Process) confine() error {
	if p.NoNewPrivs {
		if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
			return fmt.Errorf("set no_new_privs: %w", err)
		}
	} else if err := loadFilter(p.Seccomp); err != nil {
		return err
	}
	for capability := range uintptr(64) {
		if p.Capabilities&(1<<capability) != 0 {
			continue
		}
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); errors.Is(err, unix.EINVAL) {
			break // past the kernel's last
		} else if err != nil {
			return fmt.Errorf("drop capability %d: %w", capability, err)
		}
	}
	if p.Feigning != nil {
		if err := p.forgoRoot(); err != nil {
			return err
		}
	} else if err := p.Identity.assume(); err != nil {
		return fmt.Errorf("become user %d: %w", p.Identity.UID, err)
	}
	return errors.Join(p.setCapabilities(), forbidTracing())
}

// forgoRoot stands in for assume. If the process is meant to be another user, exec grants it no capabilities for being root.
func (p *Process) forgoRoot() error {
	const noRoot, noRootLocked = 1, 2
	if err := loadFilter(p.Feigning); err != nil || p.Identity.UID == 0 {
		return err
	}
	return os.NewSyscallError("set securebits", unix.Prctl(unix.PR_SET_SECUREBITS, noRoot|noRootLocked, 0, 0, 0))
}

// assume changes the calling thread alone, and keeps its permitted capabilities.
func (id Identity) assume() error {
	if err := unix.Prctl(unix.PR_SET_KEEPCAPS, 1, 0, 0, 0); err != nil {
		return err
	}
	if _, _, errno := unix.RawSyscall(unix.SYS_SETGROUPS, uintptr(len(id.Groups)), uintptr(unsafe.Pointer(unsafe.SliceData(id.Groups))), 0); errno != 0 {
		return errno
	}
	if _, _, errno := unix.RawSyscall(unix.SYS_SETGID, uintptr(id.GID), 0, 0); errno != 0 {
		return errno
	}
	if _, _, errno := unix.RawSyscall(unix.SYS_SETUID, uintptr(id.UID), 0, 0); errno != 0 {
		return errno
	}
	return nil
}

func (p *Process) setCapabilities() error {
	var sets [2]unix.CapUserData
	for i := range sets {
		held := uint32(p.Capabilities >> (32 * i))
		sets[i] = unix.CapUserData{Effective: held, Permitted: held, Inheritable: uint32(p.Ambient >> (32 * i))}
	}
	if err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]); err != nil {
		return fmt.Errorf("set capabilities: %w", err)
	}
	for capability := range uintptr(64) {
		if p.Ambient&(1<<capability) == 0 {
			continue
		}
		if err := unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_RAISE, capability, 0, 0); err != nil {
			return fmt.Errorf("raise ambient capability %d: %w", capability, err)
		}
	}
	return nil
}

func (p *Process) getenv(name string) string {
	for _, variable := range p.Env {
		if value, ok := strings.CutPrefix(variable, name+"="); ok {
			return value
		}
	}
	return ""
}

func (p *Process) lookPath() (string, error) {
	name := p.Args[0]
	if strings.Contains(name, "/") {
		return name, nil
	}
	for _, dir := range strings.Split(p.getenv("PATH"), ":") {
		file := path.Join(dir, name)
		if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return file, nil
		}
	}
	return "", fmt.Errorf("exec: %q: executable file not found in $PATH", name)
}
