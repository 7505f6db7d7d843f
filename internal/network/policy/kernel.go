package policy

import (
	"encoding/binary"
	"net/netip"
	"reflect"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/sets"

	"cluster.local/proa/internal/network/nft"
)

// portOffset is that of the destination, in the headers of TCP, UDP and SCTP.
const portOffset = 2

var families = []nft.Family{nft.V4, nft.V6}

// groups holds every list of pods that some rule names, as ADDRESS . NUMBER.
func groups(family nft.Family) nftables.Set {
	return nftables.Set{Name: family.Name("policy-groups"), KeyType: nftables.MustConcatSetType(family.Type(), nftables.TypeMark)}
}

// A spelling is a ruleset as the kernel holds it.
type spelling struct {
	chains  []nft.Chain
	members map[nft.Family]sets.Set[string] // the keys in groups
}

// commit changes the kernel's rules in one transaction. Connections that are
// open stay so, and the node itself reaches every pod, as its probes must.
func commit(table *nft.Table, was, want spelling) error {
	// Most changes are of pods that come and go, and leave the chains as they are.
	if !reflect.DeepEqual(was.chains, want.chains) {
		was.members = nil
		table.Create()
		for _, family := range families {
			table.ResetMap(groups(family))
		}
		for _, c := range want.chains {
			table.SetChain(c)
		}
	}
	for _, family := range families {
		table.DeleteElements(groups(family), elements(was.members[family].Difference(want.members[family])))
		table.AddElements(groups(family), elements(want.members[family].Difference(was.members[family])))
	}
	return table.Commit()
}

func elements(keys sets.Set[string]) (list []nftables.SetElement) {
	for key := range keys {
		list = append(list, nftables.SetElement{Key: []byte(key)})
	}
	return list
}

func spell(set ruleset) spelling {
	w := writer{members: map[nft.Family]sets.Set[string]{nft.V4: {}, nft.V6: {}}}
	chain := func(name string, hook *nftables.ChainHook, rules []rule) nft.Chain {
		c := nft.Chain{Name: name, Type: nftables.ChainTypeFilter, Hook: hook, Priority: nftables.ChainPriorityFilter}
		if len(rules) > 0 {
			c.Rules = []nft.Rule{nft.All(nft.Established(), nft.Accept())}
		}
		for _, r := range rules {
			c.Rules = append(c.Rules, w.spell(r)...)
		}
		return c
	}
	// An accept ends one chain only, so a connection must pass both directions.
	chains := []nft.Chain{
		chain("policy-ingress", nftables.ChainHookForward, set.ingress),
		chain("policy-egress", nftables.ChainHookForward, set.egress),
		chain("policy-egress-to-node", nftables.ChainHookInput, set.egress),
	}
	return spelling{chains, w.members}
}

// A writer spells rules, and gathers the groups that they refer to.
type writer struct {
	groups  uint32
	members map[nft.Family]sets.Set[string]
}

// spell returns a rule for each family in which it can match.
func (w *writer) spell(r rule) (rules []nft.Rule) {
	verdict := nft.Drop()
	if r.allow {
		verdict = nft.Accept()
	}
	for _, family := range families {
		if r.from.exist(family) && r.to.exist(family) {
			from, to := w.match(r.from, family, family.Source, nft.From), w.match(r.to, family, family.Destination, nft.To)
			rules = append(rules, nft.All(family.Match(), from, to, matchPorts(r.ports), verdict))
		}
	}
	return rules
}

func (a addresses) exist(family nft.Family) bool {
	if a.block.IsValid() {
		return nft.FamilyOf(a.block.Addr()) == family
	}
	return len(a.pods) == 0 || slices.ContainsFunc(a.pods, func(pod netip.Addr) bool { return nft.FamilyOf(pod) == family })
}

func (w *writer) match(a addresses, family nft.Family, load func(uint32) expr.Any, within func(netip.Prefix) nft.Rule) (match nft.Rule) {
	if a.block.IsValid() {
		match = within(a.block)
		for _, except := range a.except {
			match = nft.All(match, nft.Not(within(except)))
		}
	}
	if len(a.pods) == 0 {
		return match
	}
	w.groups++
	number := binary.NativeEndian.AppendUint32(nil, w.groups)
	for _, address := range a.pods {
		if nft.FamilyOf(address) == family {
			w.members[family].Insert(string(append(address.AsSlice(), number...)))
		}
	}
	return nft.Rule{
		load(unix.NFT_REG32_00),
		&expr.Immediate{Register: unix.NFT_REG32_00 + family.Words(), Data: number},
		&expr.Lookup{SourceRegister: unix.NFT_REG32_00, SetName: groups(family).Name},
	}
}

func matchPorts(p ports) nft.Rule {
	if p.protocol == "" {
		return nil
	}
	return nft.All(nft.Protocol(nft.ProtocolNumber(p.protocol)), nft.Rule{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: portOffset, Len: 2},
		&expr.Cmp{Op: expr.CmpOpGte, Register: 1, Data: binary.BigEndian.AppendUint16(nil, p.first)},
		&expr.Cmp{Op: expr.CmpOpLte, Register: 1, Data: binary.BigEndian.AppendUint16(nil, p.last)},
	})
}
