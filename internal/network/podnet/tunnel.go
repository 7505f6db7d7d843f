package podnet

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/network/nft"
)

const (
	tunnelName = "proavxlan"
	tunnelPort = 8472
	tunnelID   = 0x70726f
	// tunnelHeaders are those of Ethernet, VXLAN and UDP. IP's comes on top.
	tunnelHeaders = 14 + 8 + 8
)

// syncTunnel makes the VXLAN link lead to these peers, and returns their routes.
// Each end's hardware address follows from its pod range, so nodes need tell
// one another nothing more. With no peer there is no link.
func syncTunnel(cfg Config, peers []peer) (routes []netlink.Route, err error) {
	if len(peers) == 0 {
		if link, err := netlink.LinkByName(tunnelName); err == nil {
			return nil, unlessGone(netlink.LinkDel(link))
		}
		return nil, nil
	}
	var ends []netip.Addr
	var neighbours []netlink.Neigh
	for _, p := range peers {
		end, _ := p.address(cfg.NodeIPs[0])
		hardware := tunnelMAC(p.cidrs[0])
		ends = append(ends, end)
		neighbours = append(neighbours, netlink.Neigh{Family: unix.AF_BRIDGE, Flags: netlink.NTF_SELF, IP: end.AsSlice(), HardwareAddr: hardware})
		for _, cidr := range p.cidrs {
			neighbours = append(neighbours, netlink.Neigh{IP: Gateway(cidr).AsSlice(), HardwareAddr: hardware})
			routes = append(routes, netlink.Route{Dst: ipNet(cidr), Gw: Gateway(cidr).AsSlice(), Flags: unix.RTNH_F_ONLINK})
		}
	}
	if err := guardTunnel(cfg.NodeIPs[0], ends); err != nil {
		return nil, err
	}
	link, err := raiseTunnel(cfg)
	if err != nil {
		return nil, fmt.Errorf("set up the link %s (the kernel needs CONFIG_VXLAN): %w", tunnelName, err)
	}
	for i := range routes {
		routes[i].LinkIndex = link.Attrs().Index
	}
	return routes, setNeighbours(link.Attrs().Index, neighbours)
}

// tunnelMAC folds a range's address, since those of IPv6 differ only in the middle.
func tunnelMAC(cidr netip.Prefix) net.HardwareAddr {
	hardware := net.HardwareAddr{0x0a, 0, 0, 0, 0, 0}
	for i, b := range cidr.Masked().Addr().AsSlice() {
		hardware[1+i%5] ^= b
	}
	return hardware
}

func raiseTunnel(cfg Config) (netlink.Link, error) {
	uplink, err := LinkOf(cfg.NodeIPs[0])
	if err != nil {
		return nil, err
	}
	ipHeader := 20
	if cfg.NodeIPs[0].Is6() {
		ipHeader = 40
	}
	want := &netlink.Vxlan{LinkAttrs: netlink.NewLinkAttrs(), VxlanId: tunnelID, Port: tunnelPort, SrcAddr: cfg.NodeIPs[0].AsSlice(), UDPCSum: true}
	want.Name, want.HardwareAddr, want.MTU = tunnelName, tunnelMAC(cfg.PodCIDRs[0]), min(uplink.Attrs().MTU, maxMTU)-tunnelHeaders-ipHeader
	link, _ := netlink.LinkByName(tunnelName)
	if have, ok := link.(*netlink.Vxlan); !ok || !have.SrcAddr.Equal(want.SrcAddr) || have.MTU != want.MTU || !slices.Equal(have.HardwareAddr, want.HardwareAddr) {
		if link != nil {
			err = netlink.LinkDel(link)
		}
		if err := errors.Join(err, netlink.LinkAdd(want)); err != nil {
			return nil, err
		}
		link = want
	}
	// What the node sends from these addresses is answered through the tunnel.
	var gateways []netip.Addr
	for _, cidr := range cfg.PodCIDRs {
		gateways = append(gateways, Gateway(cidr))
	}
	if err := raise(link, gateways); err != nil {
		return nil, err
	}
	return link, addAddresses(link, gateways)
}

func setNeighbours(index int, want []netlink.Neigh) (err error) {
	name := func(n netlink.Neigh) string { return n.IP.String() + " " + n.HardwareAddr.String() }
	spare := map[string]netlink.Neigh{}
	for _, family := range []int{unix.AF_INET, unix.AF_INET6, unix.AF_BRIDGE} {
		have, listErr := dump(func() ([]netlink.Neigh, error) { return netlink.NeighList(index, family) })
		err = errors.Join(err, listErr)
		for _, n := range have {
			if n.State&netlink.NUD_PERMANENT != 0 {
				spare[name(n)] = n
			}
		}
	}
	want = slices.DeleteFunc(want, func(n netlink.Neigh) bool {
		_, there := spare[name(n)]
		delete(spare, name(n))
		return there
	})
	for _, n := range spare {
		err = errors.Join(err, unlessGone(netlink.NeighDel(&n)))
	}
	for _, n := range want {
		n.LinkIndex, n.State = index, netlink.NUD_PERMANENT
		err = errors.Join(err, netlink.NeighSet(&n))
	}
	return err
}

// guardTunnel takes the tunnel's packets from nodes alone, and has TCP fit into it.
// They must come to its own end, which is the only address that the other nodes keep their pods from.
func guardTunnel(own netip.Addr, ends []netip.Addr) error {
	family := nft.FamilyOf(own)
	set := nftables.Set{Name: family.Name("tunnel-ends"), KeyType: family.Type()}
	var elements []nftables.SetElement
	for _, end := range ends {
		elements = append(elements, nftables.SetElement{Key: end.AsSlice()})
	}
	tunnelled := nft.All(nft.Protocol(unix.IPPROTO_UDP), nft.ToPort(tunnelPort))
	return nft.Write(func(table *nft.Table) {
		table.Create()
		table.ResetMap(set)
		table.AddElements(set, elements)
		table.SetChain(nft.Chain{
			Name: "tunnel-input", Type: nftables.ChainTypeFilter, Hook: nftables.ChainHookInput, Priority: nftables.ChainPriorityFilter,
			Rules: []nft.Rule{
				nft.All(tunnelled, nft.To(netip.PrefixFrom(own, own.BitLen())), nft.Rule{family.Source(1), &expr.Lookup{SourceRegister: 1, SetName: set.Name}}, nft.Accept()),
				nft.All(tunnelled, nft.Drop()),
			},
		})
		table.SetChain(nft.Chain{
			Name: "tunnel-forward", Type: nftables.ChainTypeFilter, Hook: nftables.ChainHookForward, Priority: nftables.ChainPriorityMangle,
			Rules: []nft.Rule{
				// Masqueraded, a pod's own tunnel packets would pass for the node's.
				nft.All(nft.InLink(linkPrefix), tunnelled, family.Match(), nft.Rule{family.Destination(1), &expr.Lookup{SourceRegister: 1, SetName: set.Name}}, nft.Drop()),
				nft.All(nft.OutLink(tunnelName), nft.ClampMSS()),
			},
		})
	})
}
