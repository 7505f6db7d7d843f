package l7

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"cluster.local/proa/internal/mesh/access"
	"cluster.local/proa/internal/mesh/route"
)

const (
	connectTimeout = 10 * time.Second
	upstreamIdle   = time.Minute
	maxIdle        = 1024
)

// endpoint is one server, and the connections to it that are not in use.
type endpoint struct {
	route.Endpoint
	limits     route.Limits
	tls        func(serverName string) *tls.Config
	serverName string
	forbidden  []netip.Prefix
	via        func(context.Context, netip.AddrPort) (net.Conn, error) // Options.Connect
	// connect stands in for dialling Address.
	connect func(context.Context) (net.Conn, error)
	seed    uint64
	active  atomic.Int64
	health

	mu      sync.Mutex
	idle    []*upstream1 // the most recently used is last
	sweeper *time.Timer  // runs only while idle has any
	http2   *http.Transport
	retired bool
}

// nameFor returns the name under which a host's requests reach the endpoint.
// Connections under different names are not interchangeable.
func (e *endpoint) nameFor(host string) string {
	if e.tls == nil || e.serverName != "" {
		return e.serverName
	}
	return access.Hostname(cmp.Or(host, e.Address))
}

// dial also returns the socket under any TLS.
func (e *endpoint) dial(ctx context.Context, host string, protocol route.Protocol) (conn, socket net.Conn, err error) {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(e.limits.ConnectTimeout, connectTimeout))
	defer cancel()
	switch {
	case e.connect != nil:
		socket, err = e.connect(ctx)
	case e.via != nil:
		socket, err = e.dialVia(ctx)
	default:
		socket, err = (&net.Dialer{Control: e.permit}).DialContext(ctx, "tcp", e.Address)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("%w: %w", errConnect, err)
	}
	if e.tls == nil {
		return socket, socket, nil
	}
	config := e.tls(e.nameFor(host))
	if protocol == route.HTTP2 {
		config.NextProtos = []string{"h2"}
	}
	secured := tls.Client(socket, config)
	if err := secured.HandshakeContext(ctx); err != nil {
		socket.Close()
		return nil, nil, fmt.Errorf("%w: TLS handshake with %s: %w", errConnect, e.Address, err)
	}
	return secured, socket, nil
}

// dialVia resolves the endpoint's address itself, so as to refuse a forbidden one.
func (e *endpoint) dialVia(ctx context.Context) (net.Conn, error) {
	host, text, err := net.SplitHostPort(e.Address)
	port, portErr := strconv.ParseUint(text, 10, 16)
	if err := errors.Join(err, portErr); err != nil {
		return nil, err
	}
	addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip4", host)
	for _, address := range addresses {
		to := netip.AddrPortFrom(address.Unmap(), uint16(port))
		var conn net.Conn
		if err = e.permit("", to.String(), nil); err == nil {
			conn, err = e.via(ctx, to)
		}
		if err == nil {
			return conn, nil
		}
	}
	return nil, err
}

// permit sees the address that a name has led to, before it is dialled.
func (e *endpoint) permit(_, address string, _ syscall.RawConn) error {
	to, _ := netip.ParseAddrPort(address)
	if slices.ContainsFunc(e.forbidden, func(p netip.Prefix) bool { return p.Contains(to.Addr().Unmap().WithZone("")) }) {
		return errors.New("the address is forbidden to this destination")
	}
	return nil
}

func (e *endpoint) takeIdle(name string) *upstream1 {
	e.mu.Lock()
	defer e.mu.Unlock()
	for i, u := range slices.Backward(e.idle) {
		if u.name == name {
			e.idle = slices.Delete(e.idle, i, i+1)
			return u
		}
	}
	return nil
}

func (e *endpoint) keepIdle(u *upstream1) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.retired || len(e.idle) >= maxIdle {
		u.socket.Close()
		return
	}
	e.idle = append(e.idle, u)
	if e.sweeper == nil {
		e.sweeper = time.AfterFunc(e.idleTimeout(), e.sweep)
	}
}

func (e *endpoint) idleTimeout() time.Duration { return cmp.Or(e.limits.IdleTimeout, upstreamIdle) }

func (e *endpoint) sweep() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.idle = slices.DeleteFunc(e.idle, func(u *upstream1) bool {
		stale := e.retired || time.Since(u.used) >= e.idleTimeout()
		if stale {
			u.socket.Close()
		}
		return stale
	})
	if e.sweeper != nil {
		e.sweeper.Stop()
	}
	if e.sweeper = nil; len(e.idle) > 0 {
		e.sweeper = time.AfterFunc(e.idleTimeout()-time.Since(e.idle[0].used), e.sweep)
	}
}

func (e *endpoint) retire() {
	e.mu.Lock()
	e.retired = true
	transport := e.http2
	e.mu.Unlock()
	e.sweep()
	if transport != nil {
		transport.CloseIdleConnections()
	}
}
