package mesh_test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"cluster.local/proa/internal/mesh/kinds"
	"cluster.local/proa/internal/mesh/model"
	"cluster.local/proa/internal/network/nettest"
)

// traces describes all that capture can leave in a pod.
func traces(t *testing.T, pod nettest.Host) (found string) {
	nettest.Must(t, pod.Do(func() error {
		tables, tablesErr := new(nftables.Conn).ListTables()
		rules, rulesErr := netlink.RuleList(netlink.FAMILY_V4)
		routes, routesErr := netlink.RouteListFiltered(netlink.FAMILY_V4, &netlink.Route{}, netlink.RT_FILTER_TABLE)
		marks, marksErr := os.ReadFile("/proc/sys/net/ipv4/tcp_fwmark_accept")
		found = fmt.Sprintf("%d tables, %d rules, %d routes, marks %s", len(tables), len(rules), len(routes), marks)
		return errors.Join(tablesErr, rulesErr, routesErr, marksErr)
	}))
	return found
}

func TestRunningPodsFollowTheLabels(t *testing.T) {
	c := newCluster(t)
	client, server := c.run("plain", "client"), c.run("plain", "server")
	pristine := traces(t, server)
	if _, err := os.Stat(filepath.Join(c.dir, "mesh-ca.pem")); err == nil || c.proxyPID() != 0 || len(c.istio.Actions()) > 0 {
		t.Error("the mesh is awake with no pod in it")
	}
	early, err := client.Dial("tcp", server.At(8080))
	nettest.Must(t, err)
	nettest.Expect(t, nettest.Exchange(early, ""), sees(server, client))

	for range 2 {
		c.label("plain", `"ambient"`)
		c.awaitEnrolled(client, true)
		c.awaitEnrolled(server, true)
		if !encrypted(t, client, server, server.At(8080)) {
			t.Error("traffic between enrolled pods is plaintext")
		}
		if got := nettest.Exchange(early, "secret"); got == "secret" {
			t.Error("a plaintext connection outlived the enrolment")
		}
		c.label("plain", "null")
		c.awaitEnrolled(client, false)
		c.awaitEnrolled(server, false)
		nettest.Expect(t, traces(t, server), pristine)
		if encrypted(t, client, server, server.At(8080)) {
			t.Error("traffic is still encrypted")
		}
	}

	c.patchPod(client, `{"metadata": {"labels": {%q: "ambient"}}}`, model.ModeLabel)
	c.awaitEnrolled(client, true)
	c.label("plain", `"ambient"`)
	c.awaitEnrolled(server, true)
	c.patchPod(server, `{"metadata": {"labels": {%q: "none"}}}`, model.ModeLabel)
	c.awaitEnrolled(server, false)
	nettest.Expect(t, client.Ask("tcp", server.At(8080)), sees(server, client))
}

func TestTrafficOutlivesTheServerAndStopsWithTheProxy(t *testing.T) {
	c := newCluster(t)
	c.apply(kinds.PeerAuthentications, "mesh", `{mtls: {mode: STRICT}}`)
	client, server, plain := c.run("mesh", "client"), c.run("mesh", "server"), c.run("plain", "plain")
	stream, err := client.Dial("tcp", server.At(8080))
	nettest.Must(t, err)
	nettest.Expect(t, nettest.Exchange(stream, ""), sees(server, client))
	first := c.proxyPID()

	c.stop()
	nettest.Expect(t, client.Ask("tcp", server.At(8080)), sees(server, client))
	nettest.Expect(t, plain.Ask("tcp", server.At(8080)), reset)
	c.start()
	late := c.run("mesh", "late") // its certificate is from the same root
	nettest.Expect(t, late.Ask("tcp", server.At(8080)), sees(server, late))
	nettest.Expect(t, nettest.Exchange(stream, "unbroken"), "unbroken")
	if c.proxyPID() != first {
		t.Error("the proxy was replaced")
	}

	c.killProxy() // one that this server did not start
	c.await(client, server.At(8080), sees(server, client))

	c.stop()
	c.killProxy()
	nettest.Expect(t, client.Ask("tcp", plain.At(8080)), refused)
	nettest.Expect(t, plain.Ask("tcp", server.At(8080)), refused)
	c.start()
	c.await(client, server.At(8080), sees(server, client))
	nettest.Expect(t, plain.Ask("tcp", server.At(8080)), reset)
}

func TestAForcedDeletionLeavesThePolicyInForce(t *testing.T) {
	c := newCluster(t)
	c.apply(kinds.PeerAuthentications, "mesh", `{mtls: {mode: STRICT}}`)
	client, server, plain := c.run("mesh", "client"), c.run("mesh", "server"), c.run("plain", "plain")
	nettest.Must(t, c.api.CoreV1().Pods("mesh").Delete(t.Context(), "server", metav1.DeleteOptions{}))
	c.run("mesh", "later") // by now the proxy has heard of the deletion
	nettest.Expect(t, plain.Ask("tcp", server.At(8080)), reset)
	nettest.Expect(t, client.Ask("tcp", server.At(8080)), sees(server, client))
}

func TestAttachFailsWhenItCannotTell(t *testing.T) {
	c := newCluster(t)
	c.stop()
	c.api.PrependReactor("get", "namespaces", func(clienttesting.Action) (bool, runtime.Object, error) {
		return true, nil, errors.New("the store is down")
	})
	c.start()
	pod := c.create("plain", "pod")
	nettest.Expect(t, fmt.Sprint(c.mesh.Attach(t.Context(), pod.Pod, pod.Address)), "read its namespace: the store is down")
	for range 2 {
		nettest.Must(t, c.mesh.Detach(t.Context(), pod.ID))
	}
}

func TestAPodThatHoldsAMeshPortIsReportedAndJoinsOnceItIsFree(t *testing.T) {
	c := newCluster(t)
	pod := c.run("plain", "pod")
	var squatter net.Listener
	nettest.Must(t, pod.Do(func() (err error) {
		squatter, err = net.Listen("tcp4", ":15008")
		return err
	}))
	c.label("plain", `"ambient"`)
	nettest.Await(t, "true", func() string {
		events, err := c.api.CoreV1().Events("plain").List(t.Context(), metav1.ListOptions{})
		nettest.Must(t, err)
		return fmt.Sprint(len(events.Items) == 1 && strings.Contains(events.Items[0].Message, "15008 free"))
	})
	squatter.Close()
	c.awaitEnrolled(pod, true)
}

func TestAStreamOutlivesItsProxy(t *testing.T) { onBothPaths(t, aStreamOutlivesItsProxy) }

func aStreamOutlivesItsProxy(t *testing.T, c *cluster) {
	client, server := c.run("mesh", "client"), c.run("mesh", "server")
	stream, err := client.Dial("tcp", server.At(8080))
	nettest.Must(t, err)
	nettest.Expect(t, nettest.Exchange(stream, ""), sees(server, client))
	first, lines := c.proxyPID(), 0
	for range 2 {
		old := c.proxyPID()
		nettest.Must(t, syscall.Kill(old, syscall.SIGHUP))
		nettest.Await(t, "true", func() string {
			lines++
			nettest.Expect(t, nettest.Exchange(stream, fmt.Sprint("line ", lines)), fmt.Sprint("line ", lines))
			nettest.Expect(t, client.Ask("tcp", server.At(8080)), sees(server, client))
			pid := c.proxyPID()
			return fmt.Sprint(pid != 0 && pid != old)
		})
	}
	late := c.run("mesh", "late")
	nettest.Expect(t, late.Ask("tcp", server.At(8080)), sees(server, late))
	nettest.Expect(t, nettest.Exchange(stream, "unbroken"), "unbroken")
	nettest.Must(t, syscall.Kill(c.proxyPID(), syscall.SIGKILL)) // the newest is watched, though the first still runs
	c.await(client, server.At(8080), sees(server, client))
	nettest.Expect(t, nettest.Exchange(stream, "still"), "still")
	stream.Close()
	nettest.Await(t, "no such process", func() string { return fmt.Sprint(syscall.Kill(first, 0)) })
}

func TestLostCaptureRulesAreWrittenAgain(t *testing.T) {
	c := newCluster(t)
	c.apply(kinds.PeerAuthentications, "mesh", `{mtls: {mode: STRICT}}`)
	server, plain := c.run("mesh", "server"), c.run("plain", "plain")
	c.awaitEnrolled(server, true)
	flush := func() error {
		conn := new(nftables.Conn)
		conn.FlushRuleset()
		return conn.Flush()
	}
	nettest.Must(t, server.Do(flush))
	c.await(plain, server.At(8080), reset)

	c.stop()
	nettest.Must(t, server.Do(flush))
	nettest.Expect(t, plain.Ask("tcp", server.At(8080)), sees(server, plain))
	c.start()
	c.await(plain, server.At(8080), reset)
}
