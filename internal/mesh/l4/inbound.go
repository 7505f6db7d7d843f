package l4

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"

	"cluster.local/proa/internal/mesh/authz"
	"cluster.local/proa/internal/mesh/capture"
	"cluster.local/proa/internal/mesh/hbone"
	"cluster.local/proa/internal/mesh/spiffe"
)

const inbound = "inbound"

var errElsewhere = errors.New("the destination is not this pod")

// inboundTunnel serves a peer's HBONE session.
func (p *pod) inboundTunnel(conn *net.TCPConn) {
	client := remoteAddress(conn)
	err := hbone.Serve(p.ctx, conn, p.credential.ServerConfig(), func(stream *hbone.Stream) {
		f := p.inboundFlow(client)
		f.tunnelled, f.destination.identity = true, p.credential.ID
		p.carry(f, func() error { return p.fromTunnel(f, stream) })
	})
	if err != nil && !errors.Is(err, io.EOF) && p.ctx.Err() == nil {
		p.proxy.log.Warn("tunnel refused", "src.addr", client, "dst.workload", p.Name, "dst.namespace", p.Namespace, "error", err)
	}
}

func (p *pod) fromTunnel(f *flow, stream *hbone.Stream) (err error) {
	f.source.identity, err = spiffe.FromCertificate(stream.Peer())
	if err == nil {
		f.destination.address, err = netip.ParseAddrPort(stream.Authority)
	}
	if err != nil {
		stream.Refuse(http.StatusBadRequest)
		return fmt.Errorf("CONNECT %q: %w", stream.Authority, err)
	}
	app, err := p.deliver(f)
	if err != nil {
		stream.Refuse(statusFor(err))
		return err
	}
	defer app.Close()
	if err := stream.Accept(); err != nil {
		return resetOn(err, app)
	}
	f.toClient, f.toServer, err = stream.Relay(f.ctx, app)
	return err
}

func statusFor(err error) int {
	switch {
	case errors.Is(err, authz.ErrDenied):
		return http.StatusUnauthorized
	case errors.Is(err, errElsewhere), errors.Is(err, errOwnPort):
		return http.StatusBadRequest
	}
	return http.StatusServiceUnavailable
}

// inboundPlaintext carries a connection from a peer outside the mesh.
func (p *pod) inboundPlaintext(client *net.TCPConn) {
	f := p.inboundFlow(remoteAddress(client))
	p.carry(f, func() (err error) {
		if f.destination.address, err = originalDestination(client); err != nil {
			return resetOn(err, client)
		}
		app, err := p.deliver(f)
		if err != nil {
			return resetOn(err, client)
		}
		defer app.Close()
		return resetOn(f.splice(client, app), client, app)
	})
}

func (p *pod) inboundFlow(client netip.AddrPort) *flow {
	p.proxy.mu.RLock()
	defer p.proxy.mu.RUnlock()
	source := p.proxy.directory.workloads.latest(client.Addr())
	return &flow{
		direction:   inbound,
		source:      party{address: client, namespace: source.GetNamespace(), workload: source.GetName()},
		destination: party{namespace: p.Namespace, workload: p.Name},
	}
}

// deliver is the only way in to the application.
func (p *pod) deliver(f *flow) (*net.TCPConn, error) {
	from, to := f.source.address.Addr(), f.destination.address
	if to.Addr() != p.ns.address {
		return nil, errElsewhere
	}
	if port := to.Port(); port == capture.PlaintextPort || port == capture.HBONEPort {
		return nil, errOwnPort
	}
	if err := p.authorize(f, authz.Connection{Peer: f.source.identity, Source: from, Destination: to}); err != nil {
		return nil, err
	}
	return p.ns.dialAs(f.ctx, from, to)
}
