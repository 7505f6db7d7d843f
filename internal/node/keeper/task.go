package keeper

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/netns"
	"cluster.local/proa/internal/node/cgroup"
	"cluster.local/proa/internal/node/launch"
	"cluster.local/proa/internal/node/wire"
)

// lostCode is the exit code of a task that ended unobserved.
const lostCode = 255

var streamNames = [3]string{"stdin", "stdout", "stderr"}

type task struct {
	Task
	ready chan struct{} // closed once it runs, or never will; err and streams are then set
	done  chan struct{} // closed once its exit is recorded
	err   error

	streams [3]*os.File // our ends of its FIFOs, or its terminal as the first two
	log     logFile

	mu       sync.Mutex
	attached []*wire.Conn // replaced, never changed in place
}

func newTask(spec Task) *task {
	return &task{Task: spec, ready: make(chan struct{}), done: make(chan struct{}), log: logFile{path: spec.LogPath, rotation: spec.Rotation}}
}

// run takes the task from wherever its records say it is to its end.
func (t *task) run(program string) {
	defer t.closeStreams()
	wait, err := t.begin(program)
	t.err = err
	close(t.ready)
	if wait == nil {
		return
	}
	var relays sync.WaitGroup
	for i, stream := range t.streams {
		if i > 0 && stream != nil {
			relays.Go(func() { t.relay(i) })
		}
	}
	code, err := wait()
	exit := Exit{Code: code, At: time.Now().UnixNano()}
	if err != nil {
		exit.Code, exit.Message = lostCode, "the container ended while no keeper was its parent, so its exit code is unknown"
	}
	report(t.Cgroup.Kill())
	for _, stream := range t.streams[1:] {
		if stream != nil {
			wire.Finish(stream)
		}
	}
	relays.Wait()
	report(wire.Save(filepath.Join(t.Dir, exitFile), exit))
}

// begin returns a function that waits for the task's exit code, or nil if it is not running.
func (t *task) begin(program string) (wait func() (int, error), err error) {
	if _, ended := ReadExit(t.Dir); ended {
		return nil, nil
	}
	if started, ok := ReadStarted(t.Dir); ok {
		return t.adopt(started.Process)
	}
	if program == "" {
		return nil, errors.New("it has not been started")
	}
	child, err := t.start(program)
	if err != nil {
		report(t.Cgroup.Kill())
		return nil, wire.Save(filepath.Join(t.Dir, exitFile), Exit{Code: launch.StartFailure, At: time.Now().UnixNano(), Message: err.Error()})
	}
	return func() (int, error) {
		defer child.Close()
		return child.Reap()
	}, nil
}

func (t *task) start(program string) (*launch.Child, error) {
	theirs, err := t.makeStreams()
	defer func() {
		for _, stream := range theirs {
			stream.Close()
		}
	}()
	if err != nil {
		return nil, err
	}
	child, err := t.fork(program, theirs)
	if err != nil {
		return nil, err
	}
	defer child.HangUp()
	master, err := child.Started()
	if master != nil {
		t.streams[0], t.streams[1] = master, master
	}
	if err == nil {
		err = wire.Save(filepath.Join(t.Dir, startedFile), Started{Process: child.ID, At: time.Now().UnixNano()})
	}
	if err != nil {
		_ = child.Signal(unix.SIGKILL) // it has usually exited by itself
		_, _ = child.Reap()
		child.Close()
		return nil, err
	}
	return child, nil
}

func (t *task) fork(program string, stdio [3]*os.File) (child *launch.Child, err error) {
	options := launch.Options{Program: program, Mode: t.Mode, Dir: t.Dir, Stdio: stdio, Cgroup: t.Cgroup, Clone: t.Clone}
	if t.Mode == launch.OCIContainer {
		options.Cgroup = cgroup.Group{} // the other runtime wants it empty
	}
	if t.PIDOf.PID == 0 {
		return launch.Start(options)
	}
	err = netns.OnSpareThread(func() error {
		owner, err := t.PIDOf.Open()
		if err == nil {
			defer owner.Close()
			err = owner.Join(unix.CLONE_NEWPID)
		}
		if err != nil {
			return fmt.Errorf("join the shared PID namespace: %w", err)
		}
		child, err = launch.Start(options)
		return err
	})
	return child, err
}

func (t *task) hasFIFO(i int) bool {
	return t.Mode != launch.PodInit && !t.TTY && (i > 0 || t.Stdin)
}

// makeStreams opens the log and the FIFOs, and returns the container's ends.
func (t *task) makeStreams() (theirs [3]*os.File, err error) {
	for i, name := range streamNames {
		path := filepath.Join(t.Dir, name)
		if err := unix.Mkfifo(path, 0o600); errors.Is(err, fs.ErrExist) {
			return theirs, errors.New("the keeper died while it was starting this container")
		} else if err != nil {
			return theirs, fmt.Errorf("make %s: %w", path, err)
		}
		if !t.hasFIFO(i) {
			continue
		}
		// With both ends open, a container gets neither SIGPIPE nor end of file when the keeper dies.
		access := os.O_RDWR
		if i == 0 && t.StdinOnce {
			access = os.O_RDONLY
		}
		if theirs[i], err = os.OpenFile(path, access|unix.O_NONBLOCK, 0); err != nil {
			return theirs, err
		}
	}
	return theirs, t.openStreams()
}

func (t *task) openStreams() (err error) {
	for i, name := range streamNames {
		if t.hasFIFO(i) && err == nil {
			t.streams[i], err = os.OpenFile(filepath.Join(t.Dir, name), os.O_RDWR|unix.O_NONBLOCK, 0)
		}
	}
	return errors.Join(err, t.log.open())
}

func (t *task) closeStreams() {
	for _, stream := range t.streams {
		stream.Close()
	}
	t.log.close()
}

// adopt takes over from a keeper that died.
func (t *task) adopt(id launch.ProcessID) (wait func() (int, error), err error) {
	process, err := id.Open()
	if err != nil && !errors.Is(err, os.ErrProcessDone) {
		return nil, err
	}
	report(t.openStreams()) // its exit is still worth knowing
	return func() (int, error) {
		if process == nil {
			return 0, os.ErrProcessDone
		}
		defer process.Close()
		return process.Outlive()
	}, nil
}
