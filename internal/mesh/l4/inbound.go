package l4

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"

	"cluster.local/proa/internal/mesh/authz"
	"cluster.local/proa/internal/mesh/hbone"
	"cluster.local/proa/internal/mesh/spiffe"
)

const inbound = "inbound"

// inboundTunnel serves a peer's HBONE session.
func (p *pod) inboundTunnel(conn *net.TCPConn) {
	client := remoteAddress(conn)
	err := hbone.Serve(p.ctx, p.proxy.retiring, conn, p.credential.ServerConfig(), func(stream *hbone.Stream) {
		f := &flow{direction: inbound, identified: true, source: party{address: client}}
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
	if err := p.admit(f); err != nil {
		stream.Refuse(statusFor(err))
		return err
	}
	if f.guard != nil {
		return p.inspectStream(f, stream)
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
	f := &flow{direction: inbound, source: party{address: remoteAddress(client)}}
	p.carry(f, func() (err error) {
		if f.destination.address, err = originalDestination(client); err != nil {
			return resetOn(err, client)
		}
		return p.receive(f, client)
	})
}

// receive carries an inbound connection that needs no unwrapping.
func (p *pod) receive(f *flow, client *net.TCPConn) error {
	if err := p.admit(f); err != nil {
		return resetOn(err, client)
	}
	if f.guard != nil {
		return p.inspect(f, client)
	}
	app, err := p.deliver(f)
	if err != nil {
		return resetOn(err, client)
	}
	defer app.Close()
	return resetOn(f.splice(client, app), client, app)
}

// deliver connects an admitted flow to the application.
func (p *pod) deliver(f *flow) (app *net.TCPConn, err error) {
	if f.onward.IsValid() {
		app, err = p.dialWaypoint(f)
	} else {
		app, err = p.ns.dialAs(f.ctx, f.source.address.Addr(), f.destination.address)
	}
	p.proxy.count(f, err)
	return app, err
}
