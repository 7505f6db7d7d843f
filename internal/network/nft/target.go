package nft

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"
)

// A Target is what a client connects to.
type Target struct {
	Address  netip.AddrPort
	Protocol uint8
}

// ProtocolNumber returns IP's number for a protocol as Kubernetes names it. The default is TCP.
func ProtocolNumber[Name ~string](protocol Name) uint8 {
	switch protocol {
	case "UDP":
		return unix.IPPROTO_UDP
	case "SCTP":
		return unix.IPPROTO_SCTP
	}
	return unix.IPPROTO_TCP
}

// Key spells a target as LoadTarget loads it.
func (t Target) Key() []byte {
	return appendPort(append(t.Address.Addr().AsSlice(), t.Protocol, 0, 0, 0), t.Address.Port())
}

// Backend spells an address and a port as DestinationNAT reads them.
func Backend(backend netip.AddrPort) []byte {
	return appendPort(backend.Addr().AsSlice(), backend.Port())
}

func appendPort(b []byte, port uint16) []byte {
	return append(binary.BigEndian.AppendUint16(b, port), 0, 0)
}

// TargetType lists the parts of a Key.
func (f Family) TargetType() []nftables.SetDatatype {
	return []nftables.SetDatatype{f.Type(), nftables.TypeInetProto, nftables.TypeInetService}
}

// BackendType lists the parts of a Backend.
func (f Family) BackendType() []nftables.SetDatatype {
	return []nftables.SetDatatype{f.Type(), nftables.TypeInetService}
}

// Concat joins lists of types into one.
func Concat(parts ...[]nftables.SetDatatype) nftables.SetDatatype {
	return nftables.MustConcatSetType(slices.Concat(parts...)...)
}
