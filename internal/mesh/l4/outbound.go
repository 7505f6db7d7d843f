package l4

import (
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
	f := &flow{direction: outbound, source: party{address: remoteAddress(app), namespace: p.Namespace, workload: p.Name}}
	p.carry(f, func() error {
		target, err := originalDestination(app)
		if err == nil {
			err = p.proxy.route(f, target)
		}
		if err != nil {
			return resetOn(err, app)
		}
		if f.tunnelled {
			return p.viaTunnel(f, app)
		}
		return p.viaPlaintext(f, app)
	})
}

// route decides where a flow goes, and whether by HBONE.
func (p *proxy) route(f *flow, target netip.AddrPort) error {
	p.mu.RLock()
	defer p.mu.RUnlock()
	to, service, err := p.directory.resolve(target)
	f.service, f.destination = service, party{address: to.address, namespace: to.workload.GetNamespace(), workload: to.workload.GetName()}
	// Of this node's pods the proxy knows better, and sooner, than the control plane.
	switch neighbour := p.local[to.address.Addr()]; {
	case target.Addr().IsLoopback():
		return errOwnPort
	case neighbour != nil:
		f.tunnelled, f.destination = true, neighbour.party(to.address.Port())
	case to.workload.GetTunnelProtocol() == workloadpb.TunnelProtocol_HBONE && to.workload.Node != p.node:
		f.tunnelled = true
		f.destination.identity = spiffe.ID{TrustDomain: to.workload.TrustDomain, Namespace: to.workload.Namespace, ServiceAccount: to.workload.ServiceAccount}
	}
	return err
}

func (p *pod) party(port uint16) party {
	return party{address: netip.AddrPortFrom(p.ns.address, port), namespace: p.Namespace, workload: p.Name, identity: p.credential.ID}
}

func (p *pod) viaTunnel(f *flow, app *net.TCPConn) (err error) {
	f.source.identity = p.credential.ID
	ctx, cancel := context.WithTimeout(f.ctx, connectTimeout)
	stream, err := p.tunnels.Connect(ctx, hbone.Peer{Address: f.destination.address.Addr(), Identity: f.destination.identity}, f.destination.address.Port())
	if cancel(); err != nil {
		return resetOn(err, app)
	}
	defer stream.Close()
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
	return resetOn(f.splice(app, server), app, server)
}
