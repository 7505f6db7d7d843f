// Package runtime runs pods and containers, behind the CRI server interfaces.
package runtime

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/node/image"
)

type Config struct {
	StateDir, RunDir, LogDir, CgroupName string
	Images                               *image.Store
	Network                              Network
}
type Attachment struct{ ID, PodUID, Namespace, Name, NetNS string }
type Network interface {
	Attach(ctx context.Context, pod Attachment) (netip.Addr, error)
	Detach(ctx context.Context, id string) error
}
type TerminalSize struct{ Width, Height uint16 }
type Streams struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	TTY            bool
	Resize         <-chan TerminalSize
}
type Runtime struct {
	cri.UnimplementedRuntimeServiceServer
	cri.UnimplementedImageServiceServer
}

func New(cfg Config, log *slog.Logger) *Runtime  { return &Runtime{} }
func (r *Runtime) Run(ctx context.Context) error { return errors.ErrUnsupported }
func (r *Runtime) ExecStream(ctx context.Context, containerID string, cmd []string, s Streams) (int, error) {
	return 0, errors.ErrUnsupported
}
func (r *Runtime) AttachStream(ctx context.Context, containerID string, s Streams) error {
	return errors.ErrUnsupported
}
func (r *Runtime) DialPod(ctx context.Context, sandboxID string, port int32) (net.Conn, error) {
	return nil, errors.ErrUnsupported
}
func Shutdown(ctx context.Context, runDir string, grace time.Duration) error {
	return errors.ErrUnsupported
}
func Check() error { return errors.ErrUnsupported }
