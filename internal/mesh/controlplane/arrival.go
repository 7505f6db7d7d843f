package controlplane

import (
	"context"
	"net"

	"google.golang.org/grpc/peer"
)

// Accept takes a connection from the proxy of a node, whose identity the caller
// has checked. The proxy is given certificates for that node's pods only.
func (s *Server) Accept(ctx context.Context, conn net.Conn, node string) {
	select {
	case s.arrivals <- arrival{conn, origin(node)}:
	case <-ctx.Done():
		conn.Close()
	}
}

// An arrival is a connection whose address is its node, which gRPC passes on to each call.
type arrival struct {
	net.Conn
	from origin
}

func (a arrival) RemoteAddr() net.Addr { return a.from }

type origin string

func (origin) Network() string  { return "node" }
func (o origin) String() string { return string(o) }

// callingNode returns the node from which a call came.
func callingNode(ctx context.Context) (node string, ok bool) {
	caller, ok := peer.FromContext(ctx)
	if !ok {
		return "", false
	}
	from, ok := caller.Addr.(origin)
	return string(from), ok
}

// A queue is the arrivals as a listener.
type queue struct {
	first    net.Conn // if set, accepted already and to be yielded again
	arrivals <-chan arrival
	ctx      context.Context
	stop     context.CancelCauseFunc
}

func (q *queue) Accept() (net.Conn, error) {
	if first := q.first; first != nil {
		q.first = nil
		return first, nil
	}
	select {
	case next := <-q.arrivals:
		return next, nil
	case <-q.ctx.Done():
		return nil, context.Cause(q.ctx)
	}
}

func (q *queue) Close() error {
	q.stop(net.ErrClosed)
	return nil
}

func (*queue) Addr() net.Addr { return origin("") }
