package podnet

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/network/nft"
)

const (
	// loopbackIndex is the index of lo in every network namespace.
	loopbackIndex = 1
	// Routes carry these as their protocol, by which they are found again.
	nodeRoutes netlink.RouteProtocol = 0x70
	peerRoutes netlink.RouteProtocol = 0x71
	// ownAddress is the metric of the addresses that proa gives to lo, and marks them.
	ownAddress = 0x70726f61
)

func linkAt(index int) netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: index}}
}

func ipNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}

func hostNet(address netip.Addr) *net.IPNet {
	return ipNet(netip.PrefixFrom(address, address.BitLen()))
}

// dump lists again if the kernel's table changed while it was being read.
func dump[T any](list func() ([]T, error)) ([]T, error) {
	for {
		if found, err := list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			return found, err
		}
	}
}

func setSysctl(name, value string) error {
	return os.WriteFile("/proc/sys/net/"+name, []byte(value), 0)
}

// AddNodeAddress makes the node answer at an address, on whichever link asks.
// The address is never chosen as the source of other traffic.
func AddNodeAddress(address netip.Addr) error {
	added := &netlink.Addr{IPNet: hostNet(address), Scope: unix.RT_SCOPE_HOST}
	if address.Is6() { // which has no such scope, but passes over a deprecated address
		added.Flags, added.ValidLft = unix.IFA_F_NODAD, -1
	}
	// This route changes nothing, as the kernel's own comes first. It is the record that Remove reads.
	record := &netlink.Route{Dst: hostNet(address), LinkIndex: loopbackIndex, Protocol: nodeRoutes, Priority: ownAddress}
	err := netlink.RouteReplace(record)
	if err == nil {
		err = netlink.AddrReplace(linkAt(loopbackIndex), added)
	}
	if err != nil {
		return fmt.Errorf("add %s to lo: %w", address, err)
	}
	return nil
}

func prepareNode(cfg Config) error {
	for i, own := range cfg.PodCIDRs {
		uplink, err := LinkOf(cfg.NodeIPs[i])
		if err != nil {
			return err
		}
		if err := AddNodeAddress(Gateway(own)); err != nil {
			return err
		}
		for _, route := range []*netlink.Route{
			// Without this, packets for a pod or a node that has gone would take the default route.
			{Dst: ipNet(cfg.ClusterCIDRs[i]), Type: unix.RTN_UNREACHABLE},
			// The node's own clients need a route to a Service, if only to be translated.
			{Dst: ipNet(cfg.ServiceCIDRs[i]), LinkIndex: uplink.Attrs().Index, Src: cfg.NodeIPs[i].AsSlice()},
		} {
			route.Protocol = nodeRoutes
			if err := netlink.RouteReplace(route); err != nil {
				return fmt.Errorf("add the route for %s: %w", route.Dst, err)
			}
		}
		if err := forward(own.Addr(), uplink.Attrs().Name); err != nil {
			return err
		}
	}
	return nil
}

func forward(like netip.Addr, uplink string) error {
	if like.Is4() {
		return setSysctl("ipv4/ip_forward", "1")
	}
	// A machine that forwards stops listening to routers, and so loses its default route, unless told otherwise.
	listens := "ipv6/conf/" + uplink + "/accept_ra"
	if value, _ := os.ReadFile("/proc/sys/net/" + listens); string(value) == "1\n" {
		if err := setSysctl(listens, "2"); err != nil {
			return err
		}
	}
	return setSysctl("ipv6/conf/all/forwarding", "1")
}

func routesOf(protocol netlink.RouteProtocol) ([]netlink.Route, error) {
	return dump(func() ([]netlink.Route, error) {
		return netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Protocol: protocol}, netlink.RT_FILTER_PROTOCOL)
	})
}

// Remove takes all of proa's links, addresses, routes and rules out of the current
// network namespace. It leaves forwarding on, as others may have come to need it.
func Remove() error {
	links, err := dump(netlink.LinkList)
	for _, link := range links {
		if name := link.Attrs().Name; strings.HasPrefix(name, linkPrefix) || name == tunnelName {
			err = errors.Join(err, unlessGone(netlink.LinkDel(link)))
		}
	}
	for _, protocol := range []netlink.RouteProtocol{nodeRoutes, peerRoutes} {
		routes, listErr := routesOf(protocol)
		err = errors.Join(err, listErr)
		for _, route := range routes {
			if route.Priority == ownAddress {
				err = errors.Join(err, unlessGone(netlink.AddrDel(linkAt(loopbackIndex), &netlink.Addr{IPNet: route.Dst})))
			}
			err = errors.Join(err, deleteRoute(route))
		}
	}
	return errors.Join(err, nft.Write((*nft.Table).Delete))
}

func deleteRoute(route netlink.Route) error {
	route.Flags = 0 // the kernel refuses some that it reports
	return unlessGone(netlink.RouteDel(&route))
}

func unlessGone(err error) error {
	if errors.Is(err, unix.ENODEV) || errors.Is(err, unix.ESRCH) || errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EADDRNOTAVAIL) {
		return nil
	}
	return err
}
