package runtime

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"cluster.local/proa/internal/netns"
)

// TerminalSize is in characters.
type TerminalSize struct{ Width, Height uint16 }

// Streams are a client's ends of a process's streams; nil means absent.
// A read of Stdin may still be pending when the call that took them returns,
// and so may a write, if the call was cancelled.
type Streams struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer // a terminal has only Stdout
	TTY            bool
	Resize         <-chan TerminalSize
}

func (s Streams) forwardResizes(ctx context.Context, resize func(TerminalSize)) {
	for {
		select {
		case size, ok := <-s.Resize:
			if !ok {
				return
			}
			resize(size)
		case <-ctx.Done():
			return
		}
	}
}

// AttachStream connects to a container's own streams, until it exits or ctx ends.
// The end of Stdin is passed on only to a container with StdinOnce.
func (r *Runtime) AttachStream(ctx context.Context, containerID string, s Streams) error {
	ctx, end, err := r.begin(ctx)
	if err != nil {
		return err
	}
	defer end()
	c, _, err := r.running(ctx, containerID)
	if err != nil {
		return err
	}
	attachment, err := r.keeper.Attach(ctx, c.Task)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { attachment.Close() })
	// If sending fails, so does receiving, which reports it.
	if s.Stdin != nil {
		go func() { _ = attachment.SendInput(s.Stdin) }()
	}
	go s.forwardResizes(ctx, func(size TerminalSize) { _ = attachment.Resize(size.Width, size.Height) })
	return withoutBlocking(ctx, func() error { return attachment.ReceiveOutput(s.Stdout, s.Stderr) })
}

// withoutBlocking runs f, which writes to a client, but does not wait past ctx for a client that has stalled.
func withoutBlocking(ctx context.Context, f func() error) error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	select {
	case err := <-done:
		if ctx.Err() == nil {
			return err
		}
	case <-ctx.Done():
	}
	return ctx.Err()
}

// DialPod connects to a TCP port on a pod's loopback, by IPv4 or else IPv6.
func (r *Runtime) DialPod(ctx context.Context, sandboxID string, port int32) (conn net.Conn, err error) {
	s, err := r.sandbox(ctx, sandboxID)
	if err != nil {
		return nil, err
	}
	if err := r.requireReady(s); err != nil {
		return nil, err
	}
	if port < 1 || port > 65535 {
		return nil, status.Errorf(codes.InvalidArgument, "port %d is out of range", port)
	}
	// Given one literal address, a Dialer makes its socket on the calling goroutine.
	dial := func() (first error) {
		for _, addr := range []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()} {
			var err error
			if conn, err = new(net.Dialer).DialContext(ctx, "tcp", netip.AddrPortFrom(addr, uint16(port)).String()); err == nil {
				return nil
			} else if first == nil {
				first = fmt.Errorf("connect to the pod's port %d: %w", port, err)
			}
		}
		return first
	}
	if s.hostNetwork() {
		err = dial()
	} else {
		err = netns.Do(s.path("net"), dial)
	}
	return conn, err
}
