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
// in the host and the node. It lasts for as long as the returned file is open.
func (c *Cluster) makeSwitch(wanted netip.Prefix, n *node) (ns *os.File, err error) {
	err = netns.OnSpareThread(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("make the switch's network namespace: %w", err)
		}
		_ = os.WriteFile("/proc/sys/net/ipv6/conf/default/disable_ipv6", []byte("1"), 0) // absent where the kernel has none
		ns, err = os.Open("/proc/thread-self/ns/net")
		return err
	})
	if err != nil {
		return nil, err
	}
	if err = c.linkHost(wanted, ns); err == nil {
		err = c.linkNode(n, ns)
	}
	if err == nil {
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
		name := linkName(subnet)
		if err = addVeth(name, hostPort, ns); errors.Is(err, unix.EEXIST) {
			err = checkSubnet(subnet, []claim{{subnet, "the host's link " + name}})
			continue
		} else if err != nil {
			return err
		}
		c.Subnet = subnet
		link, err := raise(name, subnet, hostByte)
		if err != nil {
			return err
		}
		return netlink.LinkSetAlias(link, c.alias())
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

func (c *Cluster) linkNode(n *node, ns *os.File) error {
	return netns.DoFile(n.net, func() error {
		if old, err := netlink.LinkByName(nodeLink); err == nil {
			_ = netlink.LinkDel(old) // it led to a switch that is going, and may go first
		}
		if err := addVeth(nodeLink, nodeName, ns); err != nil {
			return err
		}
		if _, err := raise(nodeLink, c.Subnet, nodeByte); err != nil {
			return err
		}
		return errors.Join(raiseLoopback(), netlink.RouteAdd(&netlink.Route{Gw: addressIn(c.Subnet, gatewayByte).AsSlice()}))
	})
}

// bridgePorts runs in the switch.
func (c *Cluster) bridgePorts(ns *os.File) error {
	bridge := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs()}
	bridge.Name = bridgeName
	if err := netlink.LinkAdd(bridge); err != nil {
		return fmt.Errorf("this kernel makes no bridges (%w); load its module with `modprobe bridge`", err)
	}
	if err := addVeth(gatewayLink, gatewayPort, ns); err != nil {
		return err
	}
	for _, name := range []string{hostPort, gatewayPort, nodeName} {
		port, err := netlink.LinkByName(name)
		if err == nil {
			err = errors.Join(netlink.LinkSetMaster(port, bridge), netlink.LinkSetUp(port))
		}
		if err != nil {
			return fmt.Errorf("plug %s into the switch: %w", name, err)
		}
	}
	_, err := raise(gatewayLink, c.Subnet, gatewayByte)
	return errors.Join(err, netlink.LinkSetARPOff(bridge), netlink.LinkSetUp(bridge), raiseLoopback())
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

// raise gives a link its address on the subnet, and brings it up.
func raise(name string, subnet netip.Prefix, last byte) (netlink.Link, error) {
	link, err := netlink.LinkByName(name)
	if err == nil {
		address := &net.IPNet{IP: addressIn(subnet, last).AsSlice(), Mask: net.CIDRMask(subnet.Bits(), 32)}
		err = errors.Join(netlink.AddrAdd(link, &netlink.Addr{IPNet: address}), netlink.LinkSetUp(link))
	}
	if err != nil {
		return nil, fmt.Errorf("set up the link %s: %w", name, err)
	}
	return link, nil
}

func raiseLoopback() error {
	return netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}})
}
