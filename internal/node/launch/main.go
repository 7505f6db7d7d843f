package launch

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/node/wire"
)

const (
	// StartFailure is the exit code of a container that never ran its program.
	StartFailure = 128

	nobody = 65535
)

// Main is the role. It must be called on the main thread, and returns an exit code.
func Main(args []string) int {
	if len(args) != 2 {
		fmt.Fprintln(os.Stderr, "proa: "+Role+" is started by the container runtime, not by hand")
		return 2
	}
	// Besides pinning us, this has the Go runtime make any further threads from a clean one.
	runtime.LockOSThread()
	parent := wire.Adopt(controlFD)
	code, err := run(parent, Mode(args[0]), args[1])
	if err != nil {
		if parent.Send(failed, []byte(err.Error())) != nil {
			fmt.Fprintln(os.Stderr, "proa:", err)
		}
		return StartFailure
	}
	return code
}

func run(parent *wire.Conn, mode Mode, dir string) (int, error) {
	if err := forbidTracing(); err != nil {
		return 0, err
	}
	unix.Umask(0)
	if mode == Mapped { // its /proc is the container's, and it inherited nothing
		return 0, continueMapped(parent)
	}
	if err := closeInherited(); err != nil {
		return 0, err
	}
	switch mode {
	case Container:
		return 0, becomeContainer(parent, dir)
	case Command:
		return runCommand(parent, dir)
	case PodInit:
		return 0, holdPod(parent, dir)
	case Vacant:
		_, _ = parent.Receive()
		return 0, nil
	case OCIContainer:
		return tendContainer(parent, dir)
	case OCICommand:
		return tendCommand(parent, dir)
	}
	return 0, fmt.Errorf("unknown mode %q", mode)
}

// closeInherited closes what was leaked to proa by whoever started it.
// Only such descriptors lack close-on-exec.
func closeInherited() error {
	fds, err := os.ReadDir("/proc/self/fd")
	for _, entry := range fds {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > controlFD && err == nil && flags&unix.FD_CLOEXEC == 0 {
			unix.Close(fd)
		}
	}
	return err
}

// becomeContainer starts in new mount and, usually, PID namespaces. It returns only to
// fail, or when it has left the container to a sibling.
func becomeContainer(parent *wire.Conn, dir string) error {
	spec, err := wire.Load[Spec](path.Join(dir, specFile))
	if err != nil {
		return err
	}
	p := &spec.Process
	if err := enterPod(spec); err != nil {
		return err
	}
	users, err := p.Users.open()
	if err != nil {
		return err
	}
	root, err := prepareRoot(spec, users)
	if err != nil {
		return err
	}
	if err := p.resolveUser(spec.User, root.dir); err != nil {
		return err
	}
	if err := wire.Save(path.Join(dir, processFile), p); err != nil {
		return err
	}
	if err := root.enter(dir); err != nil {
		return err
	}
	if users != nil {
		return users.startContainer(parent, spec)
	}
	if err := errors.Join(p.label(), root.restrict()); err != nil {
		return err
	}
	return p.become(parent)
}

// become executes the program. It returns only to fail.
func (p *Process) become(parent *wire.Conn) error {
	program, err := p.prepare(parent, true)
	if err != nil {
		return err
	}
	return fmt.Errorf("exec %s: %w", program, syscall.Exec(program, p.Args, p.Env))
}

func enterPod(spec Spec) error {
	if err := errors.Join(setOOMScore(spec.Process.OOMScoreAdj), spec.Cgroup.Enter()); err != nil {
		return err
	}
	for _, file := range spec.Namespaces {
		fd, err := unix.Open(file, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err == nil {
			err = unix.Setns(fd, 0)
			unix.Close(fd)
		}
		if err != nil {
			return fmt.Errorf("join namespace %s: %w", file, err)
		}
	}
	return os.NewSyscallError("make a cgroup namespace", unix.Unshare(unix.CLONE_NEWCGROUP))
}

// runCommand forks a command from a thread that has entered the container, and
// waits for it. This process stays outside the container's PID namespace, so the
// container never sees one that has more privilege than itself.
func runCommand(parent *wire.Conn, dir string) (int, error) {
	r, p, err := receiveRequest(parent, dir)
	if err != nil {
		return 0, err
	}
	users, err := p.Users.open()
	if err == nil && users == nil {
		err = p.label() // while /proc shows this thread
	}
	if err != nil {
		return 0, err
	}
	if err := enterContainer(r, p.OOMScoreAdj); err != nil {
		return 0, fmt.Errorf("enter the container: %w", err)
	}
	var pid int
	if users != nil {
		pid, err = users.startCommand(parent, p)
	} else {
		pid, err = p.fork(parent)
	}
	if err != nil {
		return 0, err
	}
	return supervise(parent, pid, func() { _ = unix.Kill(-pid, unix.SIGKILL) })
}

func receiveRequest(parent *wire.Conn, dir string) (r Request, p Process, err error) {
	m, err := parent.Receive()
	if err != nil {
		return r, p, err
	}
	if err := json.Unmarshal(m.Data, &r); err != nil {
		return r, p, err
	}
	p, err = wire.Load[Process](path.Join(dir, processFile))
	p.Args, p.TTY = r.Args, r.TTY
	if p.TTY && p.getenv("TERM") == "" {
		p.Env = append(p.Env, "TERM=xterm")
	}
	return r, p, err
}

func (p *Process) fork(parent *wire.Conn) (pid int, err error) {
	program, err := p.prepare(parent, false)
	if err != nil {
		return 0, err
	}
	pid, err = syscall.ForkExec(program, p.Args, &syscall.ProcAttr{
		Env: p.Env, Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Setsid: true, Setctty: p.TTY},
	})
	if err != nil {
		return 0, fmt.Errorf("exec %s: %w", program, err)
	}
	return pid, nil
}

// supervise waits for a command, and kills it if the parent hangs up. It works
// on other threads, since this one may be under the container's filter.
func supervise(parent *wire.Conn, pid int, kill func()) (code int, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = parent.Send(started, nil) // if the parent has gone, Receive says so too
		go func() {
			_, _ = parent.Receive()
			kill()
		}()
		code, err = reap(pid)
	}()
	<-done
	return code, err
}

func enterContainer(r Request, oomScoreAdj int) error {
	target, err := r.Target.Open()
	if err != nil {
		return err
	}
	defer target.Close()
	// Only a thread with a root folder of its own may change mount namespace.
	if err := errors.Join(setOOMScore(oomScoreAdj), r.Cgroup.Enter(), unix.Unshare(unix.CLONE_FS)); err != nil {
		return err
	}
	return target.Join(unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP)
}

// holdPod keeps a PID namespace alive and free of zombies, as nobody, in an
// empty root. It starts in new mount, PID, network, IPC and UTS namespaces,
// since the pod's containers can see it. It returns only to fail.
func holdPod(parent *wire.Conn, dir string) error {
	spec, err := wire.Load[Spec](path.Join(dir, specFile))
	if err != nil {
		return err
	}
	if err := errors.Join(spec.Cgroup.Enter(), isolateMounts()); err != nil {
		return err
	}
	if err := unix.Mount("tmpfs", dir, "tmpfs", unix.MS_RDONLY, "mode=555"); err != nil {
		return fmt.Errorf("mount an empty root: %w", err)
	}
	if err := pivot(dir); err != nil {
		return err
	}
	// Unlike those in confine, these calls change every thread.
	if err := errors.Join(syscall.Setgroups(nil), syscall.Setgid(nobody), syscall.Setuid(nobody), forbidTracing()); err != nil {
		return err
	}
	// The kernel drops signals that process 1 does not handle, and reaps for a parent that ignores SIGCHLD.
	for _, signal := range []unix.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGABRT, unix.SIGTERM, unix.SIGCHLD} {
		setDisposition(signal, ignoreSignal)
	}
	if err := parent.Send(started, nil); err != nil {
		return err
	}
	for {
		_ = unix.Pause()
	}
}
