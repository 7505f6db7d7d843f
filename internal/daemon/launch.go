package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

const (
	readyVariable = "PROA_READY_FD"
	readyWord     = "ready"
)

// A Launch is a process that is starting.
type Launch struct {
	role, logPath string
	verdict       *os.File
	process       *os.Process
	exited        chan struct{}
}

// Start starts a command made by Command, with its output going to log.
func Start(cmd *exec.Cmd, log *os.File) (*Launch, error) {
	verdict, theirs, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	cmd.Stdout, cmd.Stderr = log, log
	cmd.Env = append(cmd.Environ(), readyVariable+"="+strconv.Itoa(3+len(cmd.ExtraFiles)))
	cmd.ExtraFiles = append(cmd.ExtraFiles, theirs)
	if err := cmd.Start(); err != nil {
		verdict.Close()
		return nil, fmt.Errorf("start the %s: %w", cmd.Args[1], err)
	}
	l := &Launch{role: cmd.Args[1], logPath: log.Name(), verdict: verdict, process: cmd.Process, exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // It says its own failures.
		close(l.exited)
	}()
	return l, nil
}

// Abandon ends the process, which Stop cannot find until it has made its Claim.
func (l *Launch) Abandon() {
	_ = l.process.Kill() // It may have ended.
	select {
	case <-l.exited:
	case <-time.After(killWait):
	}
}

// Wait returns once the process has announced that it is ready, or why it is not.
func (l *Launch) Wait(ctx context.Context) error {
	defer l.verdict.Close()
	defer context.AfterFunc(ctx, func() { l.verdict.Close() })()
	said, _ := io.ReadAll(l.verdict)
	switch {
	case string(said) == readyWord:
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("the %s is not ready (see %s): %w", l.role, l.logPath, context.Cause(ctx))
	case len(said) == 0:
		return fmt.Errorf("the %s exited as it started; see %s", l.role, l.logPath)
	}
	return errors.New(string(said))
}

// Announcer returns the function with which a process answers Wait: nil for
// ready. Only its first call counts. Get it before starting any other process.
func Announcer() func(error) {
	fd, err := strconv.Atoi(os.Getenv(readyVariable))
	if err != nil {
		return func(error) {}
	}
	os.Unsetenv(readyVariable)
	unix.CloseOnExec(fd)
	pipe := os.NewFile(uintptr(fd), "ready")
	return func(failure error) {
		word := readyWord
		if failure != nil {
			word = failure.Error()
		}
		_, _ = pipe.WriteString(word) // nobody may be waiting any more
		pipe.Close()
	}
}
