package nettest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/network/podnet"
)

// A LAN is a router with two segments, and dual-stack nodes in namespaces of their
// own. The router knows nothing of pods.
type LAN struct {
	Router Host // its addresses are those on segment 0
	nodes  int
}

// onSegment returns both addresses with a last byte.
func onSegment(segment, last int) (four, six netip.Prefix) {
	return netip.MustParsePrefix(fmt.Sprintf("%s.%d/24", []string{"192.0.2", "198.51.100"}[segment], last)),
		netip.MustParsePrefix(fmt.Sprintf("2001:db8:%d::%d/64", segment, last))
}

func plug(name string, segment, last int) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	four, six := onSegment(segment, last)
	for _, p := range []netip.Prefix{four, six} {
		address := &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
		err = errors.Join(err, netlink.AddrAdd(link, &netlink.Addr{IPNet: address, Flags: unix.IFA_F_NODAD}))
	}
	return errors.Join(err, netlink.LinkSetUp(link))
}

// tune makes the current namespace answer at once, and every time.
func tune() (err error) {
	for name, value := range map[string]string{
		"ipv4/ip_forward": "1", "ipv6/conf/all/forwarding": "1", "ipv6/conf/default/accept_dad": "0", "ipv4/icmp_ratemask": "0", "ipv6/icmp/ratelimit": "0",
	} {
		err = errors.Join(err, os.WriteFile("/proc/sys/net/"+name, []byte(value), 0))
	}
	return errors.Join(err, netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}))
}

func bridge(segment int) *netlink.Bridge {
	hardware := net.HardwareAddr{2, 0, 0, 0, 0, byte(segment)}
	return &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: fmt.Sprint("segment", segment), HardwareAddr: hardware}, MulticastSnooping: new(false)}
}

// NewLAN returns a LAN with no node.
func NewLAN(t testing.TB) *LAN {
	t.Helper()
	four, six := onSegment(0, 1)
	l := &LAN{Router: Host{Pod: podnet.Pod{Name: "router", NetNS: NewNamespace(t)}, Address: four.Addr(), Six: six.Addr()}}
	Must(t, l.Router.Do(func() error {
		return errors.Join(tune(), netlink.LinkAdd(bridge(0)), plug(bridge(0).Name, 0, 1), netlink.LinkAdd(bridge(1)), plug(bridge(1).Name, 1, 1))
	}))
	return l
}

// AddNode plugs a node into a segment. The first is node1, with .11 and 10.244.1.0/24.
func (l *LAN) AddNode(t testing.TB, segment int) *Node {
	t.Helper()
	l.nodes++
	four, six := onSegment(segment, 10+l.nodes)
	prefixes := func(four, six string) []netip.Prefix {
		return []netip.Prefix{netip.MustParsePrefix(four), netip.MustParsePrefix(six)}
	}
	n := &Node{Host: Host{Pod: podnet.Pod{Name: fmt.Sprint("node", l.nodes), NetNS: NewNamespace(t)}, Address: four.Addr(), Six: six.Addr()}, Outside: l.Router}
	n.Config = podnet.Config{
		RunDir: t.TempDir(), NodeName: n.Name, NodeIPs: []netip.Addr{n.Address, n.Six},
		PodCIDRs:     prefixes(fmt.Sprintf("10.244.%d.0/24", l.nodes), fmt.Sprintf("fd00:10:244:%d::/64", l.nodes)),
		ClusterCIDRs: prefixes("10.244.0.0/16", "fd00:10:244::/56"), ServiceCIDRs: prefixes("10.96.0.0/12", "fd00:10:96::/112"),
	}
	ns, err := os.Open(n.NetNS)
	Must(t, err)
	defer ns.Close()
	Must(t, n.Do(tune))
	Must(t, l.Router.Do(func() error {
		port := &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: n.Name}, PeerName: "uplink", PeerNamespace: netlink.NsFd(ns.Fd())}
		return errors.Join(netlink.LinkAdd(port), netlink.LinkSetMaster(port, bridge(segment)), netlink.LinkSetUp(port))
	}))
	Must(t, n.Do(func() error {
		four, six := onSegment(segment, 1)
		err := errors.Join(plug("uplink", segment, 10+l.nodes),
			netlink.RouteAdd(&netlink.Route{Gw: four.Addr().AsSlice()}), netlink.RouteAdd(&netlink.Route{Gw: six.Addr().AsSlice()}))
		if err == nil {
			n.Network, err = podnet.New(n.Config, Logger(t))
		}
		return err
	}))
	return n
}

// Cut takes a node's port off its bridge, or puts it back on segment 0.
func (l *LAN) Cut(t testing.TB, n *Node, cut bool) {
	t.Helper()
	Must(t, l.Router.Do(func() error {
		port := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: n.Name}}
		if cut {
			return netlink.LinkSetNoMaster(port)
		}
		return netlink.LinkSetMaster(port, bridge(0))
	}))
}

// Start is the package's Start, for a component that reaches the kernel only from
// the goroutine that runs it.
func (h Host) Start(t testing.TB, run func(context.Context) error) (stop func()) {
	return Start(t, func(ctx context.Context) error { return h.Do(func() error { return run(ctx) }) })
}

// TimedOut ends what Try returns for a connection that was dropped.
const TimedOut = "i/o timeout"

// Try is Ask over TCP, but soon gives up. A slow machine may make it give up on
// a good connection, so wait for what it should return.
func (h Host) Try(address string) (reply string) {
	err := h.Do(func() error {
		conn, err := net.DialTimeout("tcp", address, 200*time.Millisecond)
		if err != nil {
			return err
		}
		defer conn.Close()
		err = conn.SetDeadline(time.Now().Add(time.Second))
		reply = Exchange(conn, "")
		return err
	})
	if err != nil {
		return err.Error()
	}
	return reply
}
