package l7

import (
	"context"
	"net"
	"reflect"

	"cluster.local/proa/internal/mesh/access"
	"cluster.local/proa/internal/mesh/metrics"
	"cluster.local/proa/internal/mesh/route"
)

// Guard enforces one workload's policy on the connections that a node proxy
// hands it. It routes nothing, and adds no header but the client's identity.
type Guard struct {
	proxy    *Proxy
	listener *listener
	omit     *metrics.Omissions
}

// NewGuard returns a guard. It starts nothing, and needs no closing.
func NewGuard(policy route.Policy, telemetry route.Telemetry, options Options) *Guard {
	p := New(options)
	g := &Guard{proxy: p, listener: &listener{proxy: p}}
	g.Update(policy, telemetry)
	return g
}

// Update applies a policy to the next request of every connection, and cuts the
// TCP connections and upgraded ones that it refuses. Calls must not overlap.
func (g *Guard) Update(policy route.Policy, telemetry route.Telemetry) {
	omit := &metrics.Omissions{Metrics: telemetry.DisabledMetrics, Labels: telemetry.DroppedLabels}
	if !reflect.DeepEqual(omit, g.omit) { // another starts new series
		g.omit = omit
	}
	c := &compiler{proxy: g.proxy}
	toApplication := backends{total: 1, list: []backend{{weight: 1}}}
	only := &chain{
		Chain:    route.Chain{Protocol: route.Auto},
		policy:   access.Compile(policy, g.proxy.services),
		anyHost:  []rule{{matches: func(*request) bool { return true }, backends: toApplication}},
		backends: toApplication,
		reporter: c.reporter(telemetry),
	}
	only.reporter.omit, g.proxy.exporters = g.omit, c.exporters
	g.listener.table.Store(&table{behindMesh: true, guard: true, anywhere: []*chain{only}})
	g.proxy.review()
}

// Serve carries a connection to the application that dial reaches, until it or
// ctx ends, and closes it. The error says why a connection that is not HTTP
// was refused or failed. Its requests are counted under the labels of its ends.
func (g *Guard) Serve(ctx context.Context, conn net.Conn, peer Peer, ends metrics.Labels, dial func(context.Context) (net.Conn, error)) error {
	c := g.listener.adopt(ctx, conn)
	c.Peer, c.ends = peer, &ends
	// The application sees the client's address, so its connections serve no other client.
	c.application = &cluster{Cluster: route.Cluster{Protocol: route.Auto}}
	c.application.endpoints = []*endpoint{{Endpoint: route.Endpoint{Address: peer.Destination.String()}, connect: dial}}
	defer c.application.retire(nil)
	return c.serve()
}
