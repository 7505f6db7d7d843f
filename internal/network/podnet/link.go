package podnet

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/netns"
)

const (
	linkPrefix = "proapod"
	podLink    = "eth0"
	maxMTU     = 65535
	// retiredGroup is the link group of veths that wait to be deleted.
	retiredGroup = 0x70726f61
)

// LinkName returns the name of the node's end of the link to the pod with the
// given primary address: 10.244.0.5 is behind proapod0af40005.
func LinkName(address netip.Addr) string { return fmt.Sprintf("%s%x", linkPrefix, tail(address)) }

func tail(address netip.Addr) []byte { return address.AsSlice()[address.BitLen()/8-4:] }

// mac derives a locally administered hardware address from an IP address.
func mac(address netip.Addr) net.HardwareAddr {
	return append(net.HardwareAddr{0x0a, 0x58}, tail(address)...)
}

func (n *Network) connect(nsPath string, addresses []netip.Addr) error {
	ns, err := os.Open(nsPath)
	if err != nil {
		return err
	}
	defer ns.Close()

	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MTU, attrs.HardwareAddr = LinkName(addresses[0]), n.mtu, mac(Gateway(n.cfg.PodCIDRs[0]))
	attrs.NumTxQueues, attrs.NumRxQueues = 1, 1 // trimming the default queues waits for RCU
	veth := netlink.NewVeth(attrs)
	veth.PeerName, veth.PeerHardwareAddr, veth.PeerNamespace = podLink, mac(addresses[0]), netlink.NsFd(ns.Fd())
	if err := netlink.LinkAdd(veth); err != nil {
		return fmt.Errorf("add veth %s: %w", attrs.Name, err)
	}
	if err := raise(veth, addresses); err != nil {
		return err
	}
	if err := netns.DoFile(ns, func() error { return n.configurePod(addresses, attrs.HardwareAddr) }); err != nil {
		return err
	}
	// The kernel notices the carrier in the background and drops packets until
	// it has; reading the link makes it do so now.
	if _, err := netlink.LinkByIndex(veth.Index); err != nil {
		return fmt.Errorf("read veth %s: %w", attrs.Name, err)
	}
	for i, address := range addresses {
		route := &netlink.Route{Dst: hostNet(address), Scope: netlink.SCOPE_LINK, Src: Gateway(n.cfg.PodCIDRs[i]).AsSlice()}
		err = errors.Join(err, reach(veth, address, veth.PeerHardwareAddr, route))
	}
	return err
}

// configurePod runs inside the pod's namespace.
func (n *Network) configurePod(addresses []netip.Addr, node net.HardwareAddr) error {
	if err := netlink.LinkSetUp(linkAt(loopbackIndex)); err != nil {
		return fmt.Errorf("raise lo: %w", err)
	}
	link, err := netlink.LinkByName(podLink)
	if err != nil {
		return fmt.Errorf("find %s: %w", podLink, err)
	}
	if err := raise(link, addresses); err != nil {
		return err
	}
	err = addAddresses(link, addresses)
	for _, cidr := range n.cfg.PodCIDRs {
		err = errors.Join(err, reach(link, Gateway(cidr), node, &netlink.Route{Gw: Gateway(cidr).AsSlice(), Flags: unix.RTNH_F_ONLINK}))
	}
	return err
}

func addAddresses(link netlink.Link, addresses []netip.Addr) error {
	for _, address := range addresses {
		if err := netlink.AddrReplace(link, &netlink.Addr{IPNet: hostNet(address), Flags: unix.IFA_F_NODAD | unix.IFA_F_NOPREFIXROUTE}); err != nil {
			return fmt.Errorf("add address %s: %w", address, err)
		}
	}
	return nil
}

// raise brings up a link that is to carry these addresses. It gets no link-local
// one, and no IPv6 at all unless it needs it.
func raise(link netlink.Link, addresses []netip.Addr) (err error) {
	name := link.Attrs().Name
	if conf := "ipv6/conf/" + name; slices.ContainsFunc(addresses, netip.Addr.Is6) {
		err = errors.Join(setSysctl(conf+"/addr_gen_mode", "1"), setSysctl(conf+"/disable_ipv6", "0"))
	} else if err = setSysctl(conf+"/disable_ipv6", "1"); errors.Is(err, fs.ErrNotExist) {
		err = nil // a kernel without IPv6
	}
	if err == nil {
		err = netlink.LinkSetUp(link)
	}
	if err != nil {
		return fmt.Errorf("raise %s: %w", name, err)
	}
	return nil
}

// reach adds a route by the link, whose other end has the address peer. The
// neighbour entry is permanent, so the first packet waits for no ARP.
func reach(link netlink.Link, peer netip.Addr, hardware net.HardwareAddr, route *netlink.Route) error {
	route.LinkIndex = link.Attrs().Index
	err := netlink.NeighSet(&netlink.Neigh{LinkIndex: route.LinkIndex, State: netlink.NUD_PERMANENT, IP: peer.AsSlice(), HardwareAddr: hardware})
	if err == nil {
		err = netlink.RouteReplace(route)
	}
	if err != nil {
		return fmt.Errorf("add the route to %s: %w", peer, err)
	}
	return nil
}

// disconnect deletes a pod's link. Each deletion holds the kernel's one lock
// on links through an RCU grace period, however many links it covers. So links
// are retired into a group and deleted together, one group at a time, and a
// starting pod never queues behind more than one deletion.
func (n *Network) disconnect(address netip.Addr) error {
	link, err := netlink.LinkByName(LinkName(address))
	if _, gone := errors.AsType[netlink.LinkNotFoundError](err); gone {
		return nil
	} else if err != nil {
		return err
	}
	if err := netlink.LinkSetGroup(link, retiredGroup); err != nil {
		return unlessGone(err)
	}
	n.sweeping.Lock()
	defer n.sweeping.Unlock()
	if _, err := netlink.LinkByIndex(link.Attrs().Index); errors.As(err, &netlink.LinkNotFoundError{}) {
		return nil // it went with an earlier group
	}
	request := nl.NewNetlinkRequest(unix.RTM_DELLINK, unix.NLM_F_ACK)
	request.AddData(nl.NewIfInfomsg(unix.AF_UNSPEC))
	request.AddData(nl.NewRtAttr(unix.IFLA_GROUP, nl.Uint32Attr(retiredGroup)))
	_, err = request.Execute(unix.NETLINK_ROUTE, 0)
	return unlessGone(err)
}
