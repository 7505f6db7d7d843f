package mesh_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/mesh/kinds"
	"cluster.local/proa/internal/network/nettest"
	"cluster.local/proa/internal/network/podnet"
)

// sniff returns what has crossed a pod's link by the time f returns.
func sniff(t *testing.T, pod nettest.Host, f func()) (seen []byte) {
	link, err := net.InterfaceByName(podnet.LinkName(pod.Address))
	nettest.Must(t, err)
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	nettest.Must(t, err)
	defer unix.Close(fd)
	all := binary.NativeEndian.Uint16([]byte{0, unix.ETH_P_ALL})
	nettest.Must(t, unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: all, Ifindex: link.Index}))
	f()
	for packet := make([]byte, 1<<16); ; {
		n, err := unix.Read(fd, packet)
		if err != nil {
			return seen
		}
		seen = append(seen, packet[:n]...)
	}
}

func encrypted(t *testing.T, client, server nettest.Host, address string) bool {
	t.Helper()
	seen := sniff(t, server, func() { nettest.Expect(t, client.Ask("tcp", address), sees(server, client)) })
	if len(seen) == 0 {
		t.Fatal("nothing crossed the link")
	}
	return !bytes.Contains(seen, []byte(" sees "))
}

func TestTrafficIsEncryptedWithinTheMeshOnly(t *testing.T) {
	c := newCluster(t)
	client, server, plain := c.run("mesh", "client"), c.run("mesh", "server"), c.run("plain", "plain")
	c.Serve(t, 8080)
	c.Outside.Serve(t, 8080)
	c.expose("api", "10.96.0.1", nettest.NodeIP)
	c.expose("web", webIP, server.Address)
	c.expose("none", "10.96.1.2")
	nettest.Await(t, "true", func() string {
		client.Ask("tcp", "10.96.1.2:80")
		return fmt.Sprint(strings.Contains(c.proxyLog(), "no ready endpoint"))
	})
	c.await(client, webIP+":80", sees(server, client))
	c.await(plain, webIP+":80", sees(server, plain))

	for _, path := range []struct {
		from, to nettest.Host
		address  string
		want     bool
	}{
		{client, server, server.At(8080), true},
		{client, server, webIP + ":80", true},
		{client, plain, plain.At(8080), false},
		{plain, server, webIP + ":80", false},
	} {
		if got := encrypted(t, path.from, path.to, path.address); got != path.want {
			t.Errorf("%s to %s: encrypted = %v, want %v", path.from.Name, path.address, got, path.want)
		}
	}
	c.awaitLog("src.identity=spiffe://cluster.local/ns/mesh/sa/client", "dst.identity=spiffe://cluster.local/ns/mesh/sa/server", "direction=inbound")
	c.await(client, "10.96.0.1:80", "sees "+client.Address.String())
	nettest.Expect(t, server.Ask("tcp", webIP+":80"), sees(server, server))
	nettest.Expect(t, server.Ask("tcp", "127.0.0.1:8080"), "server sees 127.0.0.1")
	nettest.Expect(t, client.Ask("udp", webIP+":80"), sees(server, client))
	nettest.Expect(t, client.Ask("tcp", c.Outside.At(8080)), "sees "+nettest.NodeIP.String())
	for _, closed := range []string{server.At(81), server.At(15001), server.At(15006), webIP + ":81"} {
		nettest.Expect(t, client.Ask("tcp", closed), reset)
	}
	nettest.Expect(t, client.Ask("tcp", "127.0.0.1:15001"), reset)
	nettest.Expect(t, plain.Ask("tcp", server.At(15006)), reset)
}

func TestPoliciesAreJudgedAtTheDestination(t *testing.T) {
	onBothPaths(t, policiesAreJudgedAtTheDestination)
}

func policiesAreJudgedAtTheDestination(t *testing.T, c *cluster) {
	friend, stranger, plain := c.run("mesh", "friend"), c.run("mesh", "stranger"), c.run("plain", "plain")
	removeAllow := c.apply(kinds.AuthorizationPolicies, "mesh",
		`{selector: {matchLabels: {app: server}}, rules: [{from: [{source: {principals: [cluster.local/ns/mesh/sa/friend]}}]}]}`)
	server := c.run("mesh", "server") // the policy is in force from its first moment
	nettest.Expect(t, stranger.Ask("tcp", server.At(8080)), reset)
	nettest.Expect(t, plain.Ask("tcp", server.At(8080)), reset)
	nettest.Expect(t, friend.Ask("tcp", server.At(8080)), sees(server, friend))
	nettest.Expect(t, stranger.Ask("tcp", friend.At(8080)), sees(friend, stranger))
	c.awaitLog("src.identity=spiffe://cluster.local/ns/mesh/sa/stranger", "direction=inbound", "ALLOW policies, and none matches")
	removeAllow()
	c.await(plain, server.At(8080), sees(server, plain))

	c.apply(kinds.PeerAuthentications, "istio-system", `{mtls: {mode: STRICT}}`)
	c.await(plain, server.At(9090), reset)
	c.apply(kinds.PeerAuthentications, "mesh", `{selector: {matchLabels: {app: server}}, portLevelMtls: {"9090": {mode: PERMISSIVE}}}`)
	c.await(plain, server.At(9090), sees(server, plain))
	nettest.Expect(t, plain.Ask("tcp", server.At(8080)), reset)
	c.awaitLog("src.workload=plain", "STRICT PeerAuthentication")

	var open []net.Conn
	for _, client := range []nettest.Host{friend, plain} {
		conn, err := client.Dial("tcp", server.At(9090))
		nettest.Must(t, err)
		nettest.Expect(t, nettest.Exchange(conn, ""), sees(server, client))
		open = append(open, conn)
	}
	c.apply(kinds.AuthorizationPolicies, "istio-system", `{action: DENY, rules: [{}]}`)
	for _, conn := range open {
		nettest.Expect(t, nettest.Exchange(conn, ""), reset)
	}
	nettest.Expect(t, c.Ask("tcp", server.At(8080)), "server sees "+podnet.Gateway(nettest.PodCIDR).String()) // a probe
}

func TestLargeTransfersSurviveHalfCloseBesideAStalledStream(t *testing.T) {
	onBothPaths(t, largeTransfersSurviveHalfCloseBesideAStalledStream)
}

func largeTransfersSurviveHalfCloseBesideAStalledStream(t *testing.T, c *cluster) {
	client, server, plain := c.run("mesh", "client"), c.run("mesh", "server"), c.run("plain", "plain")
	server.Listen(t, 81, func(conn *net.TCPConn) { _, _ = io.Copy(conn, rand.NewChaCha8([32]byte{})) })
	server.Listen(t, 82, func(conn *net.TCPConn) { // answers only after the end of the request
		request, _ := io.ReadAll(conn)
		_, _ = conn.Write(request)
	})
	stalled, err := client.Dial("tcp", server.At(81))
	nettest.Must(t, err)
	defer stalled.Close()

	var group errgroup.Group
	for i, size := range []int64{0, 1, 16 << 10, 128 << 10, 10 << 20, 10 << 20} {
		for _, from := range []nettest.Host{client, plain} {
			group.Go(func() error {
				conn, err := from.Dial("tcp", server.At(82))
				if err != nil {
					return err
				}
				defer conn.Close()
				sent, received := sha256.New(), sha256.New()
				_, writeErr := io.CopyN(io.MultiWriter(conn, sent), rand.NewChaCha8([32]byte{byte(i)}), size)
				closeErr := conn.(*net.TCPConn).CloseWrite()
				n, readErr := io.Copy(received, conn)
				if !bytes.Equal(sent.Sum(nil), received.Sum(nil)) {
					t.Errorf("%s sent %d bytes and got %d others back", from.Name, size, n)
				}
				return errors.Join(writeErr, closeErr, readErr)
			})
		}
	}
	nettest.Must(t, group.Wait())
}

func TestAnAnswerBeforeAResetIsDelivered(t *testing.T) {
	onBothPaths(t, anAnswerBeforeAResetIsDelivered)
}

func anAnswerBeforeAResetIsDelivered(t *testing.T, c *cluster) {
	client, server := c.run("mesh", "client"), c.run("mesh", "server")
	server.Listen(t, 81, func(conn *net.TCPConn) {
		_, _ = conn.Read(make([]byte, 1)) // the rest stays unread, so closing resets
		fmt.Fprintln(conn, "go away")
	})
	for range 100 {
		conn, err := client.Dial("tcp", server.At(81))
		nettest.Must(t, err)
		nettest.Expect(t, nettest.Exchange(conn, "a long request"), "go away")
		conn.Close()
	}
}

func TestASlowReaderGetsAllThatADepartedPodSent(t *testing.T) {
	const size = 2 << 20 // fits in a stream's window
	c := newCluster(t)
	client, server := c.run("mesh", "client"), c.run("mesh", "server")
	written := make(chan struct{})
	server.Listen(t, 81, func(conn *net.TCPConn) {
		defer close(written)
		_, _ = conn.Write(make([]byte, size))
	})
	conn, err := client.Dial("tcp", server.At(81))
	nettest.Must(t, err)
	defer conn.Close()
	nettest.AwaitReady(t, written)
	nettest.Must(t, c.mesh.Detach(t.Context(), server.ID))
	nettest.Must(t, c.Network.Detach(t.Context(), server.ID))
	if n, err := io.Copy(io.Discard, conn); n != size || err != nil {
		t.Errorf("got %d bytes and error %v, want %d", n, err, size)
	}
}

func TestARollingUpdateDropsNoRequest(t *testing.T) {
	c := newCluster(t)
	client, old := c.run("mesh", "client"), c.run("mesh", "web0")
	c.expose("web", webIP, old.Address)
	c.await(client, webIP+":80", sees(old, client))
	var finished atomic.Bool
	var round atomic.Int64 // of the load, which is sequential
	var load errgroup.Group
	load.Go(func() error {
		for ; !finished.Load(); round.Add(1) {
			if got := client.Ask("tcp", webIP+":80"); !strings.Contains(got, " sees ") {
				t.Errorf("a request failed: %s", got)
			}
		}
		return nil
	})
	defer func() { finished.Store(true); _ = load.Wait() }()
	for i := range 5 {
		next := c.run("mesh", fmt.Sprint("web", i+1))
		c.expose("web", webIP, old.Address, next.Address)
		c.await(client, webIP+":80", sees(next, client))
		c.expose("web", webIP, next.Address)
		// As a preStop hook would, wait until the old pod gets no more requests.
		streak := 0
		nettest.Await(t, "true", func() string {
			if streak++; client.Ask("tcp", webIP+":80") != sees(next, client) {
				streak = 0
			}
			return fmt.Sprint(streak >= 30)
		})
		seen := round.Load()
		nettest.Await(t, "true", func() string { return fmt.Sprint(round.Load() > seen) })
		nettest.Must(t, c.mesh.Detach(t.Context(), old.ID))
		nettest.Must(t, c.Network.Detach(t.Context(), old.ID))
		old = next
	}
}
