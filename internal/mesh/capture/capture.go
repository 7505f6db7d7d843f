// Package capture steers a pod's TCP through the proxy, from inside the pod's
// own network namespace.
//
// The rules do not depend on the proxy. When it is away they lead to closed
// ports, so connections are refused and never pass it by.
package capture

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/netns"
	"cluster.local/proa/internal/network/nft"
)

// The ports on which the proxy listens in each pod.
const (
	OutboundPort  = 15001
	PlaintextPort = 15006
	HBONEPort     = 15008
	DNSPort       = 15053 // UDP
)

// DNSServerPort is where the captured queries were going.
const DNSServerPort = 53

// The marks on the proxy's sockets, which the rules let pass.
const (
	// NetworkMark is on those that face the network.
	NetworkMark = 0x539
	// DeliveryMark is on those that connect to the pod's application under a
	// client's address. The application's socket inherits it, which routes the
	// replies back to the proxy and not out to the real client.
	DeliveryMark = 0x111

	markMask = 0xfff
)

const (
	deliveryTable    = 100
	deliveryPriority = 32764
	loopbackIndex    = 1
)

// Prepare lets the proxy deliver connections in a pod. It disturbs no traffic.
func Prepare(namespace string) error {
	return inPod(namespace, "prepare capture", func() error {
		if err := inheritMarks("1"); err != nil {
			return err
		}
		if err := netlink.RouteReplace(deliveryRoute()); err != nil {
			return err
		}
		return ignore(netlink.RuleAdd(deliveryRule()), unix.EEXIST)
	})
}

// Rules say which of a pod's traffic is the proxy's: its TCP, and its UDP to DNS.
type Rules struct {
	// ProbeSource is the node itself, whose connections are left alone.
	ProbeSource netip.Addr
	// DNS is the cluster's. Queries are captured only if it is of IPv4.
	DNS netip.Addr
	// A Gateway keeps the connections that it receives, and those that it makes
	// to the addresses given to SetDirect.
	Gateway bool
}

// Redirect sends a prepared pod's connections to the proxy. Those that were open
// are reset by their next packet.
func Redirect(namespace string, rules Rules) error {
	return inPod(namespace, "install capture rules", func() error {
		return nft.Write(func(table *nft.Table) {
			table.Create()
			if rules.Gateway {
				table.NeedMap(direct())
			}
			for _, chain := range rules.chains() {
				table.SetChain(chain)
			}
		})
	})
}

// SetDirect lists the IPv4 addresses that a gateway reaches without the proxy.
func SetDirect(namespace string, addresses []netip.Addr) error {
	elements := make([]nftables.SetElement, len(addresses))
	for i, address := range addresses {
		elements[i].Key = address.AsSlice()
	}
	return inPod(namespace, "list the pods outside the mesh", func() error {
		return nft.Write(func(table *nft.Table) {
			table.ResetMap(direct())
			table.AddElements(direct(), elements)
		})
	})
}

func direct() nftables.Set { return nftables.Set{Name: "mesh-direct", KeyType: nftables.TypeIPAddr} }

// Remove undoes as much of Prepare and Redirect as was done.
func Remove(namespace string) error {
	return inPod(namespace, "remove capture", func() error {
		return errors.Join(
			nft.Write((*nft.Table).Delete),
			ignore(netlink.RuleDel(deliveryRule()), unix.ENOENT),
			ignore(netlink.RouteDel(deliveryRoute()), unix.ESRCH),
			inheritMarks("0"))
	})
}

func (r Rules) chains() []nft.Chain {
	probes := netip.PrefixFrom(r.ProbeSource, r.ProbeSource.BitLen())
	inbound := []nft.Rule{
		nft.All(nft.From(probes), nft.Accept()),
		nft.All(nft.TCP(), nft.Not(nft.ToPort(HBONEPort)), nft.Redirect(PlaintextPort)),
	}
	outbound := []nft.Rule{
		nft.All(nft.Mark(NetworkMark, markMask), nft.Accept()),
		nft.All(nft.ToLocal(), nft.Accept()),
		nft.All(nft.To(probes), nft.Accept()),
	}
	if r.DNS.Is4() {
		outbound = append(outbound, nft.All(nft.To(netip.PrefixFrom(r.DNS, r.DNS.BitLen())), nft.Protocol(unix.IPPROTO_UDP), nft.ToPort(DNSServerPort), nft.Redirect(DNSPort)))
	}
	if r.Gateway {
		listed := nft.Rule{nft.V4.Destination(1), &expr.Lookup{SourceRegister: 1, SetName: direct().Name}}
		inbound, outbound = nil, append(outbound, nft.All(nft.V4.Match(), listed, nft.Not(nft.ToPort(HBONEPort)), nft.Accept()))
	}
	return []nft.Chain{
		{
			// A delivery may use the very ports of the client's own connection,
			// so conntrack must not see it.
			Name: "mesh-delivery", Type: nftables.ChainTypeFilter, Hook: nftables.ChainHookOutput, Priority: nftables.ChainPriorityRaw,
			Rules: []nft.Rule{nft.All(nft.Mark(DeliveryMark, markMask), nft.Rule{&expr.Notrack{}})},
		},
		{
			Name: "mesh-inbound", Type: nftables.ChainTypeNAT, Hook: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityNATDest,
			Rules: inbound,
		},
		{
			Name: "mesh-outbound", Type: nftables.ChainTypeNAT, Hook: nftables.ChainHookOutput, Priority: nftables.ChainPriorityNATDest,
			Rules: append(outbound, nft.All(nft.TCP(), nft.Redirect(OutboundPort))),
		},
	}
}

func deliveryRoute() *netlink.Route {
	everywhere := &net.IPNet{IP: net.IPv4zero, Mask: net.CIDRMask(0, 32)}
	return &netlink.Route{Table: deliveryTable, Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST, LinkIndex: loopbackIndex, Dst: everywhere}
}

func deliveryRule() *netlink.Rule {
	rule := netlink.NewRule()
	rule.Family, rule.Priority, rule.Table = unix.AF_INET, deliveryPriority, deliveryTable
	rule.Mark, rule.Mask = DeliveryMark, new(uint32(markMask))
	return rule
}

// inheritMarks sets whether accepted sockets, and the resets for closed ports,
// take the mark of the packet that they answer.
func inheritMarks(value string) error {
	return errors.Join(
		os.WriteFile("/proc/sys/net/ipv4/tcp_fwmark_accept", []byte(value), 0),
		os.WriteFile("/proc/sys/net/ipv4/fwmark_reflect", []byte(value), 0))
}

func inPod(namespace, action string, f func() error) error {
	if err := netns.Do(namespace, f); err != nil {
		return fmt.Errorf("%s: %w", action, err)
	}
	return nil
}

func ignore(err error, harmless unix.Errno) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}
