package service

import (
	"encoding/binary"
	"net/netip"
	"strconv"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/network/nft"
)

// The layout in the kernel:
//
//	map service-frontends   address . protocol . port        : goto service-pick-N
//	map service-backends    address . protocol . port . slot : address . port
//	chain service-pick-N    draws a slot below N, and translates to its backend
//
// All frontends with N backends share one chain, and service-pick-0 refuses.
const (
	frontendsName = "service-frontends"
	backendsName  = "service-backends"
	lookupChain   = "service-lookup"
	pickPrefix    = "service-pick-"

	// hairpinMark is on a packet that goes back by the link that it came by.
	// Its source is translated too, or the reply would not pass through the node.
	hairpinMark = 0x4000
)

// Keys and values lie in consecutive 32-bit registers.
const (
	addressRegister = unix.NFT_REG32_00 + iota
	protocolRegister
	portRegister
	slotRegister
)

func frontendsMap() nftables.Set {
	return nftables.Set{
		ID: 1, Name: frontendsName, IsMap: true,
		KeyType:  nftables.MustConcatSetType(nftables.TypeIPAddr, nftables.TypeInetProto, nftables.TypeInetService),
		DataType: nftables.TypeVerdict,
	}
}

func backendsMap() nftables.Set {
	return nftables.Set{
		ID: 2, Name: backendsName, IsMap: true,
		KeyType:  nftables.MustConcatSetType(nftables.TypeIPAddr, nftables.TypeInetProto, nftables.TypeInetService, nftables.TypeMark),
		DataType: nftables.MustConcatSetType(nftables.TypeIPAddr, nftables.TypeInetService),
	}
}

func appendPort(b []byte, port uint16) []byte {
	return append(binary.BigEndian.AppendUint16(b, port), 0, 0)
}

func (f frontend) key() []byte {
	return appendPort(append(f.address.Addr().AsSlice(), f.protocol, 0, 0, 0), f.address.Port())
}

func (f frontend) slotKey(slot int) []byte {
	return binary.NativeEndian.AppendUint32(f.key(), uint32(slot))
}

func backendValue(backend netip.AddrPort) []byte {
	return appendPort(backend.Addr().AsSlice(), backend.Port())
}

// loadFrontend is "ip daddr . meta l4proto . th dport".
func loadFrontend() nft.Rule {
	return nft.All(nft.IPv4(), nft.Rule{
		&expr.Payload{DestRegister: addressRegister, Base: expr.PayloadBaseNetworkHeader, Offset: 16, Len: 4},
		&expr.Meta{Register: protocolRegister, Key: expr.MetaKeyL4PROTO},
		&expr.Payload{DestRegister: portRegister, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2},
	})
}

func pickName(backends int) string { return pickPrefix + strconv.Itoa(backends) }

func pickChain(backends int) nft.Chain {
	if backends == 0 {
		return nft.Chain{Name: pickName(0), Rules: []nft.Rule{nft.Reset(), nft.Reject()}}
	}
	// A commit can land between the two look-ups and take the drawn slot away.
	// Slot 0 outlasts the others.
	return nft.Chain{Name: pickName(backends), Rules: []nft.Rule{translate(backends), translate(1), nft.Drop()}}
}

func translate(slots int) nft.Rule {
	return nft.All(loadFrontend(), nft.Rule{
		&expr.Numgen{Register: slotRegister, Type: unix.NFT_NG_RANDOM, Modulus: uint32(slots)},
		&expr.Lookup{SourceRegister: addressRegister, SetName: backendsName, IsDestRegSet: true, DestRegister: addressRegister},
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: unix.NFPROTO_IPV4, RegAddrMin: addressRegister, RegProtoMin: addressRegister + 1},
	})
}

// fixedChains returns the chains that do not depend on any Service, each after
// those that it refers to.
func fixedChains(cfg Config) []nft.Chain {
	lookup := []nft.Rule{nft.Goto(lookupChain)}
	return []nft.Chain{
		{Name: lookupChain, Rules: []nft.Rule{
			nft.All(nft.To(cfg.ServiceCIDR), nft.ToLocal(), nft.Accept()), // cluster DNS
			nft.All(loadFrontend(), nft.Rule{
				&expr.Lookup{SourceRegister: addressRegister, SetName: frontendsName, IsDestRegSet: true, DestRegister: unix.NFT_REG_VERDICT},
			}),
			nft.All(nft.To(cfg.ServiceCIDR), nft.Goto(pickName(0))),
		}},
		{Name: "service-prerouting", Type: nftables.ChainTypeNAT, Hook: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityNATDest, Rules: lookup},
		{Name: "service-output", Type: nftables.ChainTypeNAT, Hook: nftables.ChainHookOutput, Priority: nftables.ChainPriorityNATDest, Rules: lookup},
		{
			Name: "service-hairpin", Type: nftables.ChainTypeFilter, Hook: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityFilter,
			Rules: []nft.Rule{nft.All(nft.NewConn(), nft.Translated(), nft.TurnsBack(), nft.AddMark(hairpinMark))},
		},
		{
			Name: "service-postrouting", Type: nftables.ChainTypeNAT, Hook: nftables.ChainHookPostrouting, Priority: nftables.ChainPriorityNATSource,
			Rules: []nft.Rule{nft.All(nft.IPv4(), nft.Mark(hairpinMark, hairpinMark), nft.SourceNAT(cfg.NodeIP))},
		},
	}
}

// A delta is the change to one map.
type delta struct {
	remove, add []nftables.SetElement
}

// diff appends what turns one frontend's slots from have into want.
func diff(f frontend, have, want []netip.AddrPort, frontends, backends *delta) {
	if len(have) != len(want) || (have == nil) != (want == nil) {
		if have != nil {
			frontends.remove = append(frontends.remove, nftables.SetElement{Key: f.key()})
		}
		if want != nil {
			verdict := &expr.Verdict{Kind: expr.VerdictGoto, Chain: pickName(len(want))}
			frontends.add = append(frontends.add, nftables.SetElement{Key: f.key(), VerdictData: verdict})
		}
	}
	for slot := range max(len(have), len(want)) {
		had, wanted := slot < len(have), slot < len(want)
		if had && wanted && have[slot] == want[slot] {
			continue
		}
		if had {
			backends.remove = append(backends.remove, nftables.SetElement{Key: f.slotKey(slot)})
		}
		if wanted {
			backends.add = append(backends.add, nftables.SetElement{Key: f.slotKey(slot), Val: backendValue(want[slot])})
		}
	}
}
