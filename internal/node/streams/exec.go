package streams

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/cri-streaming/pkg/streaming/portforward"
	"k8s.io/cri-streaming/pkg/streaming/remotecommand"

	"cluster.local/proa/internal/node/agent"
	"cluster.local/proa/internal/node/criclient"
	"cluster.local/proa/internal/node/crisocket"
	"cluster.local/proa/internal/node/runtime"
)

const (
	idleTimeout  = 4 * time.Hour
	setupTimeout = remotecommand.DefaultStreamCreationTimeout
)

// The built-in runtime is served from here. Any other has a server of its own, to which a client is joined.

func (s *Server) exec(w http.ResponseWriter, r *http.Request) {
	run, o, ok := s.prepare(w, r)
	if !ok {
		return
	}
	switch command := r.URL.Query()["command"]; rt := run.Runtime.(type) {
	case *runtime.Runtime:
		remotecommand.ServeExec(w, r, sessions{rt}, "", "", run.ID, command, o, idleTimeout, setupTimeout, remotecommand.SupportedStreamingProtocols)
	case *criclient.Client:
		rt.ServeExec(w, r, &cri.ExecRequest{ContainerId: run.ID, Cmd: command, Stdin: o.Stdin, Stdout: o.Stdout, Stderr: o.Stderr, Tty: o.TTY})
	}
}

func (s *Server) attach(w http.ResponseWriter, r *http.Request) {
	run, o, ok := s.prepare(w, r)
	if !ok {
		return
	}
	switch rt := run.Runtime.(type) {
	case *runtime.Runtime:
		remotecommand.ServeAttach(w, r, sessions{rt}, "", "", run.ID, o, idleTimeout, setupTimeout, remotecommand.SupportedStreamingProtocols)
	case *criclient.Client:
		rt.ServeAttach(w, r, &cri.AttachRequest{ContainerId: run.ID, Stdin: o.Stdin, Stdout: o.Stdout, Stderr: o.Stderr, Tty: o.TTY})
	}
}

func (s *Server) prepare(w http.ResponseWriter, r *http.Request) (run agent.Run, options *remotecommand.Options, ok bool) {
	options, err := remotecommand.NewOptions(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return run, nil, false
	}
	run, ok = s.find(w, r, false)
	if ok && !run.Running {
		http.Error(w, fmt.Sprintf("container not found (%q): it is not running", r.PathValue("container")), http.StatusBadRequest)
	}
	return run, options, ok && run.Running
}

func (s *Server) portForward(w http.ResponseWriter, r *http.Request) {
	options, optionsErr := portforward.NewV4Options(r)
	sandbox, owner, err := s.pods.FindSandbox(r.Context(), r.PathValue("namespace"), r.PathValue("pod"))
	if err := cmp.Or(optionsErr, err); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	switch rt := owner.(type) {
	case *runtime.Runtime:
		portforward.ServePortForward(w, r, sessions{rt}, sandbox, "", options, idleTimeout, setupTimeout, portforward.SupportedProtocols)
	case *criclient.Client:
		rt.ServePortForward(w, r, &cri.PortForwardRequest{PodSandboxId: sandbox, Port: options.Ports})
	}
}

// sessions gives the built-in runtime's streams the form that the protocols call.
type sessions struct{ runtime *runtime.Runtime }

func (s sessions) ExecInContainer(ctx context.Context, _, _, id string, command []string, in io.Reader, out, errOut io.WriteCloser, tty bool, resize <-chan remotecommand.TerminalSize, _ time.Duration) error {
	return crisocket.Sessions{Runtime: s.runtime}.Exec(ctx, id, command, in, out, errOut, tty, resize)
}

func (s sessions) AttachContainer(ctx context.Context, _, _, id string, in io.Reader, out, errOut io.WriteCloser, tty bool, resize <-chan remotecommand.TerminalSize) error {
	return crisocket.Sessions{Runtime: s.runtime}.Attach(ctx, id, in, out, errOut, tty, resize)
}

func (s sessions) PortForward(ctx context.Context, sandbox, _ string, port int32, stream io.ReadWriteCloser) error {
	return crisocket.Sessions{Runtime: s.runtime}.PortForward(ctx, sandbox, port, stream)
}
