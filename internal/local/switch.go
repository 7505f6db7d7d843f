package local

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/netns"
)

// The switch is a network namespace with a bridge. It has a port for the host
// (.1), one for the gateway (.2), where the relay listens, and one for each node
// (from .11). The gateway is a link of its own and not the bridge itself, on
// which TPROXY stops working as soon as anyone loads br_netfilter.
const (
	bridgeName  = "bridge"
	hostPort    = "host"
	gatewayPort = "relay"
	gatewayLink = "gateway"
	nodeLink    = "eth0"
)

// makeSwitch makes the switch on the wanted subnet, or on a free one, and plugs
// in the host. It lasts for as long as the returned file is open.
func (c *Cluster) makeSwitch(wanted netip.Prefix) (ns *os.File, err error) {
	err = netns.OnSpareThread(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("make the switch's network namespace: %w", err)
		}
		c.prepareIPv6()
		ns, err = os.Open("/proc/thread-self/ns/net")
		return err
	})
	if err != nil {
		return nil, err
	}
	if err = c.linkHost(wanted, ns); err == nil {
		err = netns.DoFile(ns, func() error { return c.bridgePorts(ns) })
	}
	if err != nil {
		ns.Close()
		return nil, err
	}
	return ns, nil
}

func (c *Cluster) linkHost(wanted netip.Prefix, ns *os.File) error {
	taken, err := claims()
	if err != nil {
		return err
	}
	candidates := subnets(c.Subnet)
	if wanted.IsValid() {
		candidates = slices.Values([]netip.Prefix{wanted})
	}
	for subnet := range candidates {
		if err = checkSubnet(subnet, taken); err != nil {
			continue
		}
		if c.Rootless { // It may not touch the host's network.
			c.Subnet = subnet
			return nil
		}
		name := linkName(subnet)
		if err = addVeth(name, hostPort, ns); errors.Is(err, unix.EEXIST) {
			err = checkSubnet(subnet, []claim{{subnet, "the host's link " + name}})
			continue
		} else if err != nil {
			return err
		}
		c.Subnet = subnet
		link, err := netlink.LinkByName(name)
		if err == nil {
			err = netlink.LinkSetAlias(link, c.alias())
		}
		if err != nil {
			return err
		}
		return c.raise(name, hostByte)
	}
	return err
}

// alias marks the host's link as this cluster's.
func (c *Cluster) alias() string {
	return "proa cluster " + c.ID + " " + c.Dir[max(len(c.Dir)-200, 0):]
}

// hostLink returns the host's link to the cluster, or nil.
func (c *Cluster) hostLink() netlink.Link {
	if !c.Subnet.IsValid() {
		return nil
	}
	if link, err := netlink.LinkByName(linkName(c.Subnet)); err == nil && link.Attrs().Alias == c.alias() {
		return link
	}
	return nil
}

func (c *Cluster) unlinkHost() error {
	if link := c.hostLink(); link != nil {
		// It may be going by itself, along with the switch.
		if err := netlink.LinkDel(link); err != nil && !errors.Is(err, unix.ENODEV) {
			return fmt.Errorf("delete the link %s: %w", link.Attrs().Name, err)
		}
	}
	return nil
}

// prepareIPv6 runs in a new namespace. Addresses are given by plan, so the second
// that the kernel would spend on looking for a duplicate is saved.
func (c *Cluster) prepareIPv6() {
	setting, value := "disable_ipv6", "1"
	if c.IPFamily == IPv6 || c.IPFamily == Dual {
		setting, value = "accept_dad", "0"
	}
	_ = os.WriteFile("/proc/sys/net/ipv6/conf/default/"+setting, []byte(value), 0) // absent where the kernel has none
}

// plug connects a node to the switch, in the place of any link that either had.
func (c *Cluster) plug(m member, n *node, ns *os.File) error {
	drop := func(name string) {
		if old, err := netlink.LinkByName(name); err == nil {
			_ = netlink.LinkDel(old) // Its other end is going, and may take it first.
		}
	}
	err := netns.DoFile(ns, func() error { drop(m.name()); return nil })
	if err == nil {
		err = netns.DoFile(n.net, func() error {
			if drop(nodeLink); len(c.switchSubnets()) > 1 {
				c.prepareIPv6()
			}
			return c.linkNode(m, ns)
		})
	}
	if err != nil {
		return err
	}
	return netns.DoFile(ns, func() error { return enslave(m.name()) })
}

// linkNode runs in the node.
func (c *Cluster) linkNode(m member, ns *os.File) error {
	if err := addVeth(nodeLink, m.name(), ns); err != nil {
		return err
	}
	if err := errors.Join(c.raise(nodeLink, m.lastByte()), raiseLoopback()); err != nil {
		return err
	}
	for _, subnet := range c.switchSubnets() {
		if err := netlink.RouteAdd(&netlink.Route{Gw: addressIn(subnet, gatewayByte).AsSlice()}); err != nil {
			return fmt.Errorf("give %s its default route: %w", m.name(), err)
		}
	}
	return nil
}

// enslave runs in the switch, and makes a link a port of its bridge.
func enslave(name string) error {
	bridge, bridgeErr := netlink.LinkByName(bridgeName)
	port, err := netlink.LinkByName(name)
	if err = errors.Join(bridgeErr, err); err == nil {
		err = errors.Join(netlink.LinkSetMaster(port, bridge), netlink.LinkSetUp(port))
	}
	if err != nil {
		return fmt.Errorf("plug %s into the switch: %w", name, err)
	}
	return nil
}

// bridgePorts runs in the switch.
func (c *Cluster) bridgePorts(ns *os.File) error {
	bridge := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs(), MulticastSnooping: new(false)}
	bridge.Name = bridgeName
	if err := netlink.LinkAdd(bridge); err != nil {
		return fmt.Errorf("this kernel makes no bridges (%w); load its module with `modprobe bridge`", err)
	}
	if err := addVeth(gatewayLink, gatewayPort, ns); err != nil {
		return err
	}
	if !c.Rootless {
		if err := enslave(hostPort); err != nil {
			return err
		}
	}
	return errors.Join(enslave(gatewayPort), c.raise(gatewayLink, gatewayByte), netlink.LinkSetARPOff(bridge), netlink.LinkSetUp(bridge), raiseLoopback())
}

func addVeth(name, peer string, peerNamespace *os.File) error {
	veth := netlink.NewVeth(netlink.NewLinkAttrs())
	veth.Name, veth.PeerName, veth.PeerNamespace = name, peer, netlink.NsFd(peerNamespace.Fd())
	err := netlink.LinkAdd(veth)
	if errors.Is(err, unix.EOPNOTSUPP) {
		return errors.New("this kernel makes no veth links; load its module with `modprobe veth`")
	} else if err != nil {
		return fmt.Errorf("make the link %s: %w", name, err)
	}
	return nil
}

// raise gives a link its address on each subnet, and brings it up.
func (c *Cluster) raise(name string, last byte) error {
	link, err := netlink.LinkByName(name)
	if err == nil { // The same each time, so that no neighbour is left with a stale one.
		err = netlink.LinkSetHardwareAddr(link, net.HardwareAddr{0x02, 'p', 'r', 'o', 'a', last})
	}
	for _, subnet := range c.switchSubnets() {
		if err != nil {
			break
		}
		address := &netlink.Addr{IPNet: &net.IPNet{IP: addressIn(subnet, last).AsSlice(), Mask: net.CIDRMask(subnet.Bits(), subnet.Addr().BitLen())}}
		if subnet.Addr().Is6() {
			// The host may have IPv6 off by default. This link is ours.
			_ = os.WriteFile("/proc/sys/net/ipv6/conf/"+name+"/disable_ipv6", []byte("0"), 0)
			address.Flags = unix.IFA_F_NODAD
		}
		if err = netlink.AddrAdd(link, address); err != nil {
			err = fmt.Errorf("add %s: %w", address.IPNet, err)
		}
	}
	if err == nil {
		err = netlink.LinkSetUp(link)
	}
	if err != nil {
		return fmt.Errorf("set up the link %s: %w", name, err)
	}
	return nil
}

func raiseLoopback() error {
	return netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}})
}
