package capture

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/mesh/route"
	"cluster.local/proa/internal/network/nft"
)

// SidecarGroup owns the sockets that a sidecar's rules let pass, since a process
// without privilege can mark none. Istio uses its user 1337 for that, which
// applications' images and manifests have too.
const SidecarGroup = 61337

// Missing is the exit code of a check that finds no rules, as in Istio.
const Missing = 126

// witness is an address that only a sidecar's rules lead anywhere: to the health port.
var witness = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 6}), 15002)

// A Selection says which of a pod's traffic is its sidecar's. The zero value is all of it.
type Selection struct {
	inbound, outbound                 restriction
	exceptIn, exceptOut, alsoOutbound []nft.Rule
	exceptLinks                       []string
}

type restriction struct {
	set     bool
	matches []nft.Rule
}

// Selectors are the names that Select takes, which are those of Istio's annotations under traffic.sidecar.istio.io.
var Selectors = []string{
	"includeInboundPorts", "excludeInboundPorts", "includeOutboundPorts", "excludeOutboundPorts",
	"includeOutboundIPRanges", "excludeOutboundIPRanges", "excludeInterfaces",
}

// maxListed keeps the rules within one transaction.
const maxListed = 256

// Select reads words of the form SELECTOR=ITEM,ITEM.
func Select(words []string) (s Selection, _ error) {
	for _, word := range words {
		name, list, _ := strings.Cut(word, "=")
		if err := s.add(name, strings.FieldsFunc(list, func(r rune) bool { return strings.ContainsRune(", \t\r\n", r) })); err != nil {
			return s, fmt.Errorf("%s: %w", name, err)
		}
	}
	return s, nil
}

func (s *Selection) add(name string, items []string) error {
	if len(items) > maxListed {
		return fmt.Errorf("it lists %d items, and the limit is %d", len(items), maxListed)
	}
	if slices.Equal(items, []string{"*"}) && (name == "includeInboundPorts" || name == "includeOutboundIPRanges") {
		return nil
	}
	var into *[]nft.Rule
	switch name {
	case "includeInboundPorts":
		s.inbound.set, into = true, &s.inbound.matches
	case "includeOutboundIPRanges":
		s.outbound.set, into = true, &s.outbound.matches
	case "excludeInboundPorts":
		into = &s.exceptIn
	case "excludeOutboundPorts", "excludeOutboundIPRanges":
		into = &s.exceptOut
	case "includeOutboundPorts":
		into = &s.alsoOutbound
	case "excludeInterfaces":
		if i := slices.IndexFunc(items, func(link string) bool { return len(link) >= unix.IFNAMSIZ }); i >= 0 {
			return fmt.Errorf("%q is too long for an interface's name", items[i])
		}
		s.exceptLinks = items
		return nil
	default:
		return fmt.Errorf("it is none of %s", strings.Join(Selectors, ", "))
	}
	for _, item := range items {
		match, err := matchOf(item, strings.HasSuffix(name, "Ranges"))
		if err != nil {
			return err
		}
		*into = append(*into, match)
	}
	return nil
}

func matchOf(item string, isRange bool) (nft.Rule, error) {
	if isRange {
		prefix, err := netip.ParsePrefix(item)
		if err != nil {
			return nil, fmt.Errorf("%q is not a range such as 10.0.0.0/8", item)
		}
		return nft.To(prefix), nil
	}
	port, err := strconv.ParseUint(item, 10, 16)
	if err != nil || port == 0 {
		return nil, fmt.Errorf("%q is not a port from 1 to 65535", item)
	}
	return nft.ToPort(uint16(port)), nil
}

// Sidecar writes a pod's rules, in one transaction. If dns is of IPv4, the queries to it are captured too.
func Sidecar(namespace string, s Selection, dns netip.Addr) error {
	return inPod(namespace, "install capture rules", func() error { return SidecarHere(s, dns) })
}

// SidecarHere is Sidecar for this thread's own network namespace.
func SidecarHere(s Selection, dns netip.Addr) error {
	return nft.Write(func(table *nft.Table) {
		table.Create()
		for _, chain := range s.chains(dns) {
			table.SetChain(chain)
		}
	})
}

func (s Selection) chains(dns netip.Addr) []nft.Chain {
	own := nft.Rule{&expr.Meta{Key: expr.MetaKeySKGID, Register: 1}, &expr.Cmp{Register: 1, Data: binary.NativeEndian.AppendUint32(nil, SidecarGroup)}}
	inbound := []nft.Rule{
		nft.All(nft.TCP(), nft.ToPort(HBONEPort), nft.Accept()),
		nft.All(nft.TCP(), nft.ToPort(route.HealthPort), nft.Accept()),
	}
	outbound := []nft.Rule{
		nft.All(toAddress(witness.Addr()), nft.TCP(), nft.ToPort(witness.Port()), nft.Redirect(route.HealthPort)),
		nft.All(own, nft.Accept()),
		nft.All(nft.ToLocal(), nft.Accept()),
	}
	for _, link := range s.exceptLinks {
		inbound, outbound = append(inbound, nft.All(nft.InLink(link+"\x00"), nft.Accept())), append(outbound, nft.All(nft.OutLink(link+"\x00"), nft.Accept()))
	}
	inbound, outbound = append(inbound, each(s.exceptIn, nft.Accept())...), append(outbound, each(s.exceptOut, nft.Accept())...)
	if dns.Is4() {
		outbound = append(outbound, nft.All(toAddress(dns), nft.Protocol(unix.IPPROTO_UDP), nft.ToPort(DNSServerPort), nft.Redirect(DNSPort)))
	}
	toPlaintext, toOutbound := nft.All(nft.TCP(), nft.Redirect(PlaintextPort)), nft.All(nft.TCP(), nft.Redirect(OutboundPort))
	return []nft.Chain{
		{
			Name: "mesh-inbound", Type: nftables.ChainTypeNAT, Hook: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityNATDest,
			Rules: slices.Concat(inbound, s.inbound.rules(toPlaintext)),
		},
		{
			Name: "mesh-outbound", Type: nftables.ChainTypeNAT, Hook: nftables.ChainHookOutput, Priority: nftables.ChainPriorityNATDest,
			Rules: slices.Concat(outbound, each(s.alsoOutbound, toOutbound), s.outbound.rules(toOutbound)),
		},
	}
}

func toAddress(address netip.Addr) nft.Rule {
	return nft.To(netip.PrefixFrom(address, address.BitLen()))
}

func (r restriction) rules(action nft.Rule) []nft.Rule {
	if !r.set {
		return []nft.Rule{action}
	}
	return each(r.matches, action)
}

func each(matches []nft.Rule, action nft.Rule) (rules []nft.Rule) {
	for _, match := range matches {
		rules = append(rules, nft.All(match, action))
	}
	return rules
}

// Witnessed reports, without privilege, whether this pod has a sidecar's rules.
// Something must be listening on its health port.
func Witnessed() bool {
	conn, err := net.DialTimeout("tcp4", witness.String(), time.Second)
	if err == nil {
		conn.Close()
	}
	return err == nil
}
