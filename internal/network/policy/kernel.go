package policy

import (
	"encoding/binary"
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"cluster.local/proa/internal/network/nft"
)

// Offsets in the IPv4 header, and in that of TCP, UDP and SCTP.
const (
	sourceOffset      = 12
	destinationOffset = 16
	portOffset        = 2
)

// groups holds every list of pods that some rule names, as ADDRESS . NUMBER.
var groups = nftables.Set{
	Name: "policy-groups", KeyType: nftables.MustConcatSetType(nftables.TypeIPAddr, nftables.TypeMark), Concatenation: true,
}

// commit replaces the kernel's rules in one transaction. Connections that are
// open stay so, and the node itself reaches every pod, as its probes must.
func commit(table *nft.Table, set ruleset) error {
	var w writer
	chain := func(name string, hook *nftables.ChainHook, rules []rule) nft.Chain {
		c := nft.Chain{Name: name, Type: nftables.ChainTypeFilter, Hook: hook, Priority: nftables.ChainPriorityFilter}
		if len(rules) > 0 {
			c.Rules = []nft.Rule{nft.All(nft.Established(), nft.Accept())}
		}
		for _, r := range rules {
			c.Rules = append(c.Rules, w.spell(r))
		}
		return c
	}
	// An accept ends one chain only, so a connection must pass both directions.
	chains := []nft.Chain{
		chain("policy-ingress", nftables.ChainHookForward, set.ingress),
		chain("policy-egress", nftables.ChainHookForward, set.egress),
		chain("policy-egress-to-node", nftables.ChainHookInput, set.egress),
	}
	table.Create()
	table.ResetMap(groups)
	table.AddElements(groups, w.members)
	for _, c := range chains {
		table.SetChain(c)
	}
	return table.Commit()
}

// A writer spells rules, and gathers the groups that they refer to.
type writer struct {
	groups  uint32
	members []nftables.SetElement
}

func (w *writer) spell(r rule) nft.Rule {
	verdict := nft.Drop()
	if r.allow {
		verdict = nft.Accept()
	}
	return nft.All(nft.IPv4(), w.match(r.from, sourceOffset, nft.From), w.match(r.to, destinationOffset, nft.To), matchPorts(r.ports), verdict)
}

func (w *writer) match(a addresses, offset uint32, within func(netip.Prefix) nft.Rule) (match nft.Rule) {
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
		w.members = append(w.members, nftables.SetElement{Key: append(address.AsSlice(), number...)})
	}
	return nft.Rule{
		&expr.Payload{DestRegister: unix.NFT_REG32_00, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: 4},
		&expr.Immediate{Register: unix.NFT_REG32_01, Data: number},
		&expr.Lookup{SourceRegister: unix.NFT_REG32_00, SetName: groups.Name},
	}
}

func matchPorts(p ports) nft.Rule {
	if p.protocol == "" {
		return nil
	}
	protocol := map[corev1.Protocol]byte{
		corev1.ProtocolTCP: unix.IPPROTO_TCP, corev1.ProtocolUDP: unix.IPPROTO_UDP, corev1.ProtocolSCTP: unix.IPPROTO_SCTP,
	}[p.protocol]
	return nft.Rule{
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{protocol}},
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: portOffset, Len: 2},
		&expr.Cmp{Op: expr.CmpOpGte, Register: 1, Data: binary.BigEndian.AppendUint16(nil, p.first)},
		&expr.Cmp{Op: expr.CmpOpLte, Register: 1, Data: binary.BigEndian.AppendUint16(nil, p.last)},
	}
}
