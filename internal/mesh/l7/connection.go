package l7

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/mesh/access"
	"cluster.local/proa/internal/mesh/metrics"
	"cluster.local/proa/internal/mesh/pump"
	"cluster.local/proa/internal/mesh/route"
)

const (
	// headTimeout bounds a handshake, and the arrival of a request's head.
	headTimeout = 30 * time.Second
	// idleTimeout ends a client's connection between requests.
	idleTimeout = time.Hour
	// tlsRecord holds a whole ClientHello, which is read before it is consumed.
	tlsRecord = 5 + 16<<10
)

var errNoChain = errors.New("no listener serves this destination and server name")

// connection is one client's.
type connection struct {
	Peer
	listener *listener
	ctx      context.Context
	cut      context.CancelFunc
	raw      net.Conn
	// conn and in are inside any TLS.
	conn       net.Conn
	in         *bufio.Reader
	serverName string
	tls        *tls.ConnectionState
	// sourceIP and certificate are the text of the headers that name the client.
	sourceIP, certificate string
	// application is set where the only destination is a guard's workload.
	application *cluster
	// ends are set with it, and name both in telemetry.
	ends *metrics.Labels

	chosen atomic.Pointer[choice]

	mu sync.Mutex
	// onDrain ends the connection gently, and permitted rejudges a relay.
	onDrain   func()
	permitted func() bool
}

// choice is the connection's chain in one table.
type choice struct {
	table *table
	chain *chain
}

func (l *listener) adopt(ctx context.Context, conn net.Conn) *connection {
	c := &connection{listener: l, raw: conn, conn: conn, in: bufio.NewReader(pump.Quicken(conn))}
	c.ctx, c.cut = context.WithCancel(ctx)
	context.AfterFunc(c.ctx, func() { conn.Close() })
	l.proxy.mu.Lock()
	defer l.proxy.mu.Unlock()
	l.proxy.connections[c] = struct{}{}
	return c
}

func (c *connection) serve() error {
	defer c.finish()
	_ = c.raw.SetDeadline(time.Now().Add(headTimeout))
	ch, err := c.open()
	if err != nil {
		return err
	}
	_ = c.raw.SetDeadline(time.Time{})
	c.sourceIP, c.certificate = c.Source.Addr().String(), c.describeCertificate()
	switch {
	case ch.Protocol == route.TCP:
		return c.relayTCP(nil)
	case ch.Protocol == route.Auto && (c.tls == nil || c.tls.NegotiatedProtocol == ""):
		return c.detect()
	}
	c.serveHTTP()
	return nil
}

// finish also keeps a fault in one connection from ending all the others.
func (c *connection) finish() {
	p := c.listener.proxy
	if fault := recover(); fault != nil {
		p.Log.Error("connection panicked", "src.addr", c.Source, "err", fault, "stack", string(debug.Stack()))
	}
	c.conn.Close()
	c.cut()
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.connections, c)
}

// open reads what precedes the client's own bytes, and chooses the chain.
func (c *connection) open() (_ *chain, err error) {
	t := c.listener.table.Load()
	if t.proxyProtocol {
		if c.Peer, err = readProxyHeader(c.in); err != nil {
			return nil, err
		}
	}
	if t.wantsServerName(c.Destination) {
		c.in = bufio.NewReaderSize(c.buffered(), tlsRecord)
		c.serverName = peekServerName(c.in)
	}
	ch := t.choose(c.Destination, c.serverName)
	if ch == nil || !t.understands(c.Identity) {
		return nil, errNoChain
	}
	c.chosen.Store(&choice{t, ch})
	if ch.TLS == nil {
		return ch, nil
	}
	secured := tls.Server(c.buffered(), ch.tls)
	if err := secured.HandshakeContext(c.ctx); err != nil {
		return nil, fmt.Errorf("TLS handshake: %w", err)
	}
	c.conn, c.in, c.tls = secured, bufio.NewReader(secured), new(secured.ConnectionState())
	return ch, nil
}

// current returns the connection's chain in the newest table. The chain is nil
// if that table would not have accepted the connection.
func (c *connection) current() *choice {
	t := c.listener.table.Load()
	if known := c.chosen.Load(); known.table == t {
		return known
	}
	ch := t.choose(c.Destination, c.serverName)
	if ch != nil && (!t.understands(c.Identity) || (ch.TLS == nil) != (c.tls == nil) || c.tls != nil && ch.verifyClient(*c.tls) != nil) {
		ch = nil
	}
	now := &choice{t, ch}
	c.chosen.Store(now)
	return now
}

// watch sets what review does, and reviews at once lest a change was missed.
func (c *connection) watch(onDrain func(), permitted func() bool) {
	c.mu.Lock()
	c.onDrain, c.permitted = onDrain, permitted
	c.mu.Unlock()
	c.review()
}

func (c *connection) review() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.onDrain != nil && c.listener.closed.Load() {
		c.onDrain()
	}
	if c.permitted != nil && !c.permitted() {
		c.cut()
		c.raw.Close() // now, since cut does it on another goroutine, and bytes could pass meanwhile
	}
}

// subject is the connection as a policy sees it.
func (c *connection) subject() access.Request {
	return access.Request{Source: c.Source, Destination: c.Destination, Identity: c.Identity, ServerName: c.serverName}
}

// gone reports, without reading, whether the client has closed its end.
func (c *connection) gone() bool { return c.ctx.Err() != nil || ready(c.raw, unix.POLLRDHUP) }

// ready reports whether a socket has one of the events, or has failed.
func ready(conn net.Conn, events int16) bool {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return false
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return true
	}
	var n int
	err = raw.Control(func(fd uintptr) { n, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: events}}, 0) })
	return err != nil || n > 0
}

// buffered returns the connection, with what has been read ahead put back.
func (c *connection) buffered() *replayed { return withBuffered(c.conn, c.in) }

type replayed struct {
	net.Conn
	ahead []byte
}

func withBuffered(conn net.Conn, in *bufio.Reader) *replayed {
	ahead := make([]byte, in.Buffered())
	_, _ = in.Read(ahead)
	return &replayed{conn, ahead}
}

func (r *replayed) Read(p []byte) (int, error) {
	if len(r.ahead) == 0 {
		return r.Conn.Read(p)
	}
	n := copy(p, r.ahead)
	r.ahead = r.ahead[n:]
	return n, nil
}

func addressOf(address net.Addr) netip.AddrPort {
	parsed, _ := netip.ParseAddrPort(address.String())
	return netip.AddrPortFrom(parsed.Addr().Unmap(), parsed.Port())
}
