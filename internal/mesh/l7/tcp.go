package l7

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"cluster.local/proa/internal/mesh/access"
	"cluster.local/proa/internal/mesh/route"
)

// clientFirst is how long a silent client is awaited before its server is dialled.
const clientFirst = 50 * time.Millisecond

var (
	// ErrDenied is a policy's refusal of a connection that is not HTTP.
	ErrDenied    = errors.New("denied by policy")
	errNoBackend = errors.New("the route has no valid backend")
)

// tunnel is an upstream connection whose bytes are not looked at.
type tunnel struct {
	conn     net.Conn
	in       *bufio.Reader
	cluster  *cluster
	endpoint *endpoint
	release  func()
}

// detect serves a connection as HTTP if it opens like HTTP. Who speaks first
// decides, and not a timeout, so a client cannot wait its way past HTTP rules.
func (c *connection) detect() error {
	_ = c.conn.SetReadDeadline(time.Now().Add(clientFirst))
	_, err := c.in.Peek(1)
	_ = c.conn.SetReadDeadline(time.Now().Add(idleTimeout))
	var early *tunnel
	if errors.Is(err, os.ErrDeadlineExceeded) {
		if early, _ = c.dialTCP(); early != nil && c.serverSpeaksFirst(early) {
			return c.relayTCP(early)
		}
	}
	if !peekUntil(c.in, opensLikeHTTP) {
		return c.relayTCP(early)
	}
	if early != nil {
		early.release()
	}
	c.serveHTTP()
	return nil
}

func (c *connection) serverSpeaksFirst(t *tunnel) bool {
	done := make(chan struct{})
	go func() {
		defer close(done)
		_, _ = t.in.Peek(1)
		_ = c.conn.SetReadDeadline(time.Now())
	}()
	_, err := c.in.Peek(1)
	_ = t.conn.SetReadDeadline(time.Now())
	<-done
	_ = t.conn.SetReadDeadline(time.Time{})
	_ = c.conn.SetReadDeadline(time.Now().Add(idleTimeout))
	return err != nil
}

func (c *connection) judgeTCP() (*chain, error) {
	ch := c.current().chain
	if ch == nil {
		return nil, errNoChain
	}
	subject := c.subject()
	if verdict := ch.policy.Judge(c.ctx, &subject); verdict.Status != 0 {
		return nil, fmt.Errorf("%w: %s", ErrDenied, verdict.Policy)
	}
	return ch, nil
}

func (c *connection) dialTCP() (*tunnel, error) {
	ch, err := c.judgeTCP()
	if err != nil {
		return nil, err
	}
	cl := c.clusterOf(ch.backends.pick())
	if cl == nil {
		return nil, errNoBackend
	}
	if !cl.admitConnection() {
		return nil, errOverflow
	}
	err = errNoEndpoint
	var e *endpoint
	for range connectTries {
		if e = cl.specify(cl.pick(c, cl.sourceKey(c), e), c, c.serverName); e == nil {
			break
		}
		var conn net.Conn
		conn, _, err = e.dial(c.ctx, c.serverName, route.TCP)
		if cl.observe(e, 0, err); err == nil {
			e.active.Add(1)
			return &tunnel{conn, bufio.NewReaderSize(conn, 512), cl, e, func() {
				conn.Close()
				e.active.Add(-1)
				cl.releaseConnection()
			}}, nil
		}
	}
	cl.releaseConnection()
	return nil, err
}

// clusterOf returns nil for a backend that is missing or invalid.
func (c *connection) clusterOf(b *backend) *cluster {
	switch {
	case b == nil:
		return nil
	case c.application != nil:
		return c.application
	}
	return b.cluster
}

func (c *connection) relayTCP(t *tunnel) (err error) {
	start := time.Now()
	if t == nil {
		if t, err = c.dialTCP(); err != nil {
			c.reportTCP(nil, start, err)(0, 0)
			return err
		}
	}
	defer t.release()
	closed := c.reportTCP(t, start, nil)
	c.watch(nil, func() bool { _, err := c.judgeTCP(); return err == nil })
	closed(c.relay(t.conn, t.in))
	return nil
}

// stillAdmits returns a test of whether the newest policy admits an upgraded
// request. Its token and its authorizer's answer stand.
func (c *connection) stillAdmits(judged access.Request) func() bool {
	return func() bool {
		ch := c.current().chain
		return ch != nil && ch.policy.Admits(&judged)
	}
}

// relay copies both ways until both have ended, and passes a half-close on.
func (c *connection) relay(server net.Conn, fromServer *bufio.Reader) (sent, received int64) {
	_ = c.conn.SetDeadline(time.Time{})
	_ = server.SetDeadline(time.Time{})
	carry := func(to net.Conn, from *replayed) int64 {
		n, err := to.Write(from.ahead)
		var more int64
		if err == nil {
			more, err = io.Copy(to, from.Conn) // a splice, between two plain sockets
		}
		if err != nil || closeWrite(to) != nil {
			c.cut()
			server.Close()
		}
		return int64(n) + more
	}
	defer context.AfterFunc(c.ctx, func() { server.Close() })()
	toServer := make(chan int64)
	go func() { toServer <- carry(server, c.buffered()) }()
	sent = carry(c.conn, withBuffered(server, fromServer))
	return sent, <-toServer
}

func closeWrite(conn net.Conn) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
