package l7

import (
	"context"
	"net"

	"cluster.local/proa/internal/mesh/access"
	"cluster.local/proa/internal/mesh/route"
)

// Guard enforces one workload's policy on the connections that a node proxy
// hands it. It routes nothing, and adds no header but the client's identity.
type Guard struct {
	proxy    *Proxy
	listener *listener
}

// NewGuard returns a guard. It starts nothing, and needs no closing.
func NewGuard(policy route.Policy, options Options) *Guard {
	p := New(options)
	g := &Guard{proxy: p, listener: &listener{proxy: p}}
	g.Update(policy)
	return g
}

// Update applies a policy to the next request of every connection, and cuts the
// TCP connections and upgraded ones that it refuses.
func (g *Guard) Update(policy route.Policy) {
	toApplication := backends{total: 1, list: []backend{{weight: 1}}}
	only := &chain{
		Chain:    route.Chain{Protocol: route.Auto},
		policy:   access.Compile(policy, g.proxy.services),
		anyHost:  []rule{{matches: func(*request) bool { return true }, backends: toApplication}},
		backends: toApplication,
		reporter: reporter{Telemetry: route.Telemetry{Reporter: "destination"}},
	}
	g.listener.table.Store(&table{behindMesh: true, guard: true, anywhere: []*chain{only}})
	g.proxy.review()
}

// Serve carries a connection to the application that dial reaches, until it or
// ctx ends, and closes it. The error says why a connection that is not HTTP
// was refused or failed.
func (g *Guard) Serve(ctx context.Context, conn net.Conn, peer Peer, dial func(context.Context) (net.Conn, error)) error {
	c := g.listener.adopt(ctx, conn)
	c.Peer = peer
	// The application sees the client's address, so its connections serve no other client.
	c.application = &cluster{Cluster: route.Cluster{Protocol: route.Auto}}
	c.application.endpoints = []*endpoint{{Endpoint: route.Endpoint{Address: peer.Destination.String()}, connect: dial}}
	defer c.application.retire(nil)
	return c.serve()
}
