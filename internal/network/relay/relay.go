// Package relay is a local cluster's one door to the outside.
//
// It runs in the host's network namespace and also holds the cluster's switch,
// a namespace whose bridge joins the nodes. Whatever the nodes send to their
// gateway ends at a socket of the relay, which makes the connection anew as an
// ordinary program of the host. So the host needs no forwarding and no firewall
// rule, and its VPNs and changes of address just work.
//
// Nothing from the switch reaches the host's loopback, except DNS questions to
// the host's own name servers. Image pulls may, and come by a Unix socket that
// pods do not have.
package relay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"cluster.local/proa/internal/netns"
)

const dialTimeout = 30 * time.Second

// Config says what a Relay connects.
type Config struct {
	Switch     *os.File       // its network namespace
	Subnets    []netip.Prefix // the addresses on the switch, of each IP family
	API        net.Listener   // on the host's loopback
	Servers    string         // the path of the ServersFile, which says where API's connections go
	Pulls      net.Listener   // see Dialer
	ResolvConf string         // the host's
	Publish    bool           // see WantedFile
}

// A Relay carries connections between a cluster and its host.
type Relay struct {
	cfg Config
	log *slog.Logger
	tcp []net.Listener
	udp []*net.UDPConn

	lastServer atomic.Pointer[string]
}

// Listen turns the switch's outbound traffic to a new relay's sockets.
func Listen(cfg Config, log *slog.Logger) (*Relay, error) {
	r := &Relay{cfg: cfg, log: log}
	for _, subnet := range cfg.Subnets {
		if err := netns.DoFile(cfg.Switch, func() error { return r.intercept(subnet) }); err != nil {
			return nil, err
		}
	}
	return r, nil
}

// Run relays until ctx is cancelled.
func (r *Relay) Run(ctx context.Context) error {
	var doors sync.WaitGroup
	doors.Go(func() {
		r.serve(r.cfg.API, func(conn net.Conn) (net.Conn, error) { return r.dialServer(ctx, conn) })
	})
	doors.Go(func() {
		r.serve(r.cfg.Pulls, func(conn net.Conn) (net.Conn, error) { return dialRequested(ctx, conn) })
	})
	for i := range r.tcp {
		doors.Go(func() {
			r.serve(r.tcp[i], func(conn net.Conn) (net.Conn, error) {
				return r.dialOutside(ctx, "tcp", conn.LocalAddr().(*net.TCPAddr).AddrPort())
			})
		})
		doors.Go(func() { r.serveDatagrams(ctx, r.udp[i]) })
	}
	if r.cfg.Publish {
		doors.Go(func() {
			if err := r.publish(ctx); err != nil {
				r.log.Error("load balancers are no longer published", "error", err)
			}
		})
	}
	<-ctx.Done()
	err := errors.Join(r.cfg.API.Close(), r.cfg.Pulls.Close())
	for i := range r.tcp {
		err = errors.Join(err, r.tcp[i].Close(), r.udp[i].Close())
	}
	doors.Wait()
	return err
}

// serve joins each accepted connection to the one that dial makes for it.
func (r *Relay) serve(listener net.Listener, dial func(accepted net.Conn) (net.Conn, error)) {
	for {
		near, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			r.log.Warn("connection not accepted", "error", err)
			time.Sleep(100 * time.Millisecond) // out of descriptors: let some close
			continue
		}
		go func() {
			switch far, err := dial(near); {
			case err == nil:
				join(near, far)
			case errors.Is(err, errHandedOver):
				near.Close()
			default:
				reset(near)
			}
		}()
	}
}

func (r *Relay) dialOutside(ctx context.Context, network string, wanted netip.AddrPort) (net.Conn, error) {
	target, ok := route(wanted, func() []netip.Addr { return nameServers(r.cfg.ResolvConf) })
	if !ok {
		return nil, fmt.Errorf("%s is not reachable from a cluster", wanted)
	}
	return (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, network, target.String())
}

// join copies both ways, passing on a half-close as one and a reset as one.
func join(a, b net.Conn) {
	defer a.Close()
	defer b.Close()
	pour := func(to, from net.Conn) {
		if _, err := io.Copy(to, from); err != nil {
			reset(a)
			reset(b)
		} else if half, ok := to.(interface{ CloseWrite() error }); ok {
			_ = half.CloseWrite() // fails only if the peer has gone already
		}
	}
	var other sync.WaitGroup
	other.Go(func() { pour(a, b) })
	pour(b, a)
	other.Wait()
}

func reset(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0) // without it, the close below is merely polite
	}
	conn.Close()
}
