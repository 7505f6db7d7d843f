package l4

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"cluster.local/proa/internal/mesh/hbone"
	"cluster.local/proa/internal/mesh/l7"
	"cluster.local/proa/internal/mesh/route"
	"cluster.local/proa/internal/mesh/wire"
	"cluster.local/proa/internal/mesh/wire/xdspb"
	"cluster.local/proa/internal/mesh/xds"
	"cluster.local/proa/internal/mesh/zds"
)

// SidecarConfig describes a proxy that runs in the one pod that it serves.
type SidecarConfig struct {
	Pod zds.Workload
	DNS netip.Addr // the pod's server
	// A Gateway captures nothing. It serves its own listeners, and reaches their backends under the pod's identity.
	Gateway bool
	// Drain is how long connections have to finish once Run's context ends.
	Drain time.Duration
}

// A Sidecar is the node proxy without its privileges, and with the routes of a client.
type Sidecar struct {
	SidecarConfig
	proxy   *proxy
	ns      *namespace
	pod     *pod          // set once ready
	ready   chan struct{} // closed once the pod is served
	gateway *l7.Proxy
	routed  chan struct{} // closed once the first routes are in force
	outlook

	routedOnce sync.Once
}

// NewSidecar returns one that has started nothing. The access log goes to log.
func NewSidecar(cfg SidecarConfig, control grpc.ClientConnInterface, log *slog.Logger) (*Sidecar, error) {
	address, err := ownAddress()
	if err != nil {
		return nil, err
	}
	s := &Sidecar{SidecarConfig: cfg, proxy: newProxy(Config{DNS: cfg.DNS}, control, log), ns: &namespace{address: address}, ready: make(chan struct{}), routed: make(chan struct{})}
	options := l7.Options{Log: log, Metrics: &s.proxy.metrics, Connect: s.connect, Dial: s.dial}
	s.proxy.sidecar, s.router, s.configs = s, l7.NewRouter(options), map[string]route.Config{}
	s.scope.Store(&route.Scope{})
	s.names.Store(newDirectory())
	kind, routes := "sidecar", xds.Key{Type: wire.RoutesType}
	if cfg.Gateway {
		kind, routes.Name, s.gateway = "gateway", wire.GatewayRoutes, l7.New(options)
	}
	s.proxy.control = xds.NewClient(control, kind, append(meshKeys(), routes), s.configure, log)
	return s, nil
}

// Address returns the pod's.
func (s *Sidecar) Address() netip.Addr { return s.ns.address }

// Metrics returns the handler for Prometheus.
func (s *Sidecar) Metrics() http.Handler { return &s.proxy.metrics }

// Ready returns a channel that closes once the pod's certificate, policies and routes are in force.
func (s *Sidecar) Ready() <-chan struct{} { return s.ready }

// Run serves until ctx ends, and then for as long as connections may drain.
func (s *Sidecar) Run(ctx context.Context) error {
	following, stop := context.WithCancel(context.WithoutCancel(ctx)) // Policy still counts while draining.
	var group errgroup.Group
	group.Go(func() error { return s.proxy.control.Run(following) })
	err := s.serve(ctx)
	if stop(); ctx.Err() != nil {
		err = nil
	}
	return errors.Join(err, group.Wait())
}

func (s *Sidecar) serve(ctx context.Context) error {
	p := s.proxy
	select {
	case <-s.routed:
	case <-ctx.Done():
		return nil
	}
	if err := p.add(ctx, s.Pod, s.ns); err != nil {
		return err
	}
	s.pod = p.pod(s.Pod.UID)
	defer p.remove(s.pod)
	close(p.complete)
	close(s.ready)
	<-ctx.Done()
	p.beginRetiring()
	if s.Gateway {
		draining, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.Drain)
		defer cancel()
		s.gateway.Shutdown(draining)
	} else {
		s.pod.drain(s.Drain)
	}
	return nil
}

func (s *Sidecar) configure(change xds.Change) {
	take := s.takeRoutes
	if s.Gateway {
		take = s.takeListeners
	}
	if s.proxy.configure(change); take(change) {
		s.routedOnce.Do(func() { close(s.routed) })
	}
}

// takeListeners reports whether a change has configured the gateway.
func (s *Sidecar) takeListeners(change xds.Change) bool {
	routes, ok := change[xds.Key{Type: wire.RoutesType, Name: wire.GatewayRoutes}].(*xdspb.Routes)
	if !ok || s.proxy.retiring.Err() != nil {
		return false
	}
	var config route.Config
	if err := json.Unmarshal(routes.Json, &config); err != nil {
		s.proxy.log.Error("configuration not understood", "err", err)
		return false
	}
	if err := s.gateway.Apply(config); err != nil {
		s.proxy.log.Error("configuration applied in part", "version", config.Version, "err", err)
	}
	return true
}

// served waits for the pod, since a gateway's listeners open before it has its certificate.
func (s *Sidecar) served(ctx context.Context) (*pod, error) {
	select {
	case <-s.ready:
		return s.pod, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (s *Sidecar) dial(ctx context.Context, network, address string) (net.Conn, error) {
	p, err := s.served(ctx)
	if err != nil {
		return nil, err
	}
	return p.dialOut(ctx, network, address)
}

// connect goes where a connection of the application would. The capture rules let the sidecar's own pass.
func (s *Sidecar) connect(ctx context.Context, target netip.AddrPort) (net.Conn, error) {
	p, err := s.served(ctx)
	f := &flow{ctx: ctx, destination: party{address: target}}
	if err == nil && !target.Addr().IsLoopback() {
		if target, err = p.redirect(f, target); err == nil {
			_, err = p.route(f, target)
		}
	}
	if err != nil {
		return nil, err
	}
	if !f.identified {
		return new(net.Dialer).DialContext(ctx, "tcp", f.destination.address.String())
	}
	stream, err := p.openTunnel(f)
	if err != nil {
		return nil, err
	}
	return asSocket(p.ctx, stream)
}

// asSocket gives a stream the deadlines that it lacks.
func asSocket(ctx context.Context, stream *hbone.Stream) (net.Conn, error) {
	near, far, err := socketPair()
	if err != nil {
		stream.Close()
		return nil, err
	}
	go func() {
		defer near.Close()
		defer stream.Close()
		_, _, _ = stream.Relay(ctx, near) // The other end finds its socket closed.
	}()
	return far, nil
}
