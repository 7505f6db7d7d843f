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
	Container    Mode = "container"
	Command      Mode = "command"
	PodInit      Mode = "pod"
	Vacant       Mode = "vacant" // holds its namespaces until its parent hangs up
	Mapped       Mode = "mapped" // continues a Container or Command, inside a user namespace
	OCIContainer Mode = "oci-container"
	OCICommand   Mode = "oci-command"
)

// controlFD is the launched process's socket to its parent.
const controlFD = 3

// Messages on that socket.
const (
	failed   wire.Kind = iota // why it gives up
	terminal                  // the master side of its terminal
	started                   // a Command or PodInit is running; a Container's exec closes the socket instead
	request                   // to a Command: its Request; to Mapped: a file with its Spec
	moved                     // a pidfd of the sibling that becomes the container
	refused                   // the number of the error that kept it out of the user namespace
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
	Program    string // this program, on a read-only mount
	Mode       Mode
	Dir        string // the container's run directory
	Stdio      [3]*os.File
	Cgroup     cgroup.Group
	Clone      uintptr                // namespaces to make
	UIDs, GIDs []syscall.SysProcIDMap // of a new user namespace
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
		Env:   environment(),
		Files: []uintptr{null.Fd(), null.Fd(), null.Fd(), control.Fd()},
		Sys: &syscall.SysProcAttr{Setsid: true, Cloneflags: o.Clone, PidFD: &pidfd,
			UidMappings: o.UIDs, GidMappings: o.GIDs, GidMappingsEnableSetgroups: true},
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

func environment() []string {
	return []string{"GOMAXPROCS=1", "GODEBUG=containermaxprocs=0,updatemaxprocs=0"}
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
		case err == nil && m.Kind == moved:
			first := c.Handle
			if c.Handle, err = adopt(m.File); err != nil {
				c.Handle = first
				break
			}
			defer first.Close()
			defer func() { _, _ = first.Reap() }() // it has said all that matters
			continue
		case err == nil && m.Kind == refused && len(m.Data) == 1:
			err = fmt.Errorf("run proa, which any user must be able to execute, in the pod's user namespace: %w", unix.Errno(m.Data[0]))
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
