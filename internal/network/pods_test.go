package network_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os/exec"
	"testing"

	"github.com/vishvananda/netlink"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"cluster.local/proa/internal/network/nettest"
	"cluster.local/proa/internal/network/nft"
	"cluster.local/proa/internal/network/podnet"
)

func TestPodsReachEachOtherOnEveryNode(t *testing.T) {
	c := newCluster(t)
	c.Router.Serve(t, 8080)
	var pods []pod
	for i := range c.nodes {
		pods = append(pods, c.addPod(i, "ns", fmt.Sprint("pod", i), nil))
	}
	for _, f := range families {
		for _, from := range pods {
			for _, to := range pods {
				for _, network := range []string{"tcp", "udp"} {
					nettest.Expect(t, from.Ask(network, at(f.of(to.Host), 8080)), to.Name+" sees "+f.of(from.Host).String())
					nettest.Expect(t, who(from.node.Ask(network, at(f.of(to.Host), 8080))), to.Name)
				}
			}
			nettest.Expect(t, from.Ask("tcp", at(f.of(c.Router), 8080)), "router sees "+f.of(from.node.Host).String())
		}
		// Full segments must fit the tunnel.
		conn, err := pods[0].Dial("tcp", at(f.of(pods[2].Host), 8080))
		nettest.Must(t, err)
		nettest.Exchange(conn, "")
		sent, echoed := bytes.Repeat([]byte("proa"), 1<<18), make([]byte, 1<<20)
		go func() { _, _ = conn.Write(sent) }()
		if _, err := io.ReadFull(conn, echoed); err != nil || !bytes.Equal(sent, echoed) {
			t.Errorf("IPv%d: a megabyte did not come back whole: %v", f, err)
		}
		conn.Close()
	}
	for i, want := range []string{"uplink", "proavxlan"} {
		nettest.Must(t, c.nodes[0].Do(func() error {
			way, err := netlink.RouteGet(pods[i+1].Address.AsSlice())
			if err != nil {
				return err
			}
			link, err := netlink.LinkByIndex(way[0].LinkIndex)
			if err == nil && link.Attrs().Name != want {
				t.Errorf("the way to %s is %s, want %s", pods[i+1].Name, link.Attrs().Name, want)
			}
			return err
		}))
	}
}

func TestTheNetworkHeals(t *testing.T) {
	c := newCluster(t)
	client, server := c.addPod(0, "ns", "client", nil), c.addPod(1, "ns", "server", nil)
	c.Router.Serve(t, 8080)
	c.put(web())
	c.back(false, server)
	greeting := "server sees " + client.Address.String()
	c.await(client.Host, family(4).web(), greeting)

	nettest.Must(t, client.node.Do(func() error { return nft.Write((*nft.Table).Delete) }))
	c.await(client.Host, family(4).web(), greeting)
	c.await(client.Host, c.Router.At(8080), "router sees "+client.node.Address.String())

	// Its link loses all routes, and comes back with another address.
	moved := *server.node
	moved.Config.NodeIPs = []netip.Addr{netip.MustParseAddr("192.0.2.99"), moved.Six}
	nettest.Must(t, moved.Do(func() error {
		link, err := netlink.LinkByName("uplink")
		if err != nil {
			return err
		}
		address := func(a netip.Addr) *netlink.Addr {
			return &netlink.Addr{IPNet: &net.IPNet{IP: a.AsSlice(), Mask: net.CIDRMask(24, 32)}}
		}
		return errors.Join(netlink.AddrDel(link, address(moved.Address)), netlink.AddrAdd(link, address(moved.Config.NodeIPs[0])))
	}))
	c.put(describe(&moved))
	c.await(client.Host, family(4).web(), greeting)
}

func TestRoutesAreMendedAfterABurstOfChanges(t *testing.T) {
	c := newCluster(t)
	client, server := c.addPod(0, "ns", "client", nil), c.addPod(1, "ns", "server", nil)
	nettest.Must(t, client.node.Do(func() error {
		busy := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "busy"}}
		err := errors.Join(netlink.LinkAdd(busy), netlink.LinkSetUp(busy))
		for i := 0; err == nil && i < 3000; i++ {
			_, to, _ := net.ParseCIDR(fmt.Sprintf("fd99:%x::/64", i))
			err = netlink.RouteAdd(&netlink.Route{Dst: to, LinkIndex: busy.Index})
		}
		return errors.Join(err, netlink.LinkDel(busy)) // which tells of them all at once
	}))
	for range 3 {
		nettest.Must(t, client.node.Do(func() error {
			_, to, _ := net.ParseCIDR(server.node.Config.PodCIDRs[0].String())
			return netlink.RouteDel(&netlink.Route{Dst: to})
		}))
		c.await(client.Host, server.At(8080), "server sees "+client.Address.String())
	}
}

func TestRemoveLeavesNothing(t *testing.T) {
	lan := nettest.NewLAN(t)
	c := &cluster{LAN: lan, t: t}
	near, far := c.AddNode(t, 0), c.AddNode(t, 1)
	t.Run("running", func(t *testing.T) {
		c.t, c.api = t, fake.NewSimpleClientset(describe(near), describe(far))
		c.start(near)
	})
	near.AddPod(t, "ns", "pod")
	nettest.Must(t, near.Do(func() error {
		err := podnet.Remove()
		links, _ := netlink.LinkList()
		addresses, _ := netlink.AddrList(links[0], netlink.FAMILY_ALL)
		routes, _ := netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{}, 0)
		const own = 5 // a subnet and a default in each family, and link-local
		table, _ := nft.Open()
		defer table.Close()
		chains, _ := table.Chains()
		if len(links) != 2 || len(addresses) != 2 || len(routes) != own || len(chains) > 0 {
			t.Errorf("left: %d links, addresses %v, routes %v, chains %v", len(links), addresses, routes, chains)
		}
		return err
	}))
}

// Administrators, and other software, list all of a machine's rules with nft.
func TestNftCanListEveryKindOfRule(t *testing.T) {
	program, err := exec.LookPath("nft")
	if err != nil {
		t.Skip("nft is not installed")
	}
	c := newCluster(t)
	server, service := c.addPod(0, "ns", "server", nil), web()
	c.nodes[0].AddPod(t, "ns", "published", podnet.HostPort{Protocol: 6, Host: 1, Pod: 1})
	c.put(&networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "egress"}, Spec: networkingv1.NetworkPolicySpec{
		PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeEgress},
	}})
	service.Spec.SessionAffinity, service.Spec.LoadBalancerSourceRanges = corev1.ServiceAffinityClientIP, []string{"192.0.2.0/24"}
	c.back(false, server)
	c.awaitOnly(c.Router, at(c.balance(service)[0], 80), server)
	nettest.Must(t, server.node.Do(func() error {
		listing, err := exec.Command(program, "list", "ruleset").CombinedOutput()
		if err != nil || !bytes.Contains(listing, []byte("@service-clients6")) {
			t.Errorf("%s", listing)
		}
		return err
	}))
}
