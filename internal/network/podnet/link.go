package podnet

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"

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
// given address: 10.244.0.5 is behind proapod0af40005.
func LinkName(address netip.Addr) string { return fmt.Sprintf("%s%x", linkPrefix, address.AsSlice()) }

// mac derives a locally administered hardware address from an IP address.
func mac(address netip.Addr) net.HardwareAddr {
	return append(net.HardwareAddr{0x0a, 0x58}, address.AsSlice()...)
}

func (n *Network) connect(nsPath string, address netip.Addr) error {
	ns, err := os.Open(nsPath)
	if err != nil {
		return err
	}
	defer ns.Close()

	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MTU, attrs.HardwareAddr = LinkName(address), n.mtu, mac(n.gateway)
	attrs.NumTxQueues, attrs.NumRxQueues = 1, 1 // trimming the default queues waits for RCU
	veth := netlink.NewVeth(attrs)
	veth.PeerName, veth.PeerHardwareAddr, veth.PeerNamespace = podLink, mac(address), netlink.NsFd(ns.Fd())
	if err := netlink.LinkAdd(veth); err != nil {
		return fmt.Errorf("add veth %s: %w", attrs.Name, err)
	}
	if err := raise(veth); err != nil {
		return err
	}
	if err := netns.DoFile(ns, func() error { return n.configurePod(address) }); err != nil {
		return err
	}
	// The kernel notices the carrier in the background and drops packets until
	// it has; reading the link makes it do so now.
	if _, err := netlink.LinkByIndex(veth.Index); err != nil {
		return fmt.Errorf("read veth %s: %w", attrs.Name, err)
	}
	return reach(veth, address, &netlink.Route{Dst: hostNet(address), Scope: netlink.SCOPE_LINK, Src: n.gateway.AsSlice()})
}

// configurePod runs inside the pod's namespace.
func (n *Network) configurePod(address netip.Addr) error {
	if err := netlink.LinkSetUp(linkAt(loopbackIndex)); err != nil {
		return fmt.Errorf("raise lo: %w", err)
	}
	link, err := netlink.LinkByName(podLink)
	if err != nil {
		return fmt.Errorf("find %s: %w", podLink, err)
	}
	if err := netlink.AddrAdd(link, &netlink.Addr{IPNet: hostNet(address)}); err != nil {
		return fmt.Errorf("add address %s: %w", address, err)
	}
	if err := raise(link); err != nil {
		return err
	}
	return reach(link, n.gateway, &netlink.Route{Gw: n.gateway.AsSlice(), Flags: unix.RTNH_F_ONLINK})
}

// raise brings a link up without IPv6, so it gets no link-local address.
func raise(link netlink.Link) error {
	name := link.Attrs().Name
	err := os.WriteFile("/proc/sys/net/ipv6/conf/"+name+"/disable_ipv6", []byte("1"), 0)
	if err == nil || errors.Is(err, fs.ErrNotExist) { // a kernel without IPv6
		err = netlink.LinkSetUp(link)
	}
	if err != nil {
		return fmt.Errorf("raise %s: %w", name, err)
	}
	return nil
}

// reach adds a route by the link, whose other end has the address peer. The
// neighbour entry is permanent, so the first packet waits for no ARP.
func reach(link netlink.Link, peer netip.Addr, route *netlink.Route) error {
	route.LinkIndex = link.Attrs().Index
	err := netlink.NeighSet(&netlink.Neigh{LinkIndex: route.LinkIndex, State: netlink.NUD_PERMANENT, IP: peer.AsSlice(), HardwareAddr: mac(peer)})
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

func unlessGone(err error) error {
	if errors.Is(err, unix.ENODEV) {
		return nil
	}
	return err
}
