// Package nettest builds a node and pods out of network namespaces, for tests
// that send real packets. The test binary must run under nstest.Main.
package nettest

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/netns"
	"cluster.local/proa/internal/network/podnet"
)

// Patience bounds every wait for something that should happen.
const Patience = 20 * time.Second

// The addresses of the test node. Outside is its router, which knows nothing of pods.
var (
	NodeIP      = netip.MustParseAddr("192.0.2.2")
	OutsideIP   = netip.MustParseAddr("192.0.2.1")
	PodCIDR     = netip.MustParsePrefix("10.244.0.0/24")
	ClusterCIDR = netip.MustParsePrefix("10.244.0.0/16")
	ServiceCIDR = netip.MustParsePrefix("10.96.0.0/12")
)

// A Host is a network namespace: a pod, the router, or with no path, the node.
type Host struct {
	podnet.Pod
	Address netip.Addr
	Six     netip.Addr // on a LAN
}

// A Node is the test's own namespace, made ready for pods.
type Node struct {
	Host
	Config  podnet.Config
	Network *podnet.Network
	Outside Host
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Logger writes to the test's output.
func Logger(t testing.TB) *slog.Logger { return slog.New(slog.NewTextHandler(t.Output(), nil)) }

// NewNode gives the test's namespace an uplink and a pod network.
func NewNode(t testing.TB) *Node {
	t.Helper()
	n := &Node{
		Host: Host{Address: NodeIP},
		Config: podnet.Config{
			RunDir: t.TempDir(), NodeIPs: []netip.Addr{NodeIP},
			PodCIDRs: []netip.Prefix{PodCIDR}, ClusterCIDRs: []netip.Prefix{ClusterCIDR}, ServiceCIDRs: []netip.Prefix{ServiceCIDR},
		},
		Outside: Host{Pod: podnet.Pod{NetNS: NewNamespace(t)}, Address: OutsideIP},
	}
	outside, err := os.Open(n.Outside.NetNS)
	Must(t, err)
	defer outside.Close()
	uplink := &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "uplink"}, PeerName: "uplink", PeerNamespace: netlink.NsFd(outside.Fd())}
	Must(t, netlink.LinkAdd(uplink))
	t.Cleanup(func() { Must(t, netlink.LinkDel(uplink)) })
	for _, host := range []Host{n.Outside, n.Host} {
		Must(t, host.Do(host.raiseUplink))
	}
	Must(t, netlink.RouteAdd(&netlink.Route{Gw: OutsideIP.AsSlice()}))
	// Otherwise refusals of UDP would go missing after the first few.
	Must(t, os.WriteFile("/proc/sys/net/ipv4/icmp_ratemask", []byte("0"), 0))
	n.Network, err = podnet.New(n.Config, Logger(t))
	Must(t, err)
	return n
}

func (h Host) raiseUplink() error {
	link, err := netlink.LinkByName("uplink")
	if err != nil {
		return err
	}
	if err := netlink.AddrAdd(link, &netlink.Addr{IPNet: &net.IPNet{IP: h.Address.AsSlice(), Mask: net.CIDRMask(24, 32)}}); err != nil {
		return err
	}
	return netlink.LinkSetUp(link)
}

// NewNamespace returns the path of a network namespace that ends with the test.
func NewNamespace(t testing.TB) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "net")
	Must(t, os.WriteFile(path, nil, 0o600))
	Must(t, netns.OnSpareThread(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return err
		}
		return unix.Mount("/proc/thread-self/ns/net", path, "", unix.MS_BIND, "")
	}))
	t.Cleanup(func() { Must(t, unix.Unmount(path, unix.MNT_DETACH)) })
	return path
}

// AddPod attaches a new namespace to the node until the test ends.
func (n *Node) AddPod(t testing.TB, namespace, name string, ports ...podnet.HostPort) Host {
	t.Helper()
	id := namespace + "-" + name
	pod := podnet.Pod{ID: "sandbox-" + id, PodUID: "uid-" + id, Namespace: namespace, Name: name, NetNS: NewNamespace(t)}
	t.Cleanup(func() { Must(t, n.Do(func() error { return n.Network.Detach(context.Background(), pod.ID) })) })
	var addresses []netip.Addr
	Must(t, n.Do(func() (err error) {
		addresses, err = n.Network.Attach(t.Context(), pod, ports...)
		return err
	}))
	return Host{Pod: pod, Address: addresses[0], Six: append(addresses, netip.Addr{})[1]}
}

// Do runs f in the host's namespace.
func (h Host) Do(f func() error) error {
	if h.NetNS == "" {
		return f()
	}
	return netns.Do(h.NetNS, f)
}

// At returns a port of the host, for Dial.
func (h Host) At(port uint16) string { return netip.AddrPortFrom(h.Address, port).String() }

// Dial connects from the host. The connection times out after Patience.
func (h Host) Dial(network, address string) (conn net.Conn, err error) {
	err = h.Do(func() error {
		if conn, err = net.DialTimeout(network, address, Patience); err != nil {
			return err
		}
		return conn.SetDeadline(time.Now().Add(Patience))
	})
	return conn, err
}

// Listen accepts TCP connections on the host until the test ends, and closes
// each when handle returns.
func (h Host) Listen(t testing.TB, port uint16, handle func(*net.TCPConn)) {
	t.Helper()
	var listener *net.TCPListener
	Must(t, h.Do(func() (err error) {
		listener, err = net.ListenTCP("tcp", &net.TCPAddr{Port: int(port)})
		return err
	}))
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.AcceptTCP()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
}

// Serve greets each TCP client and answers each datagram with the line
// "NAME sees ADDRESS". Over TCP it then echoes.
func (h Host) Serve(t testing.TB, port uint16) {
	t.Helper()
	h.Listen(t, port, func(conn *net.TCPConn) {
		fmt.Fprintf(conn, "%s sees %s\n", h.Name, conn.RemoteAddr().(*net.TCPAddr).IP)
		_, _ = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{conn})
	})
	h.serveUDP(t, netip.AddrPortFrom(h.Address, port))
	if h.Six.IsValid() {
		h.serveUDP(t, netip.AddrPortFrom(h.Six, port))
	}
}

func (h Host) serveUDP(t testing.TB, at netip.AddrPort) {
	var socket *net.UDPConn
	Must(t, h.Do(func() (err error) {
		socket, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(at))
		return err
	}))
	t.Cleanup(func() { socket.Close() })
	go func() {
		for buffer := make([]byte, 64); ; {
			_, client, err := socket.ReadFromUDP(buffer)
			if err != nil {
				return
			}
			_, _ = socket.WriteToUDP(fmt.Appendf(nil, "%s sees %s\n", h.Name, client.IP), client)
		}
	}()
}

// Ask connects to what Serve started and returns its line, or the error's text.
func (h Host) Ask(network, address string) string {
	conn, err := h.Dial(network, address)
	if err != nil {
		return err.Error()
	}
	defer conn.Close()
	if network == "udp" {
		return Exchange(conn, "?")
	}
	return Exchange(conn, "")
}

// Exchange sends text, if any, and returns the next line or the error's text.
func Exchange(conn net.Conn, text string) string {
	if text != "" {
		if _, err := fmt.Fprintln(conn, text); err != nil {
			return err.Error()
		}
	}
	line, err := bufio.NewReader(conn).ReadString('\n')
	if err != nil {
		return err.Error()
	}
	return strings.TrimSpace(line)
}

// Expect fails the test unless got ends in want.
func Expect(t testing.TB, got, want string) {
	t.Helper()
	if !strings.HasSuffix(got, want) {
		t.Fatalf("got %q, want %q", got, want)
	}
}

// Await calls observe until its result ends in want.
func Await(t testing.TB, want string, observe func() string) {
	t.Helper()
	tick := time.NewTicker(time.Millisecond)
	defer tick.Stop()
	got := observe()
	for deadline := time.Now().Add(Patience); !strings.HasSuffix(got, want) && time.Now().Before(deadline); got = observe() {
		<-tick.C
	}
	Expect(t, got, want)
}

// Start runs a component until the returned function is called or the test ends.
func Start(t testing.TB, run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := run(ctx); err != nil {
			t.Error(err)
		}
	}()
	stop = func() { cancel(); <-done }
	t.Cleanup(stop)
	return stop
}

// AwaitReady waits for a channel to close.
func AwaitReady(t testing.TB, ready <-chan struct{}) {
	t.Helper()
	select {
	case <-ready:
	case <-time.After(Patience):
		t.Fatal("the component did not become ready")
	}
}
