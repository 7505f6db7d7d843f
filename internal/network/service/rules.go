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
//
// All frontends with as many backends share a pick, the chain that draws a slot.
// A frontend names its pick by number, and not by a verdict, because the kernel
// checks every verdict of the table again whenever one is added. Sticky targets
// add three maps, in which a backend has an ID that outlasts its slot:
//
//	map service-ids         target . slot   : ID
//	map service-members     target . ID     : backend
//	map service-clients     client . target : ID, until its time runs out
//
// A number goes from one look-up to the next in the packet's priority. A register
// would do for the kernel, but nft(8) could then not list the machine's rules.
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
	carried  = nftables.TypeClassID
	slotType = []nftables.SetDatatype{nftables.TypeMark}
	picksMap = nftables.Set{Name: "service-picks", IsMap: true, KeyType: carried, DataType: nftables.TypeVerdict}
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
	return nftables.Set{Name: l.name("frontends"), IsMap: true, KeyType: nft.Concat(l.TargetType()), DataType: carried}
}

func (l lane) backends() nftables.Set {
	return nftables.Set{Name: l.name("backends"), IsMap: true, KeyType: nft.Concat(l.TargetType(), slotType), DataType: nft.Concat(l.BackendType())}
}

func (l lane) ids() nftables.Set {
	return nftables.Set{Name: l.name("ids"), IsMap: true, KeyType: nft.Concat(l.TargetType(), slotType), DataType: carried}
}

func (l lane) members() nftables.Set {
	return nftables.Set{Name: l.name("members"), IsMap: true, KeyType: nft.Concat(l.TargetType(), []nftables.SetDatatype{carried}), DataType: nft.Concat(l.BackendType())}
}

func (l lane) clients() nftables.Set {
	return nftables.Set{
		Name: l.name("clients"), IsMap: true, Dynamic: true, HasTimeout: true, Size: mostClients,
		KeyType: nft.Concat([]nftables.SetDatatype{l.Type()}, l.TargetType()), DataType: carried,
	}
}

// carry is "meta priority set KEY map @IN", and unload is "meta priority".
func carry(in nftables.Set) nft.Rule {
	return nft.All(look(in, register, register), nft.Rule{&expr.Meta{Key: expr.MetaKeyPRIORITY, SourceRegister: true, Register: register}})
}

func unload(into uint32) nft.Rule {
	return nft.Rule{&expr.Meta{Key: expr.MetaKeyPRIORITY, Register: into}}
}

// dropCarried is "meta priority set 0".
var dropCarried = nft.Rule{&expr.Immediate{Register: 1, Data: number(0)}, &expr.Meta{Key: expr.MetaKeyPRIORITY, SourceRegister: true, Register: 1}}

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
	if p.sticky > 0 {
		rules = append(rules, p.stickyRules()...)
	}
	// A commit can land between the look-ups and take the drawn slot away. Slot 0
	// outlasts the others.
	translate := func(slots int) nft.Rule {
		return nft.All(l.Match(), dropCarried, l.draw(slots), look(l.backends(), register, register), l.DestinationNAT(register))
	}
	return append(rules, translate(p.backends), translate(1), nft.Drop())
}

// draw loads "target . numgen random mod SLOTS".
func (l lane) draw(slots int) nft.Rule {
	return append(l.LoadTarget(register), &expr.Numgen{Register: register + l.Words() + 2, Type: unix.NFT_NG_RANDOM, Modulus: uint32(slots)})
}

func (p pick) stickyRules() []nft.Rule {
	l := p.lane
	client := nft.All(nft.Rule{l.Source(register)}, l.LoadTarget(register+l.Words()))
	note := func(operation uint32, timeout time.Duration) nft.Rule {
		id := register + 2*l.Words() + 2
		return nft.All(client, unload(id), nft.Rule{&expr.Dynset{SetName: l.clients().Name, Operation: operation, SrcRegKey: register, SrcRegData: id, Timeout: timeout}})
	}
	follow := nft.All(note(unix.NFT_DYNSET_OP_UPDATE, time.Duration(p.sticky)*time.Second),
		l.LoadTarget(register), unload(register+l.Words()+2), look(l.members(), register, register), l.DestinationNAT(register))
	return []nft.Rule{
		nft.All(l.Match(), client, carry(l.clients()), follow),
		nft.All(l.Match(), note(dynsetDelete, 0)), // if it is known, its backend has gone
		nft.All(l.Match(), l.draw(p.backends), carry(l.ids()), follow),
	}
}

func refuse() []nft.Rule { return []nft.Rule{nft.Reset(), nft.Reject()} }

// dispatch goes to the pick of the target that load leaves in the registers.
func (l lane) dispatch(load nft.Rule) nft.Rule {
	return nft.All(l.Match(), load, carry(l.frontends()), unload(register), look(picksMap, register, unix.NFT_REG_VERDICT))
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
