package podnet

import (
	"fmt"
	"net"
	"net/netip"
	"os"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/network/nft"
)

// loopbackIndex is the index of lo in every network namespace.
const loopbackIndex = 1

func linkAt(index int) netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: index}}
}

func ipNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), 32)}
}

func hostNet(address netip.Addr) *net.IPNet { return ipNet(netip.PrefixFrom(address, 32)) }

// AddNodeAddress makes the node answer at an address, on whichever link asks.
// The address is never chosen as the source of other traffic.
func AddNodeAddress(address netip.Addr) error {
	if err := netlink.AddrReplace(linkAt(loopbackIndex), &netlink.Addr{IPNet: hostNet(address), Scope: unix.RT_SCOPE_HOST}); err != nil {
		return fmt.Errorf("add %s to lo: %w", address, err)
	}
	return nil
}

func linkMTU(address netip.Addr) (int, error) {
	addresses, err := netlink.AddrList(nil, netlink.FAMILY_V4)
	if err != nil {
		return 0, fmt.Errorf("list the node's addresses: %w", err)
	}
	for _, a := range addresses {
		if a.IP.Equal(address.AsSlice()) {
			link, err := netlink.LinkByIndex(a.LinkIndex)
			if err != nil {
				return 0, fmt.Errorf("read the link of %s: %w", address, err)
			}
			return min(link.Attrs().MTU, maxMTU), nil
		}
	}
	return 0, fmt.Errorf("no link has the node's address %s", address)
}

// prepareNode puts the guards in place, and only then turns forwarding on.
func prepareNode(cidr netip.Prefix) error {
	table, err := nft.Open()
	if err != nil {
		return err
	}
	defer table.Close()
	table.Create()
	for _, chain := range nodeChains(cidr) {
		table.SetChain(chain)
	}
	if err := table.Commit(); err != nil {
		return err
	}
	if err := AddNodeAddress(Gateway(cidr)); err != nil {
		return err
	}
	// Without this, packets for a pod that has gone would take the default route.
	if err := netlink.RouteReplace(&netlink.Route{Dst: ipNet(cidr), Type: unix.RTN_UNREACHABLE}); err != nil {
		return fmt.Errorf("add the route for %s: %w", cidr, err)
	}
	return os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0)
}

func nodeChains(cidr netip.Prefix) []nft.Chain {
	fromPod := nft.InLink(linkPrefix)
	return []nft.Chain{
		{
			Name: "pod-sources", Type: nftables.ChainTypeFilter, Hook: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityRaw,
			Rules: []nft.Rule{
				nft.All(fromPod, nft.Not(nft.IPv4()), nft.Drop()),
				nft.All(fromPod, nft.Not(nft.From(cidr)), nft.Drop()),
				nft.All(nft.From(cidr), nft.Forged(), nft.Drop()),
			},
		},
		{
			Name: "pod-egress", Type: nftables.ChainTypeNAT, Hook: nftables.ChainHookPostrouting, Priority: nftables.ChainPriorityNATSource,
			Rules: []nft.Rule{nft.All(nft.From(cidr), nft.Not(nft.To(cidr)), nft.Masquerade())},
		},
	}
}
