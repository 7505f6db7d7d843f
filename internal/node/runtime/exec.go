package runtime

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/node/launch"
	"cluster.local/proa/internal/node/wire"
)

// maxSyncOutput is how much of each stream ExecSync keeps, as CRI asks.
const maxSyncOutput = 16 << 20

// ExecSync runs a command and returns its output. At the timeout it kills the
// command, and fails with codes.DeadlineExceeded.
func (r *Runtime) ExecSync(ctx context.Context, req *cri.ExecSyncRequest) (*cri.ExecSyncResponse, error) {
	if req.GetTimeout() > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, seconds(req.GetTimeout()))
		defer cancel()
	}
	var stdout, stderr cappedBuffer
	code, err := r.ExecStream(ctx, req.GetContainerId(), req.GetCmd(), Streams{Stdout: &stdout, Stderr: &stderr})
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, status.Errorf(codes.DeadlineExceeded, "command %q timed out", req.GetCmd())
	} else if err != nil {
		return nil, err
	}
	return &cri.ExecSyncResponse{Stdout: stdout, Stderr: stderr, ExitCode: int32(code)}, nil
}

type cappedBuffer []byte

func (b *cappedBuffer) Write(p []byte) (int, error) {
	*b = append(*b, p[:min(len(p), maxSyncOutput-len(*b))]...)
	return len(p), nil
}

// ExecStream runs a command in a container, confined as its first process was.
// When ctx ends, or this process does, the command's process group is killed.
func (r *Runtime) ExecStream(ctx context.Context, containerID string, cmd []string, s Streams) (exitCode int, err error) {
	ctx, end, err := r.begin(ctx)
	if err != nil {
		return 0, err
	}
	defer end()
	c, target, err := r.running(ctx, containerID)
	if err != nil {
		return 0, err
	}
	if len(cmd) == 0 {
		return 0, status.Error(codes.InvalidArgument, "no command specified")
	}
	var ours pipes
	defer ours.close()
	child, err := r.startHelper(c, s, &ours)
	if err != nil {
		return 0, err
	}
	context.AfterFunc(ctx, child.HangUp)
	master, err := runIn(child, launch.Request{Target: target, Cgroup: c.Task.Cgroup, Args: cmd, TTY: s.TTY})
	if err != nil {
		_ = child.Signal(unix.SIGKILL) // it has usually exited by itself
		_, _ = child.Reap()
		return 0, errors.Join(ctx.Err(), err, child.Close())
	}
	if master != nil {
		ours[0], ours[1] = master, master
		go s.forwardResizes(ctx, func(size TerminalSize) { wire.Resize(master, size.Width, size.Height) })
	}
	var code int
	if err := withoutBlocking(ctx, func() (err error) {
		defer child.Close()
		finish := ours.connect(s, child.HangUp)
		defer finish()
		code, err = child.Reap()
		return err
	}); err != nil {
		return 0, err
	}
	return code, nil
}

func runIn(helper *launch.Child, request launch.Request) (master *os.File, err error) {
	if err := helper.Ask(request); err != nil {
		return nil, err
	}
	return helper.Started()
}

// startHelper starts the process that will run the command, with a pipe for each stream in use.
func (r *Runtime) startHelper(c *container, s Streams, ours *pipes) (child *launch.Child, err error) {
	var theirs pipes
	defer theirs.close()
	if s.Stdin != nil && !s.TTY {
		theirs[0], ours[0], err = os.Pipe()
	}
	for i, w := range []io.Writer{s.Stdout, s.Stderr} {
		if w != nil && !s.TTY && err == nil {
			ours[i+1], theirs[i+1], err = os.Pipe()
		}
	}
	if err != nil {
		return nil, err
	}
	options := launch.Options{Program: r.program.Path(), Mode: launch.OCICommand, Dir: c.Task.Dir, Stdio: theirs}
	if c.OCIProgram == "" {
		options.Mode, options.Cgroup = launch.Command, c.Task.Cgroup
	}
	return launch.Start(options)
}

// pipes are one side of standard input, output and error. Any may be nil.
type pipes [3]*os.File

func (p *pipes) close() {
	for _, file := range p {
		file.Close()
	}
}

// connect copies between a command and its client, and calls lost if the client
// stops taking output. Call finish when the command has ended.
func (p *pipes) connect(s Streams, lost func()) (finish func()) {
	if s.Stdin != nil && p[0] != nil {
		go func() {
			_, _ = io.Copy(p[0], s.Stdin) // a command need not read its input
			if !s.TTY {
				p[0].Close()
			}
		}()
	}
	var relays sync.WaitGroup
	for i, w := range []io.Writer{s.Stdout, s.Stderr} {
		if p[i+1] == nil {
			continue
		}
		relays.Go(func() {
			wire.Relay(p[i+1], func(data []byte) {
				if w == nil {
					return
				}
				if _, err := w.Write(data); err != nil {
					lost()
				}
			})
		})
	}
	return func() {
		for _, output := range p[1:] {
			if output != nil {
				wire.Finish(output)
			}
		}
		relays.Wait()
	}
}
