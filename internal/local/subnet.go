package local

import (
	"errors"
	"fmt"
	"iter"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// The ranges inside a cluster. The host never sees them, so all clusters have the same.
var (
	podCIDR     = netip.MustParsePrefix("10.244.0.0/16")
	serviceCIDR = netip.MustParsePrefix("10.96.0.0/12")
)

// The last byte of each address on a cluster's subnet.
const (
	hostByte    = 1
	gatewayByte = 2
	nodeBytes   = 10 // plus the node's number
	// LoadBalancer Services get theirs from these.
	firstPoolByte, lastPoolByte = 200, 250
)

func addressIn(subnet netip.Prefix, last byte) netip.Addr {
	bytes := subnet.Addr().AsSlice()
	bytes[len(bytes)-1] = last
	address, _ := netip.AddrFromSlice(bytes)
	return address
}

// An IPFamily says which addresses a cluster's nodes, pods and Services have. It is a flag's value.
type IPFamily string

// The families. Empty is IPv4.
const (
	IPv4 IPFamily = "ipv4"
	IPv6 IPFamily = "ipv6"
	Dual IPFamily = "dual"
)

func (f IPFamily) String() string { return string(f) }

// Type implements pflag.Value.
func (IPFamily) Type() string { return "string" }

// Set implements pflag.Value.
func (f *IPFamily) Set(text string) error {
	if *f = IPFamily(text); *f != IPv4 && *f != IPv6 && *f != Dual {
		return errors.New("use ipv4, ipv6 or dual")
	}
	return nil
}

// switchSubnets are the subnet and, if the cluster has IPv6, a private /64 that is
// made from it, and so is as free.
func (c *Cluster) switchSubnets() []netip.Prefix {
	if !c.Subnet.IsValid() {
		return nil
	} else if c.IPFamily != IPv6 && c.IPFamily != Dual {
		return []netip.Prefix{c.Subnet}
	}
	b := c.Subnet.Addr().As4()
	return []netip.Prefix{c.Subnet, netip.PrefixFrom(netip.AddrFrom16([16]byte{0xfd, 0x70, 0x72, 0x6f, 0x61, b[0], b[1], b[2]}), 64)}
}

// podSubnets are those that the cluster knows of. With IPv6 alone, nodes still use
// IPv4 towards the relay.
func (c *Cluster) podSubnets() []netip.Prefix {
	subnets := c.switchSubnets()
	if c.IPFamily == IPv6 && len(subnets) > 0 {
		return subnets[1:]
	}
	return subnets
}

// A claim is a range of addresses that something else has.
type claim struct {
	prefix netip.Prefix
	owner  string
}

var ownClaims = []claim{{podCIDR, "the cluster's pods"}, {serviceCIDR, "the cluster's Services"}}

// claims returns the ranges that a subnet must stay clear of.
func claims() ([]claim, error) {
	found := slices.Clone(ownClaims)
	routes, err := netlink.RouteListFiltered(netlink.FAMILY_V4, &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil, fmt.Errorf("read the host's routes: %w", err)
	}
	for _, route := range routes {
		// Wider routes are default routes, which VPNs split in halves.
		if prefix, err := netip.ParsePrefix(route.Dst.String()); err == nil && prefix.Bits() >= 8 {
			owner := "a route of the host"
			if link, err := netlink.LinkByIndex(route.LinkIndex); err == nil {
				owner = "the host's link " + link.Attrs().Name
			}
			found = append(found, claim{prefix, owner})
		}
	}
	return found, nil
}

// checkSubnet says why a subnet cannot be used, if it cannot.
func checkSubnet(subnet netip.Prefix, taken []claim) error {
	if !subnet.Addr().Is4() || subnet.Bits() != 24 || subnet != subnet.Masked() || !subnet.Addr().IsGlobalUnicast() {
		return fmt.Errorf("%s cannot be a cluster's subnet; give --subnet an IPv4 /24, such as 172.28.0.0/24", subnet)
	}
	for _, c := range taken {
		if c.prefix.Overlaps(subnet) {
			return fmt.Errorf("the address range %s is in use (%s has %s); choose a free one with --subnet", subnet, c.owner, c.prefix)
		}
	}
	return nil
}

// subnets yields the candidates, the last one used first. They come from each
// of the three private ranges, since a VPN may take a whole one.
func subnets(last netip.Prefix) iter.Seq[netip.Prefix] {
	return func(yield func(netip.Prefix) bool) {
		if last.IsValid() && !yield(last) {
			return
		}
		for _, base := range [][2]byte{{172, 28}, {10, 213}, {192, 168}} {
			for third := byte(100); third < 250; third++ {
				if !yield(netip.PrefixFrom(netip.AddrFrom4([4]byte{base[0], base[1], third, 0}), 24)) {
					return
				}
			}
		}
	}
}

// linkName is the host's link to a subnet. Making it is what takes the subnet,
// so two clusters that start at once cannot both have it.
func linkName(subnet netip.Prefix) string {
	return fmt.Sprintf("proa%x", subnet.Addr().AsSlice()[:3])
}
