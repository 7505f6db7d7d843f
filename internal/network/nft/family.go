package nft

import (
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// A Family is a version of IP, by its number in netfilter.
type Family uint8

// The families.
const (
	V4 Family = unix.NFPROTO_IPV4
	V6 Family = unix.NFPROTO_IPV6
)

// FamilyOf returns the family of an address.
func FamilyOf(address netip.Addr) Family {
	if address.Is6() {
		return V6
	}
	return V4
}

// Name tells a family's map or chain from its twin of the other family.
func (f Family) Name(base string) string {
	if f == V6 {
		return base + "6"
	}
	return base
}

// Type is that of an address in a map.
func (f Family) Type() nftables.SetDatatype {
	if f == V6 {
		return nftables.TypeIP6Addr
	}
	return nftables.TypeIPAddr
}

// Words is how many 32-bit registers an address fills.
func (f Family) Words() uint32 { return f.Type().Bytes / 4 }

// Unspecified returns the address of all zeros.
func (f Family) Unspecified() netip.Addr {
	address, _ := netip.AddrFromSlice(make([]byte, f.Type().Bytes))
	return address
}

// Match is "meta nfproto FAMILY".
func (f Family) Match() Rule { return equals(meta(expr.MetaKeyNFPROTO), []byte{byte(f)}) }

// Source loads "ip saddr" or "ip6 saddr".
func (f Family) Source(register uint32) expr.Any {
	offset := uint32(12)
	if f == V6 {
		offset = 8
	}
	return &expr.Payload{DestRegister: register, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: f.Type().Bytes}
}

// Destination loads "ip daddr" or "ip6 daddr", which follows the source.
func (f Family) Destination(register uint32) expr.Any {
	load := f.Source(register).(*expr.Payload)
	load.Offset += load.Len
	return load
}

// LoadTarget loads "daddr . meta l4proto . th dport" into consecutive registers.
func (f Family) LoadTarget(register uint32) Rule {
	return Rule{
		f.Destination(register),
		&expr.Meta{Register: register + f.Words(), Key: expr.MetaKeyL4PROTO},
		&expr.Payload{DestRegister: register + f.Words() + 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2},
	}
}

// DestinationNAT is "dnat to" the address and port in consecutive registers.
func (f Family) DestinationNAT(register uint32) Rule {
	return Rule{&expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(f), RegAddrMin: register, RegProtoMin: register + f.Words()}}
}
