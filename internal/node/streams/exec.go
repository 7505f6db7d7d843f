package streams

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"k8s.io/cri-streaming/pkg/streaming/portforward"
	"k8s.io/cri-streaming/pkg/streaming/remotecommand"
	utilexec "k8s.io/utils/exec"

	"cluster.local/proa/internal/node/runtime"
)

const (
	idleTimeout  = 4 * time.Hour
	setupTimeout = remotecommand.DefaultStreamCreationTimeout
)

func (s *Server) exec(w http.ResponseWriter, r *http.Request) {
	if id, options, ok := s.prepare(w, r); ok {
		remotecommand.ServeExec(w, r, sessions{s.runtime}, "", "", id, r.URL.Query()["command"], options,
			idleTimeout, setupTimeout, remotecommand.SupportedStreamingProtocols)
	}
}

func (s *Server) attach(w http.ResponseWriter, r *http.Request) {
	if id, options, ok := s.prepare(w, r); ok {
		remotecommand.ServeAttach(w, r, sessions{s.runtime}, "", "", id, options,
			idleTimeout, setupTimeout, remotecommand.SupportedStreamingProtocols)
	}
}

func (s *Server) prepare(w http.ResponseWriter, r *http.Request) (containerID string, options *remotecommand.Options, ok bool) {
	options, err := remotecommand.NewOptions(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return "", nil, false
	}
	run, ok := s.find(w, r, false)
	if ok && !run.Running {
		http.Error(w, fmt.Sprintf("container not found (%q): it is not running", r.PathValue("container")), http.StatusBadRequest)
	}
	return run.ID, options, ok && run.Running
}

func (s *Server) portForward(w http.ResponseWriter, r *http.Request) {
	options, err := portforward.NewV4Options(r)
	var sandbox string
	if err == nil {
		sandbox, err = s.pods.FindSandbox(r.Context(), r.PathValue("namespace"), r.PathValue("pod"))
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	portforward.ServePortForward(w, r, sessions{s.runtime}, sandbox, "", options, idleTimeout, setupTimeout, portforward.SupportedProtocols)
}

// sessions connects the streaming protocols to the runtime.
type sessions struct{ runtime *runtime.Runtime }

func (s sessions) ExecInContainer(ctx context.Context, _, _, id string, command []string, in io.Reader, out, errOut io.WriteCloser, tty bool, resize <-chan remotecommand.TerminalSize, _ time.Duration) error {
	code, err := s.runtime.ExecStream(ctx, id, command, streamsOf(ctx, in, out, errOut, tty, resize))
	if err == nil && code != 0 {
		return utilexec.CodeExitError{Err: fmt.Errorf("exit code %d", code), Code: code}
	}
	return err
}

func (s sessions) AttachContainer(ctx context.Context, _, _, id string, in io.Reader, out, errOut io.WriteCloser, tty bool, resize <-chan remotecommand.TerminalSize) error {
	return s.runtime.AttachStream(ctx, id, streamsOf(ctx, in, out, errOut, tty, resize))
}

func (s sessions) PortForward(ctx context.Context, sandbox, _ string, port int32, stream io.ReadWriteCloser) error {
	conn, err := s.runtime.DialPod(ctx, sandbox, port)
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
