package controlplane

import (
	"context"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"time"

	"cluster.local/proa/internal/doorman"
)

// maxAge, and up to as much again, bounds how long a revoked token is still sent changes.
const maxAge = 15 * time.Minute

func age() time.Duration { return maxAge + rand.N(maxAge) }

// Accept takes a connection from the proxy of a node, whose identity the caller
// has checked. The proxy is given certificates for that node's pods only.
func (s *Server) Accept(ctx context.Context, conn net.Conn, node string) {
	s.admit(ctx, arrival{conn, origin(node)})
}

// AcceptTLS takes the connections of a TLS listener, until it fails. Each call on them must bring a token.
func (s *Server) AcceptTLS(ctx context.Context, listener net.Listener) error {
	for {
		conn, err := doorman.Accept(listener.Accept)
		if err != nil {
			return err
		}
		s.admit(ctx, aging{conn, time.AfterFunc(age(), func() { conn.Close() })})
	}
}

func (s *Server) admit(ctx context.Context, conn net.Conn) {
	s.wake()
	select {
	case s.arrivals <- conn:
	case <-ctx.Done():
		conn.Close()
	}
}

// Serves tells whether a request is a call for ServeHTTP.
func Serves(r *http.Request) bool {
	return r.ProtoMajor == 2 && strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc")
}

// ServeHTTP takes a call that came over another server's TLS. It must bring a token: see also AsAdministrator.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.wake()
	ctx, cancel := context.WithTimeout(r.Context(), age())
	defer cancel()
	select {
	case <-s.loaded:
		s.grpc.ServeHTTP(w, r.WithContext(ctx))
	case <-ctx.Done():
	}
}

type aging struct {
	net.Conn
	timer *time.Timer
}

func (a aging) Close() error {
	a.timer.Stop()
	return a.Conn.Close()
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

// A queue is the arrivals as a listener.
type queue struct {
	arrivals <-chan net.Conn
	ctx      context.Context
	stop     context.CancelCauseFunc
}

func (q *queue) Accept() (net.Conn, error) {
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
