package launch

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/node/cgroup"
	"cluster.local/proa/internal/node/wire"
)

// Another runtime's container stays the child of a process in OCIContainer mode,
// which ends as it does. That process holds the root and the volumes, mounted in
// a namespace of its own, and the runtime runs there. The run directory is the bundle.

// Files in the run directory.
const (
	pidFile = "pid"
	oomFile = "oom" // the runtime removes the cgroup, which would otherwise tell
)

// OCIRuntime is a program with runc's command line, and what it is to be told.
type OCIRuntime struct {
	Program string
	// Config lacks its process. Process lacks its arguments, environment, user and terminal.
	Config, Process map[string]json.RawMessage
}

// Staged is where the other runtime finds one of Spec.Mounts, with its flags set.
func Staged(dir string, mount int) string { return path.Join(dir, "mounts", strconv.Itoa(mount)) }

// OCIProcess returns the number of the first process of another runtime's container.
func OCIProcess(dir string) (int, error) { return readNumber(path.Join(dir, pidFile)) }

// OCIRanOutOfMemory reports whether the kernel killed a process of another runtime's container, which has ended.
func OCIRanOutOfMemory(dir string) bool {
	return unix.Access(path.Join(dir, oomFile), unix.F_OK) == nil
}

// SignalOCI signals the first process of another runtime's container.
func SignalOCI(program, dir string, signal unix.Signal) error {
	return newDriver(program, dir, "kill-").run(nil, "kill", path.Base(dir), strconv.Itoa(int(signal)))
}

func readNumber(file string) (int, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(string(bytes.TrimSpace(text)))
}

// describe completes the process of an OCI configuration.
func (o *OCIRuntime) describe(p Process) json.RawMessage {
	type user struct {
		UID    uint32   `json:"uid"`
		GID    uint32   `json:"gid"`
		Groups []uint32 `json:"additionalGids"`
	}
	// Values of these types always encode.
	o.Process["args"], _ = json.Marshal([]string(p.Args))
	o.Process["env"], _ = json.Marshal([]string(p.Env))
	o.Process["user"], _ = json.Marshal(user(p.Identity))
	o.Process["terminal"], _ = json.Marshal(p.TTY)
	process, _ := json.Marshal(o.Process)
	return process
}

// tendContainer starts in a new mount namespace, outside the container's cgroup.
func tendContainer(parent *wire.Conn, dir string) (int, error) {
	spec, err := wire.Load[Spec](path.Join(dir, specFile))
	if err != nil {
		return 0, err
	}
	if err := errors.Join(setOOMScore(spec.Process.OOMScoreAdj), resetInherited()); err != nil {
		return 0, err
	}
	if err := makeBundle(spec, dir); err != nil {
		return 0, err
	}
	d := newDriver(spec.OCI.Program, dir, "")
	defer func() { _ = d.run(nil, "delete", "--force", d.id) }() // what it leaves goes with the run directory and the cgroup
	group := seenInBundle(spec.Cgroup)
	pid, err := d.create(parent, group, spec.Process.TTY)
	if err == nil {
		err = d.run(nil, "start", d.id)
	}
	if err == nil {
		err = parent.Send(started, nil)
	}
	if err != nil {
		return 0, err
	}
	for { // orphans of a container in the node's PID namespace come here too
		var status unix.WaitStatus
		if ended, err := unix.Wait4(-1, &status, 0, nil); ended == pid {
			if group.OOMKilled() {
				_ = os.WriteFile(path.Join(dir, oomFile), nil, 0o600) // the exit code matters more
			}
			return exitCode(status), nil
		} else if err != nil && !errors.Is(err, unix.EINTR) {
			return 0, err
		}
	}
}

// create makes sure that the container is in its cgroup, where its limits are.
func (d driver) create(parent *wire.Conn, group cgroup.Group, tty bool) (pid int, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // the thread may enter the cgroup, and so must end
		if d.gVisor {          // it wants every v1 controller or none, so it is born there instead
			var dir *os.File
			if dir, err = group.OpenForClone(); dir != nil {
				defer dir.Close()
				d.sys = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(dir.Fd())}
			}
			err = errors.Join(err, group.Enter())
		}
		if err == nil {
			pid, err = d.spawn(parent, tty, "create", "--bundle", d.dir)
		}
	}()
	<-done
	if err == nil && !slices.Contains(group.Processes(), pid) {
		err = fmt.Errorf("%s did not put the container in its cgroup", d.program)
	}
	return pid, err
}

// CgroupPath names a container's cgroup as the other runtime sees it.
func CgroupPath(group cgroup.Group) string {
	if group.V2 {
		return strings.TrimPrefix(group.Dirs[0].Path, "/sys/fs/cgroup")
	}
	return "/" + path.Base(group.Dirs[0].Path)
}

func seenInBundle(group cgroup.Group) cgroup.Group {
	seen := cgroup.Group{V2: group.V2}
	for _, d := range group.Dirs {
		d.Path = path.Join("/sys/fs/cgroup", strings.Join(d.Controllers, ","), CgroupPath(group))
		seen.Dirs = append(seen.Dirs, d)
	}
	return seen
}

// makeBundle mounts the root and the volumes, and writes the configuration.
func makeBundle(spec Spec, dir string) error {
	// On v1 the runtime is shown the pod's cgroup as the whole hierarchy, which
	// gives the container's one path in every controller.
	view := spec
	view.Cgroup, view.Privileged = spec.Cgroup.Parent(), true
	root, err := prepareRoot(view, nil)
	if err != nil {
		return err
	}
	if err := root.keepWritable(root.dir); err != nil {
		return err
	}
	if !spec.Cgroup.V2 {
		if err := errors.Join(unix.Unmount("/sys/fs/cgroup", unix.MNT_DETACH), root.mountCgroup()); err != nil {
			return err
		}
	}
	for i, t := range root.volumes {
		t.Destination = Staged(dir, i)
		if err := t.attach(); err != nil {
			return err
		}
	}
	p := spec.Process
	if err := p.resolveUser(spec.User, root.dir); err != nil {
		return err
	}
	spec.OCI.Config["process"] = spec.OCI.describe(p)
	return errors.Join(p.ownPipes(), wire.Save(path.Join(dir, processFile), p), wire.Save(path.Join(dir, "config.json"), spec.OCI.Config))
}

// tendCommand has another runtime run a command in its container, and waits for it.
func tendCommand(parent *wire.Conn, dir string) (int, error) {
	r, p, err := receiveRequest(parent, dir)
	if err != nil {
		return 0, err
	}
	spec, err := wire.Load[Spec](path.Join(dir, specFile))
	if err != nil {
		return 0, err
	}
	tender, err := r.Target.Open()
	if err != nil {
		return 0, err
	}
	d := newDriver(spec.OCI.Program, dir, "exec-"+strconv.Itoa(os.Getpid())+"-")
	for _, name := range []string{processFile, pidFile, "inner"} {
		defer os.Remove(d.file(name))
	}
	if err := errors.Join(setOOMScore(p.OOMScoreAdj), resetInherited(), p.ownPipes(), wire.Save(d.file(processFile), spec.OCI.describe(p))); err != nil {
		return 0, err
	}
	if err := errors.Join(unix.Unshare(unix.CLONE_FS), tender.Join(unix.CLONE_NEWNS)); err != nil {
		return 0, fmt.Errorf("enter the container's bundle: %w", err)
	}
	args := []string{"exec", "--detach", "--process", d.file(processFile)}
	if d.gVisor { // what it leaves on the host only stands for the command
		args = append(args, "--internal-pid-file", d.file("inner"))
	}
	pid, err := d.spawn(parent, p.TTY, args...)
	if err != nil {
		return 0, err
	}
	return supervise(parent, pid, func() {
		if inner, err := readNumber(d.file("inner")); err == nil {
			_ = d.run(nil, "kill", "--pid", strconv.Itoa(inner), d.id, "KILL")
		}
		_, _ = unix.Kill(-pid, unix.SIGKILL), unix.Kill(pid, unix.SIGKILL)
	})
}
