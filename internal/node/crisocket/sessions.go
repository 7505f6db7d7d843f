package crisocket

import (
	"context"
	"fmt"
	"io"

	"k8s.io/cri-streaming/pkg/streaming/remotecommand"
	utilexec "k8s.io/utils/exec"

	"cluster.local/proa/internal/node/runtime"
)

// Sessions connects the streaming protocols to the runtime.
type Sessions struct{ Runtime *runtime.Runtime }

// Exec runs a command. An exit code other than zero is an error that carries it.
func (s Sessions) Exec(ctx context.Context, id string, command []string, in io.Reader, out, errOut io.WriteCloser, tty bool, resize <-chan remotecommand.TerminalSize) error {
	code, err := s.Runtime.ExecStream(ctx, id, command, streamsOf(ctx, in, out, errOut, tty, resize))
	if err == nil && code != 0 {
		return utilexec.CodeExitError{Err: fmt.Errorf("exit code %d", code), Code: code}
	}
	return err
}

// Attach connects to a container's own streams.
func (s Sessions) Attach(ctx context.Context, id string, in io.Reader, out, errOut io.WriteCloser, tty bool, resize <-chan remotecommand.TerminalSize) error {
	return s.Runtime.AttachStream(ctx, id, streamsOf(ctx, in, out, errOut, tty, resize))
}

// PortForward connects a stream to a port on a pod's loopback.
func (s Sessions) PortForward(ctx context.Context, sandbox string, port int32, stream io.ReadWriteCloser) error {
	conn, err := s.Runtime.DialPod(ctx, sandbox, port)
	if err != nil {
		return err
	}
	defer conn.Close()
	go func() {
		_, _ = io.Copy(conn, stream) // the other direction reports what went wrong
		if half, ok := conn.(interface{ CloseWrite() error }); ok {
			_ = half.CloseWrite()
		}
	}()
	_, err = io.Copy(stream, conn)
	return err
}

func streamsOf(ctx context.Context, in io.Reader, out, errOut io.Writer, tty bool, resize <-chan remotecommand.TerminalSize) runtime.Streams {
	streams := runtime.Streams{Stdin: in, Stdout: out, Stderr: errOut, TTY: tty}
	if resize != nil {
		sizes := make(chan runtime.TerminalSize)
		streams.Resize = sizes
		go func() {
			defer close(sizes)
			for size := range resize {
				select {
				case sizes <- runtime.TerminalSize(size):
				case <-ctx.Done():
					return
				}
			}
		}()
	}
	return streams
}
