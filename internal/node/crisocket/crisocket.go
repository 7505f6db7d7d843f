// Package crisocket serves the built-in runtime to other programs, such as crictl.
//
// Only root can open the socket. Exec, attach and port-forward are served on
// loopback, at addresses with a secret that works once; nothing listens there
// until the first is asked for.
package crisocket

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/cri-streaming/pkg/streaming"

	"cluster.local/proa/internal/node/runtime"
	"cluster.local/proa/internal/panics"
)

// maxMessage is what CRI's clients allow.
const maxMessage = 16 << 20

// Serve answers on a socket, which it replaces, until ctx is cancelled.
func Serve(ctx context.Context, socket string, containers *runtime.Runtime) error {
	if err := os.MkdirAll(filepath.Dir(socket), 0o700); err != nil {
		return err
	}
	_ = os.Remove(socket) // listening reports what matters
	// The file takes the mode that the socket has when it is bound, so it is never open to others.
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		return errors.Join(raw.Control(func(fd uintptr) { err = syscall.Fchmod(int(fd), 0o600) }), err)
	}}
	listener, err := config.Listen(context.WithoutCancel(ctx), "unix", socket)
	if err != nil {
		return err
	}
	s := &service{Runtime: containers}
	s.streams = sync.OnceValues(func() (streaming.Server, error) { return serveStreams(ctx, containers) })
	server := grpc.NewServer(grpc.MaxRecvMsgSize(maxMessage), grpc.UnaryInterceptor(panics.Unary), grpc.StreamInterceptor(panics.Stream))
	cri.RegisterRuntimeServiceServer(server, s)
	cri.RegisterImageServiceServer(server, s)
	defer context.AfterFunc(ctx, server.Stop)()
	if err := server.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}

func serveStreams(ctx context.Context, containers *runtime.Runtime) (streaming.Server, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("listen for streams: %w", err)
	}
	config := streaming.DefaultConfig
	config.Addr = listener.Addr().String()
	streams, err := streaming.NewServer(config, Sessions{containers})
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	server := &http.Server{Handler: streams, BaseContext: func(net.Listener) context.Context { return ctx }, ReadHeaderTimeout: 30 * time.Second}
	context.AfterFunc(ctx, func() { server.Close() })
	go func() { _ = server.Serve(listener) }() // it ends only when closed
	return streams, nil
}

// service is the runtime as other programs see it.
type service struct {
	*runtime.Runtime
	streams func() (streaming.Server, error)
}

func (s *service) RunPodSandbox(ctx context.Context, req *cri.RunPodSandboxRequest) (*cri.RunPodSandboxResponse, error) {
	return s.RunByHand(ctx, req)
}

// streamsFor returns the streaming server, if the container exists.
func (s *service) streamsFor(ctx context.Context, container string) (streaming.Server, error) {
	if _, err := s.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: container}); err != nil {
		return nil, err
	}
	return s.streams()
}

func (s *service) Exec(ctx context.Context, req *cri.ExecRequest) (*cri.ExecResponse, error) {
	streams, err := s.streamsFor(ctx, req.GetContainerId())
	if err != nil {
		return nil, err
	}
	return streams.GetExec(req)
}

func (s *service) Attach(ctx context.Context, req *cri.AttachRequest) (*cri.AttachResponse, error) {
	streams, err := s.streamsFor(ctx, req.GetContainerId())
	if err != nil {
		return nil, err
	}
	return streams.GetAttach(req)
}

func (s *service) PortForward(ctx context.Context, req *cri.PortForwardRequest) (*cri.PortForwardResponse, error) {
	if _, err := s.PodSandboxStatus(ctx, &cri.PodSandboxStatusRequest{PodSandboxId: req.GetPodSandboxId()}); err != nil {
		return nil, err
	}
	streams, err := s.streams()
	if err != nil {
		return nil, err
	}
	return streams.GetPortForward(req)
}
