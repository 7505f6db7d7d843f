package l4

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"

	"cluster.local/proa/internal/mesh/capture"
	"cluster.local/proa/internal/mesh/hbone"
	"cluster.local/proa/internal/mesh/spiffe"
	"cluster.local/proa/internal/mesh/wire/workloadpb"
)

const outbound = "outbound"

var errOwnPort = errors.New("the port is the proxy's own")

// outbound carries a connection that the pod's application made.
func (p *pod) outbound(app *net.TCPConn) {
	if p.proxy.sidecar.serveRouted(p, app) {
		return
	}
	f := &flow{direction: outbound, source: party{address: remoteAddress(app)}}
	p.carry(f, func() error {
		target, err := originalDestination(app)
		if f.destination.address = target; err == nil {
			err = p.proxy.sidecar.permits(p, target)
		}
		if err == nil {
			target, err = p.redirect(f, target)
		}
		if err != nil {
			return resetOn(err, app)
		}
		neighbour, err := p.route(f, target)
		if err != nil {
			return resetOn(err, app)
		}
		if !f.identified {
			return p.viaPlaintext(f, app) // which the kernel judges
		}
		network, err := p.proxy.networkRules()
		if err == nil && !network.MayLeave(f.source.address.Addr(), f.destination.address) {
			err = errNetworkPolicy
		}
		switch {
		case err != nil:
			return resetOn(err, app)
		case neighbour != nil && network != nil: // another pod network must see the packets
			return p.viaNeighbour(f, app, neighbour)
		}
		return p.viaTunnel(f, app)
	})
}

// route decides where a flow goes, and whether under the pod's identity. It
// returns the destination if that is in the mesh on this node.
func (p *pod) route(f *flow, target netip.AddrPort) (neighbour *pod, err error) {
	p.proxy.mu.RLock()
	defer p.proxy.mu.RUnlock()
	to, err := p.proxy.directory.resolve(p.described, target, f.service)
	f.source.workload, f.destination = p.described, party{address: to.address, workload: to.workload}
	f.service, f.onward = cmp.Or(f.service, to.service), to.onward
	// Of this node's pods the proxy knows better, and sooner, than the control plane.
	switch local := p.proxy.local[to.address.Addr()]; {
	case target.Addr().IsLoopback():
		return nil, errOwnPort
	case local != nil && local.described.Role != workloadpb.Role_GATEWAY:
		neighbour, f.destination.workload = local, local.described
	case to.onward.IsValid(), to.workload.GetTunnelProtocol() == workloadpb.TunnelProtocol_HBONE && (to.workload.Node != p.proxy.node || to.workload.NativeTunnel):
	default:
		return nil, err
	}
	f.identified, f.source.identity, f.destination.identity = true, p.identity(), identityOf(f.destination.workload)
	if neighbour != nil {
		f.destination.identity = neighbour.identity()
	}
	return neighbour, err
}

// identity needs the proxy's lock or the pod's.
func (p *pod) identity() spiffe.ID { return p.credential.ID.In(p.described.TrustDomain) }

func identityOf(w *workloadpb.Workload) spiffe.ID {
	return spiffe.ID{TrustDomain: w.GetTrustDomain(), Namespace: w.GetNamespace(), ServiceAccount: w.GetServiceAccount()}
}

// viaNeighbour has the other pod judge the connection as if it had come by a
// tunnel. Its bytes never leave the kernel, so there is nothing to encrypt.
func (p *pod) viaNeighbour(f *flow, app *net.TCPConn, neighbour *pod) (err error) {
	in := &flow{direction: inbound, source: f.source, service: f.service, identified: true, spliced: true}
	in.destination = party{address: cmp.Or(f.onward, f.destination.address)}
	f.spliced, in.opened = true, func() { p.proxy.count(f, nil) }
	neighbour.carry(in, func() error {
		defer context.AfterFunc(f.ctx, func() { in.cancel(context.Cause(f.ctx)) })()
		err = neighbour.receive(in, app)
		return err
	})
	f.toServer, f.toClient = in.toServer, in.toClient
	return err
}

func (p *pod) openTunnel(f *flow) (*hbone.Stream, error) {
	ctx, cancel := context.WithTimeout(f.ctx, connectTimeout)
	defer cancel()
	return p.tunnels.Connect(ctx, hbone.Peer{Address: f.destination.address.Addr(), Identity: f.destination.identity}, cmp.Or(f.onward, f.destination.address))
}

func (p *pod) viaTunnel(f *flow, app *net.TCPConn) error {
	stream, err := p.openTunnel(f)
	if err != nil {
		return resetOn(err, app)
	}
	defer stream.Close()
	p.proxy.count(f, nil)
	f.toServer, f.toClient, err = stream.Relay(f.ctx, app)
	return err
}

func (p *pod) dialTunnel(peer hbone.Peer) (*hbone.Session, error) {
	conn, err := p.ns.dial(p.ctx, netip.AddrPortFrom(peer.Address, capture.HBONEPort))
	if err != nil {
		return nil, err
	}
	return hbone.Dial(p.ctx, conn, p.credential.ClientConfig(peer.Identity))
}

func (p *pod) viaPlaintext(f *flow, app *net.TCPConn) error {
	server, err := p.ns.dial(f.ctx, f.destination.address)
	if err != nil {
		return resetOn(err, app)
	}
	defer server.Close()
	p.proxy.count(f, nil)
	return resetOn(f.splice(app, server), app, server)
}
