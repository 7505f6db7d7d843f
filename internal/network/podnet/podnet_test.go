package podnet_test

import (
	"fmt"
	"net"
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/network/nettest"
	"cluster.local/proa/internal/network/podnet"
	"cluster.local/proa/internal/nstest"
)

func TestMain(m *testing.M) { nstest.Main(m) }

func TestWhoSeesWhichAddress(t *testing.T) {
	node := nettest.NewNode(t)
	a, b := node.AddPod(t, "ns", "a"), node.AddPod(t, "ns", "b")
	for _, host := range []nettest.Host{a, b, node.Host, node.Outside} {
		host.Serve(t, 80)
	}
	for _, network := range []string{"tcp", "udp"} {
		nettest.Expect(t, a.Ask(network, b.At(80)), "b sees 10.244.0.2")
		nettest.Expect(t, a.Ask(network, node.At(80)), "sees 10.244.0.2")
		nettest.Expect(t, a.Ask(network, node.Outside.At(80)), "sees "+nettest.NodeIP.String())
		nettest.Expect(t, node.Ask(network, a.At(80)), "a sees "+podnet.Gateway(nettest.PodCIDR).String())
	}
	nettest.Expect(t, a.Ask("tcp", "127.0.0.1:80"), "a sees 127.0.0.1")
	nettest.Expect(t, a.Ask("tcp", "10.244.0.99:80"), "no route to host")
	nettest.Must(t, a.Do(func() error {
		link, err := netlink.LinkByName("eth0")
		if err != nil {
			return err
		}
		addresses, err := netlink.AddrList(link, netlink.FAMILY_V6)
		if len(addresses) > 0 {
			t.Errorf("eth0 has IPv6 addresses: %v", addresses)
		}
		return err
	}))
}

func TestForgedSourcesAreDropped(t *testing.T) {
	node := nettest.NewNode(t)
	forger, victim, target := node.AddPod(t, "ns", "forger"), node.AddPod(t, "ns", "victim"), node.AddPod(t, "ns", "target")
	var socket *net.UDPConn
	nettest.Must(t, target.Do(func() (err error) {
		socket, err = net.ListenUDP("udp4", &net.UDPAddr{Port: 80})
		return err
	}))
	defer socket.Close()
	// A veth delivers within the sender's system call, so the honest datagram comes last.
	nettest.Must(t, forger.Do(func() error {
		for _, source := range []netip.Addr{victim.Address, podnet.Gateway(nettest.PodCIDR), nettest.OutsideIP, forger.Address} {
			if err := podnet.AddNodeAddress(source); err != nil {
				return err
			}
			conn, err := net.DialUDP("udp4", &net.UDPAddr{IP: source.AsSlice()}, &net.UDPAddr{IP: target.Address.AsSlice(), Port: 80})
			if err != nil {
				return err
			}
			fmt.Fprintln(conn, source)
			conn.Close()
		}
		return nil
	}))
	nettest.Expect(t, nettest.Exchange(socket, ""), forger.Address.String())
}

func TestLeasesRotateAndSurviveARestart(t *testing.T) {
	node := nettest.NewNode(t)
	node.Config.PodCIDRs[0] = netip.MustParsePrefix("10.244.0.0/29") // five pods
	restart := func() {
		network, err := podnet.New(node.Config, nettest.Logger(t))
		nettest.Must(t, err)
		node.Network = network
	}
	restart()
	kept, gone := node.AddPod(t, "ns", "kept"), node.AddPod(t, "ns", "gone")
	kept.Serve(t, 80)
	for range 2 {
		nettest.Must(t, node.Network.Detach(t.Context(), gone.ID))
	}
	restart()
	for i, want := range []string{"10.244.0.4", "10.244.0.5", "10.244.0.6", "10.244.0.3"} {
		nettest.Expect(t, node.AddPod(t, "ns", fmt.Sprint(i)).Ask("tcp", kept.At(80)), "kept sees "+want)
	}
	_, err := node.Network.Attach(t.Context(), podnet.Pod{ID: "extra", NetNS: nettest.NewNamespace(t)})
	nettest.Expect(t, fmt.Sprint(err), "are in use; delete pods or add a node")
}

func TestPodsComeAndGoInParallel(t *testing.T) {
	node := nettest.NewNode(t)
	node.Serve(t, 80)
	var group errgroup.Group
	for i := range 30 {
		pod := nettest.Host{Pod: podnet.Pod{ID: fmt.Sprint(i), NetNS: nettest.NewNamespace(t)}}
		group.Go(func() error {
			addresses, err := node.Network.Attach(t.Context(), pod.Pod)
			if got := pod.Ask("tcp", node.At(80)); err != nil || got != "sees "+addresses[0].String() {
				t.Errorf("pod at %s got %q and error %v", addresses, got, err)
			}
			return node.Network.Detach(t.Context(), pod.ID)
		})
	}
	nettest.Must(t, group.Wait())
	if links, err := netlink.LinkList(); err != nil || len(links) != 2 {
		t.Errorf("got %d links and error %v, want only lo and the uplink", len(links), err)
	}
}

func BenchmarkAttach(b *testing.B) {
	node := nettest.NewNode(b)
	for b.Loop() {
		b.StopTimer()
		pod := podnet.Pod{ID: "pod", NetNS: nettest.NewNamespace(b)}
		b.StartTimer()
		_, err := node.Network.Attach(b.Context(), pod)
		b.StopTimer()
		nettest.Must(b, err)
		nettest.Must(b, node.Network.Detach(b.Context(), pod.ID))
		b.StartTimer()
	}
}

func TestHostPortsOfOneNumberStayApart(t *testing.T) {
	node := nettest.NewNode(t)
	port := func(address string, protocol uint8) podnet.HostPort {
		on, _ := netip.ParseAddr(address)
		return podnet.HostPort{Address: on, Protocol: protocol, Host: 5432, Pod: 80}
	}
	for name, port := range map[string]podnet.HostPort{"loop": port("127.0.0.1", unix.IPPROTO_TCP), "any": port("", unix.IPPROTO_TCP), "udp": port("192.0.2.2", unix.IPPROTO_UDP)} {
		node.AddPod(t, "ns", name, port).Serve(t, 80)
	}
	nettest.Expect(t, node.Ask("tcp", "127.0.0.1:5432"), "loop sees "+nettest.NodeIP.String())
	nettest.Expect(t, node.Ask("tcp", node.At(5432)), "any sees "+nettest.NodeIP.String())
	nettest.Expect(t, node.Outside.Ask("tcp", node.At(5432)), "any sees "+nettest.OutsideIP.String())
	nettest.Expect(t, node.Outside.Ask("udp", node.At(5432)), "udp sees "+nettest.OutsideIP.String())
	nettest.Expect(t, node.Ask("tcp", node.Outside.At(5432)), "connection refused")
	nettest.Must(t, node.Network.Detach(t.Context(), "sandbox-ns-any"))
	nettest.Expect(t, node.Outside.Ask("tcp", node.At(5432)), "connection refused")
}
