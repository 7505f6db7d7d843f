package l7

import (
	"context"
	"maps"
	"net"
	"net/netip"

	"cluster.local/proa/internal/mesh/route"
)

// Router applies routes to the connections that a sidecar's own application makes.
type Router struct {
	proxy    *Proxy
	listener *listener
}

// NewRouter returns a router that takes nothing. It starts nothing, and needs no closing.
func NewRouter(options Options) *Router {
	p := New(options)
	r := &Router{proxy: p, listener: &listener{proxy: p}}
	p.client, p.listeners[socket{}] = true, r.listener
	r.listener.table.Store(&table{})
	return r
}

// Apply puts the chains and clusters of all the configurations in force, as Proxy.Apply does.
func (r *Router) Apply(configs []route.Config, telemetry route.Telemetry) error {
	// A connection outlasts its Service's last route, and then goes where it was going.
	const original = "original"
	onward := []route.Backend{{Cluster: original, Weight: 1}}
	chains := []route.Chain{{Protocol: route.Auto, Backends: onward, Hosts: []route.VirtualHost{{Rules: []route.Rule{{Backends: onward}}}}}}
	clusters := map[string]route.Cluster{original: {OriginalDestination: true, Protocol: route.Auto}}
	for _, config := range configs {
		maps.Copy(clusters, config.Clusters)
		for _, listener := range config.Listeners {
			chains = append(chains, listener.Chains...)
		}
	}
	return r.proxy.Apply(route.Config{Listeners: []route.Listener{{Chains: chains}}, Clusters: clusters, Telemetry: telemetry})
}

// Takes reports whether there are routes for a destination.
func (r *Router) Takes(destination netip.AddrPort) bool {
	return r.listener.table.Load().byDestination[destination] != nil
}

// Serve carries a connection until it or ctx ends, and closes it.
func (r *Router) Serve(ctx context.Context, conn net.Conn, peer Peer) error {
	c := r.listener.adopt(ctx, conn)
	c.Peer = peer
	return c.serve()
}
