package launch

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/node/cgroup"
	"cluster.local/proa/internal/node/wire"
)

// Role is the first argument of a process that is to call Main.
const Role = "container-init"

// Mode is the second argument.
type Mode string

// The modes.
const (
	Container Mode = "container"
	Command   Mode = "command"
	PodInit   Mode = "pod"
)

// controlFD is the launched process's socket to its parent.
const controlFD = 3

// Messages on that socket.
const (
	failed   wire.Kind = iota // why it gives up
	terminal                  // the master side of its terminal
	started                   // a Command or PodInit is running; a Container's exec closes the socket instead
	request                   // to a Command: its Request
)

// Request describes a command to run in a container.
type Request struct {
	Target ProcessID // the container's first process
	Cgroup cgroup.Group
	Args   Strings
	TTY    bool
}

// Options say how to start the role.
type Options struct {
	Program string // this program, on a read-only mount
	Mode    Mode
	Dir     string // the container's run directory
	Stdio   [3]*os.File
	Cgroup  cgroup.Group
	Clone   uintptr // namespaces to make
}

// Child is a process in the role, as its parent sees it.
type Child struct {
	*Handle
	control *wire.Conn
}

// Start starts the role, in a session of its own. A nil stream is /dev/null.
func Start(o Options) (*Child, error) {
	control, theirs, err := wire.Pair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	handle, err := fork(o, theirs)
	if err != nil {
		control.Close()
		return nil, fmt.Errorf("start %s: %w", Role, err)
	}
	return &Child{handle, control}, nil
}

func fork(o Options, control *os.File) (*Handle, error) {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	pidfd := -1
	attr := &syscall.ProcAttr{
		Dir:   "/",
		Env:   []string{"GOMAXPROCS=1", "GODEBUG=containermaxprocs=0,updatemaxprocs=0"},
		Files: []uintptr{null.Fd(), null.Fd(), null.Fd(), control.Fd()},
		Sys:   &syscall.SysProcAttr{Setsid: true, Cloneflags: o.Clone, PidFD: &pidfd},
	}
	for i, stream := range o.Stdio {
		if stream != nil {
			attr.Files[i] = stream.Fd()
			if err := unix.SetNonblock(int(attr.Files[i]), false); err != nil {
				return nil, err
			}
		}
	}
	group, err := o.Cgroup.OpenForClone()
	if err != nil {
		return nil, err
	} else if group != nil {
		defer group.Close()
		attr.Sys.UseCgroupFD, attr.Sys.CgroupFD = true, int(group.Fd())
	}
	pid, err := syscall.ForkExec(o.Program, []string{"proa", Role, string(o.Mode), o.Dir}, attr)
	if err != nil {
		return nil, err
	}
	born, _ := birth(pid) // a child stays in /proc until it is waited for
	return newHandle(ProcessID{pid, born}, pidfd), nil
}

// Ask tells a child in Command mode what to run.
func (c *Child) Ask(r Request) error { return wire.SendJSON(c.control, request, r) }

// Started waits until the child runs its program or has given up. It returns
// the master side of the program's terminal, if it has one.
func (c *Child) Started() (master *os.File, err error) {
	for {
		m, err := c.control.Receive()
		switch {
		case errors.Is(err, io.EOF), err == nil && m.Kind == started:
			return master, nil
		case err == nil && m.Kind == terminal:
			master = m.File
			continue
		case err == nil:
			err = errors.New(string(m.Data))
		}
		if master != nil {
			master.Close()
		}
		return nil, err
	}
}

// HangUp closes the socket to the child. One in Command mode kills its command.
func (c *Child) HangUp() { c.control.Close() }
