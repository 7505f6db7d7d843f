package launch

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/node/wire"
)

// driver runs another runtime's commands for one container.
type driver struct {
	program, dir, id string
	prefix           string // of the files that it makes
	gVisor           bool
	sys              *syscall.SysProcAttr
}

func newDriver(program, dir, prefix string) driver {
	return driver{program, dir, path.Base(dir), prefix, strings.Contains(path.Base(program), "runsc"), nil}
}

func (d driver) file(name string) string { return path.Join(d.dir, d.prefix+name) }

// run runs a command to its end, with the given standard streams or none.
func (d driver) run(streams []uintptr, args ...string) error {
	log := d.file("log")
	defer os.Remove(log)
	global := []string{d.program, "--root", path.Join(d.dir, "oci"), "--log", log, "--log-format", "json"}
	if d.gVisor {
		// Its own network stack would take the pod's link away from the pod's other containers.
		global = append(global, "--network=host", "--ignore-cgroups")
	}
	if streams == nil {
		null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
		if err != nil {
			return err
		}
		defer null.Close()
		streams = slices.Repeat([]uintptr{null.Fd()}, 3)
	}
	attr := &syscall.ProcAttr{Dir: d.dir, Files: streams, Sys: d.sys, Env: []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}}
	pid, err := syscall.ForkExec(d.program, append(global, args...), attr)
	if err != nil {
		return fmt.Errorf("run %s: %w", d.program, err)
	}
	code, err := reap(pid)
	if err != nil || code == 0 {
		return err
	}
	text, _ := os.ReadFile(log)
	var last struct{ Msg string }
	for decoder := json.NewDecoder(bytes.NewReader(text)); decoder.Decode(&last) == nil; {
		continue
	}
	return fmt.Errorf("%s %s: %s", path.Base(d.program), args[0], cmp.Or(last.Msg, "exit code "+strconv.Itoa(code)))
}

// spawn runs a command that leaves a process behind, as our child, with our streams or a terminal.
func (d driver) spawn(parent *wire.Conn, tty bool, args ...string) (pid int, err error) {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return 0, err
	}
	args = append(args, "--pid-file", d.file(pidFile))
	var socket console
	if tty {
		if socket, err = listenForConsole(d.dir, d.prefix+"tty"); err != nil {
			return 0, err
		}
		defer os.Remove(socket.path)
		args = append(args, "--console-socket", socket.path)
	}
	if err := d.run([]uintptr{0, 1, 2}, append(args, d.id)...); err != nil {
		return 0, err
	}
	if tty {
		if err := socket.forward(parent); err != nil {
			return 0, fmt.Errorf("receive the terminal: %w", err)
		}
	}
	return readNumber(d.file(pidFile))
}
