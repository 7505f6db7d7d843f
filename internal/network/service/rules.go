package service

import (
	"net/netip"
	"strings"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/network/nft"
)

// The layout in the kernel, where a target is address . protocol . port:
//
//	map service-frontends   target          : number of a pick
//	map service-picks       number          : goto service-pick-NUMBER
//	map service-backends    target . slot   : backend
//	map service-clients     client . target : backend, for as long as it is sticky
//	set service-members     target . backend, for the sticky targets
//
// All frontends with as many backends share a pick, the chain that draws a slot.
// A frontend names its pick by number, and not by a verdict, because the kernel
// checks every verdict of the table again whenever one is added.
const (
	lookupChain  = "service-lookup"
	outsideChain = "service-outside"
	pickPrefix   = "service-pick-"

	// masqueradeMark is on a packet whose reply would not pass through this node
	// unless its source is translated too.
	masqueradeMark = 0x4000
	// mostClients bounds the memory of sticky Services. Further clients get any backend.
	mostClients = 1 << 18

	register = unix.NFT_REG32_00
	// dynsetDelete is the kernel's NFT_DYNSET_OP_DELETE.
	dynsetDelete = 2
)

var (
	numberType = []nftables.SetDatatype{nftables.TypeMark}
	picksMap   = nftables.Set{Name: "service-picks", IsMap: true, KeyType: nftables.TypeMark, DataType: nftables.TypeVerdict}
)

// A lane is the frontends that share their maps.
type lane struct {
	nft.Family
	outside bool
}

func (f frontend) lane() lane { return lane{nft.FamilyOf(f.Address.Addr()), f.outside} }

func (l lane) name(what string) string {
	if l.outside {
		return l.Name("service-outside-" + what)
	}
	return l.Name("service-" + what)
}

func (l lane) frontends() nftables.Set {
	return nftables.Set{Name: l.name("frontends"), IsMap: true, KeyType: nft.Concat(l.TargetType()), DataType: nftables.TypeMark}
}

func (l lane) backends() nftables.Set {
	return nftables.Set{Name: l.name("backends"), IsMap: true, KeyType: nft.Concat(l.TargetType(), numberType), DataType: nft.Concat(l.BackendType())}
}

func (l lane) clients() nftables.Set {
	return nftables.Set{
		Name: l.name("clients"), IsMap: true, Dynamic: true, HasTimeout: true, Size: mostClients,
		KeyType: nft.Concat([]nftables.SetDatatype{l.Type()}, l.TargetType()), DataType: nft.Concat(l.BackendType()),
	}
}

func (l lane) members() nftables.Set {
	return nftables.Set{Name: l.name("members"), KeyType: nft.Concat(l.TargetType(), l.BackendType())}
}

func look(in nftables.Set, key, value uint32) nft.Rule {
	return nft.Rule{&expr.Lookup{SourceRegister: key, SetName: in.Name, IsDestRegSet: true, DestRegister: value}}
}

// A pick is all that a frontend's chain depends on.
type pick struct {
	lane     lane
	backends int
	sticky   int32
	sources  string
}

// guard passes only the pick's sources on to the next chain. A range that cannot
// be read admits nobody.
func (p pick) guard(next string) (rules []nft.Rule) {
	for text := range strings.FieldsSeq(p.sources) {
		if source, err := netip.ParsePrefix(text); err == nil {
			rules = append(rules, nft.All(nft.From(source), nft.Goto(next)))
		}
	}
	return append(rules, nft.Drop())
}

// rules translate the destination of a connection. pods is the range of all pods.
func (p pick) rules(pods netip.Prefix) (rules []nft.Rule) {
	l := p.lane
	switch {
	case p.backends == 0 && l.outside:
		return []nft.Rule{nft.Drop()} // the client's next try may reach a node that has one
	case p.backends == 0:
		return refuse()
	case !l.outside:
		rules = append(rules, nft.All(nft.Not(nft.From(pods)), nft.AddMark(masqueradeMark)))
	}
	// The registers hold the client, the target and the backend, in that order.
	target := register + l.Words()
	backend := target + l.Words() + 2
	draw := func(slots int) nft.Rule {
		slot := nft.Rule{&expr.Numgen{Register: backend, Type: unix.NFT_NG_RANDOM, Modulus: uint32(slots)}}
		return nft.All(l.LoadTarget(target), slot, look(l.backends(), target, backend))
	}
	if p.sticky > 0 {
		client := nft.Rule{l.Source(register)}
		recall := nft.All(l.Match(), client, l.LoadTarget(target), look(l.clients(), register, backend))
		change := func(operation uint32, timeout time.Duration) nft.Rule {
			return nft.Rule{&expr.Dynset{SetName: l.clients().Name, Operation: operation, SrcRegKey: register, SrcRegData: backend, Timeout: timeout}}
		}
		gone := nft.Rule{&expr.Lookup{SourceRegister: target, SetName: l.members().Name, Invert: true}}
		rules = append(rules,
			nft.All(recall, gone, change(dynsetDelete, 0)),
			// An update of a known client renews its time, and keeps its backend.
			nft.All(l.Match(), client, draw(p.backends), change(unix.NFT_DYNSET_OP_UPDATE, time.Duration(p.sticky)*time.Second)),
			nft.All(recall, l.DestinationNAT(backend)))
	}
	// A commit can land between the look-ups and take the drawn slot away. Slot 0
	// outlasts the others.
	translate := func(slots int) nft.Rule { return nft.All(l.Match(), draw(slots), l.DestinationNAT(backend)) }
	return append(rules, translate(p.backends), translate(1), nft.Drop())
}

func refuse() []nft.Rule { return []nft.Rule{nft.Reset(), nft.Reject()} }

// dispatch goes to the pick of the target that load leaves in the registers.
func (l lane) dispatch(load nft.Rule) nft.Rule {
	return nft.All(l.Match(), load, look(l.frontends(), register, register), look(picksMap, register, unix.NFT_REG_VERDICT))
}

// fixedChains returns the chains that do not depend on any Service, each after
// those that it refers to.
func fixedChains(cfg Config) []nft.Chain {
	var lookup, outside, prerouting, hairpin, postrouting []nft.Rule
	marked := nft.Mark(masqueradeMark, masqueradeMark)
	// A tunnel's outer packet inherits the mark, and must not be translated in its turn.
	unmark := nft.ClearMark(masqueradeMark)
	for i, family := range cfg.families() {
		services, pods, inner := cfg.ServiceCIDRs[i], cfg.ClusterCIDRs[i], lane{Family: family}
		lookup = append(lookup,
			nft.All(nft.To(services), nft.ToLocal(), nft.Accept()), // cluster DNS
			inner.dispatch(family.LoadTarget(register)))
		for _, refusal := range refuse() {
			lookup = append(lookup, nft.All(nft.To(services), refusal))
		}
		anyPort := nft.Rule{
			family.Destination(register),
			&expr.Immediate{Register: register + family.Words(), Data: []byte{0}},
			&expr.Immediate{Register: register + family.Words() + 1, Data: []byte{0, 0}},
		}
		outside = append(outside,
			lane{family, true}.dispatch(family.LoadTarget(register)),
			inner.dispatch(family.LoadTarget(register)),
			nft.All(nft.Not(nft.ToLocal()), inner.dispatch(anyPort))) // or it would be forwarded back out
		prerouting = append(prerouting, nft.All(nft.Not(nft.From(pods)), nft.Jump(outsideChain)))
		hairpin = append(hairpin, nft.All(nft.NewConn(), nft.Translated(), nft.From(pods), nft.TurnsBack(), nft.AddMark(masqueradeMark)))
		postrouting = append(postrouting, nft.All(marked, nft.From(pods), unmark, nft.SourceNAT(cfg.NodeIPs[i])))
	}
	postrouting = append(postrouting, nft.All(marked, nft.ToLocal(), unmark, nft.Accept()))
	for _, own := range cfg.PodCIDRs {
		postrouting = append(postrouting, nft.All(marked, nft.To(own), unmark, nft.Accept()))
	}
	nat := func(name string, hook *nftables.ChainHook, priority *nftables.ChainPriority, rules ...nft.Rule) nft.Chain {
		return nft.Chain{Name: name, Type: nftables.ChainTypeNAT, Hook: hook, Priority: priority, Rules: rules}
	}
	return []nft.Chain{
		{Name: lookupChain, Rules: lookup},
		{Name: outsideChain, Rules: outside},
		nat("service-prerouting", nftables.ChainHookPrerouting, nftables.ChainPriorityNATDest, append(prerouting, nft.Goto(lookupChain))...),
		nat("service-output", nftables.ChainHookOutput, nftables.ChainPriorityNATDest, nft.Goto(lookupChain)),
		{Name: "service-hairpin", Type: nftables.ChainTypeFilter, Hook: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityFilter, Rules: hairpin},
		// Before the pod network's own, which would leave the mark on.
		nat("service-postrouting", nftables.ChainHookPostrouting, nftables.ChainPriorityRef(*nftables.ChainPriorityNATSource-1),
			append(postrouting, nft.All(marked, unmark, nft.Masquerade()))...),
	}
}
