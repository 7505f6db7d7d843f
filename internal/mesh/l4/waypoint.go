package l4

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"cluster.local/proa/internal/mesh/route"
)

const (
	proxySignature = "\r\n\r\n\x00\r\nQUIT\n"
	proxyTCP4      = "\x21\x11" // version 2, a relayed connection, TCP over IPv4
	identityTLV    = 0xd0
)

// dialWaypoint connects to the pod's waypoint process, and tells it whose
// connection follows.
func (p *pod) dialWaypoint(f *flow) (*net.TCPConn, error) {
	conn, err := p.ns.dialAs(f.ctx, loopback, netip.AddrPortFrom(loopback, route.HandoverPort))
	if err != nil {
		return nil, err
	}
	if _, err := conn.Write(proxyHeader(f.source.address, f.onward, f.source.identity.String())); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// proxyHeader spells a header of HAProxy's PROXY protocol.
func proxyHeader(from, to netip.AddrPort, identity string) []byte {
	be := binary.BigEndian
	body := be.AppendUint16(be.AppendUint16(slices.Concat(from.Addr().AsSlice(), to.Addr().AsSlice()), from.Port()), to.Port())
	body = append(be.AppendUint16(append(body, identityTLV), uint16(len(identity))), identity...)
	return append(be.AppendUint16([]byte(proxySignature+proxyTCP4), uint16(len(body))), body...)
}
