// Package keeper is the parent of a node's containers, and its client.
//
// One small process starts every container, writes its output to its log, serves
// attach, and records how it ended. It outlives the server, so none of that is
// lost while the server is away.
//
// All that it knows of a container is in the container's run directory: a record
// that it started, a record of its exit, and FIFOs for its streams. The container
// holds those open for reading too, so if the keeper dies its output waits there.
// A new keeper adopts a container when it is first asked about it.
//
// The exit is recorded only when no process is left in the container's cgroup
// and all of its output is in the log.
package keeper

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/daemon"
	"cluster.local/proa/internal/node/cgroup"
	"cluster.local/proa/internal/node/launch"
	"cluster.local/proa/internal/node/wire"
)

// Role is the first argument of a process that is to call Main.
const Role = "keeper"

const (
	listenerFD = 3

	startedFile = "started.json"
	exitFile    = "exit.json"
)

// A connection carries one request, whose data is a Task, and a reply. The request's
// file is the client's program, which builds the container: a keeper that has
// outlived an upgrade would not know all that a spec asks for.
// After the reply to attach, it carries streams.
const (
	startRequest wire.Kind = iota
	waitRequest
	attachRequest
	reopenLogRequest
	doneReply
	errorReply
	stdinData
	stdinEnd
	stdoutData
	stderrData
	resizeData
)

// Task is a process to keep: a container, or the init of a pod.
type Task struct {
	Dir    string // its run directory, which holds its launch.Spec
	Mode   launch.Mode
	Cgroup cgroup.Group
	Clone  uintptr          // namespaces to make for it
	PIDOf  launch.ProcessID // whose PID namespace it joins, if anyone's

	LogPath               string
	Rotation              Rotation
	Stdin, StdinOnce, TTY bool
}

// Started is the record of a task that got as far as its program.
type Started struct {
	Process launch.ProcessID
	At      int64 // Unix nanoseconds
}

// Exit is the record of a task's end.
type Exit struct {
	Code    int
	At      int64 // Unix nanoseconds
	Message string
}

// ReadStarted returns the record in a task's run directory, if it is there.
func ReadStarted(dir string) (Started, bool) {
	started, err := wire.Load[Started](filepath.Join(dir, startedFile))
	return started, err == nil
}

// ReadExit returns the record in a task's run directory, if it is there.
// A task that has an Exit and no Started failed to start.
func ReadExit(dir string) (Exit, bool) {
	exit, err := wire.Load[Exit](filepath.Join(dir, exitFile))
	return exit, err == nil
}

// Begun reports whether a keeper has been asked to start the task in a run directory.
func Begun(dir string) bool { return unix.Access(filepath.Join(dir, streamNames[0]), unix.F_OK) == nil }

type keeper struct {
	mu    sync.Mutex
	tasks map[string]*task // by run directory, until they end
}

// Main is the role. It takes the run directory as its argument and a listening
// socket as descriptor 3. After SIGTERM, it returns once its tasks have ended.
func Main(args []string) error {
	if len(args) != 1 || unix.SetNonblock(listenerFD, true) != nil {
		return errors.New("it is started by the container runtime, not by hand")
	}
	listener := wire.Adopt(listenerFD)
	lock, err := daemon.Claim(args[0], Role)
	if err != nil {
		return err
	}
	defer lock.Close()
	k := &keeper{tasks: map[string]*task{}}
	terminate := make(chan os.Signal, 1)
	signal.Notify(terminate, unix.SIGTERM)
	failure := make(chan error, 1)
	go func() { failure <- k.accept(listener) }()
	select {
	case err := <-failure:
		return err
	case <-terminate:
		k.mu.Lock()
		tasks := slices.Collect(maps.Values(k.tasks))
		k.mu.Unlock()
		for _, t := range tasks {
			<-t.done
		}
		return nil
	}
}

func (k *keeper) accept(listener *wire.Conn) error {
	for {
		conn, err := listener.Accept()
		if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) || errors.Is(err, unix.ENOMEM) {
			report(err)
			time.Sleep(time.Second) // until some task has ended
			continue
		} else if err != nil {
			return err
		}
		go k.serve(conn)
	}
}

// report logs a failure that no caller is waiting to hear of.
func report(err error) {
	if err != nil {
		fmt.Fprintf(os.Stderr, "time=%s level=ERROR err=%q\n", time.Now().UTC().Format(time.RFC3339), err)
	}
}

func (k *keeper) serve(conn *wire.Conn) {
	defer conn.Close()
	m, err := conn.Receive()
	if err != nil {
		return
	}
	// Errors in replying mean that the client has gone, and the records tell its successor.
	if err := k.handle(conn, m); err != nil {
		_ = conn.Send(errorReply, []byte(err.Error()))
	} else {
		_ = conn.Send(doneReply, nil)
	}
}

func (k *keeper) handle(conn *wire.Conn, m wire.Message) error {
	var spec Task
	if err := json.Unmarshal(m.Data, &spec); err != nil {
		return errors.Join(err, m.File.Close())
	}
	var program string
	if m.Kind == startRequest && m.File != nil {
		program = fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), m.File.Fd())
	}
	t := k.task(spec, program)
	<-t.ready
	m.File.Close()
	if t.err != nil {
		return t.err
	}
	switch m.Kind {
	case startRequest:
		return nil
	case waitRequest:
		select {
		case <-t.done:
		case <-hangUp(conn):
		}
		return nil
	case attachRequest:
		return t.attach(conn)
	case reopenLogRequest:
		return t.log.open()
	}
	return fmt.Errorf("the running keeper is too old for request %d", m.Kind)
}

func hangUp(conn *wire.Conn) <-chan struct{} {
	gone := make(chan struct{})
	go func() {
		_, _ = conn.Receive()
		close(gone)
	}()
	return gone
}

// task returns the task, which it starts or adopts if this keeper does not have it yet.
// Without a program, it only adopts.
func (k *keeper) task(spec Task, program string) *task {
	k.mu.Lock()
	defer k.mu.Unlock()
	if t := k.tasks[spec.Dir]; t != nil {
		return t
	}
	t := newTask(spec)
	k.tasks[spec.Dir] = t
	go func() {
		t.run(program)
		k.mu.Lock()
		delete(k.tasks, spec.Dir)
		k.mu.Unlock()
		close(t.done)
	}()
	return t
}
