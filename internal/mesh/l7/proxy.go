// Package l7 is the proxy behind gateways and waypoints, and behind the HTTP
// rules of a single workload.
//
// A request passes through these files in order:
//
//  1. listener.go and connection.go choose the connection's chain, end its TLS
//     and learn its protocol; tcp.go takes what is not HTTP.
//  2. serve1.go and serve2.go read the request into one form for both versions.
//  3. handle.go normalises it, judges it and finds its rule (table.go, match.go).
//  4. filter.go and cors.go change or answer it.
//  5. forward.go tries endpoints (cluster.go) through upstream1.go or upstream2.go.
//  6. The response goes back the same way, and report.go records it.
//
// An HTTP/1.1 exchange runs on the goroutine of the client's connection from
// end to end. A request keeps the configuration that it started with, and the
// next one on its connection gets the newest, so a change drops neither.
package l7

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"reflect"
	"sync"
	"time"

	"cluster.local/proa/internal/mesh/access"
	"cluster.local/proa/internal/mesh/metrics"
	"cluster.local/proa/internal/mesh/route"
	"cluster.local/proa/internal/mesh/trace"
)

// Options are what a proxy needs besides its configuration.
type Options struct {
	Log *slog.Logger
	// Metrics may be nil.
	Metrics *metrics.Registry
	// Dial reaches key sets, external authorizers and collectors. It may be nil.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// Connect, if set, reaches endpoints in place of a plain connection.
	Connect func(context.Context, netip.AddrPort) (net.Conn, error)
	// BodyTimeout is how long a request's body may stall, if not the usual time.
	BodyTimeout time.Duration
}

// Proxy serves a route.Config.
type Proxy struct {
	Options
	services *access.Services
	running  sync.WaitGroup
	client   bool // it is a Router's

	applying  sync.Mutex
	listeners map[socket]*listener
	clusters  map[string]*cluster
	exporters []exporter

	mu          sync.Mutex
	connections map[*connection]struct{}
}

type exporter struct {
	config  route.Tracing
	service string
	*trace.Exporter
}

// New returns a proxy that listens on nothing.
func New(options Options) *Proxy {
	return &Proxy{
		Options: options, services: access.NewServices(options.Dial),
		listeners: map[socket]*listener{}, connections: map[*connection]struct{}{},
	}
}

// Apply puts a configuration in force. A faulty part refuses its traffic and
// is named in the error; the rest takes effect all the same.
func (p *Proxy) Apply(config route.Config) error {
	p.applying.Lock()
	defer p.applying.Unlock()
	c := &compiler{proxy: p, clusters: map[string]*cluster{}}
	for name, spec := range config.Clusters {
		c.clusters[name] = c.cluster(name, spec, p.clusters[name])
	}
	tables := map[socket]*table{}
	for _, spec := range config.Listeners {
		tables[socket{spec.Address, spec.Port}] = c.table(spec, config.Telemetry)
	}
	if p.Metrics != nil {
		p.Metrics.Configure(config.Telemetry)
	}
	p.listen(tables, c)
	for name, old := range p.clusters {
		old.retire(c.clusters[name])
	}
	p.clusters, p.exporters = c.clusters, c.exporters
	p.review()
	return errors.Join(c.faults...)
}

func (p *Proxy) listen(tables map[socket]*table, c *compiler) {
	for at, l := range p.listeners {
		if tables[at] == nil {
			l.close()
			delete(p.listeners, at)
		}
	}
	for at, t := range tables {
		if l := p.listeners[at]; l != nil {
			l.table.Store(t)
			continue
		}
		l := &listener{proxy: p}
		l.table.Store(t)
		if c.check("listen", l.open(at)) {
			p.listeners[at] = l
		}
	}
}

// review lets each open connection see a new configuration.
func (p *Proxy) review() {
	for _, c := range p.open() {
		c.review()
	}
}

func (p *Proxy) open() []*connection {
	p.mu.Lock()
	defer p.mu.Unlock()
	all := make([]*connection, 0, len(p.connections))
	for c := range p.connections {
		all = append(all, c)
	}
	return all
}

// Shutdown stops listening and lets the requests in progress finish. When ctx
// ends it cuts those that are left.
func (p *Proxy) Shutdown(ctx context.Context) {
	exporters := p.exporters
	_ = p.Apply(route.Config{})
	stop := context.AfterFunc(ctx, func() {
		for _, c := range p.open() {
			c.cut()
		}
	})
	defer stop()
	p.running.Wait()
	for _, e := range exporters {
		e.Flush()
	}
}

// exporter keeps a collector's connection across changes of configuration.
func (c *compiler) exporter(config route.Tracing, service string) *trace.Exporter {
	config.Percent, config.Tags = 0, nil
	same := func(e exporter) bool { return e.service == service && reflect.DeepEqual(e.config, config) }
	for _, e := range c.exporters {
		if same(e) {
			return e.Exporter
		}
	}
	made := exporter{config, service, trace.NewExporter(config, service, c.proxy.Dial, c.proxy.Log)}
	for _, e := range c.proxy.exporters {
		if same(e) {
			made = e
		}
	}
	c.exporters = append(c.exporters, made)
	return made.Exporter
}

// Peer says who is at each end of a connection.
type Peer struct {
	Source, Destination netip.AddrPort
	// Identity is the client's SPIFFE ID, if it is in the mesh.
	Identity string
}
