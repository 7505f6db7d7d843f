package mesh_test

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cluster.local/proa/internal/mesh/kinds"
	"cluster.local/proa/internal/mesh/waypoint"
	"cluster.local/proa/internal/network/nettest"
)

// runWaypoint starts the waypoint mesh/waypoint, which answers with what its PROXY header says.
func (c *cluster) runWaypoint() nettest.Host {
	pod := c.run("mesh", "waypoint")
	c.patchPod(pod, `{"metadata": {"labels": {%q: %q, %q: "waypoint"}}}`, waypoint.ManagedLabel, waypoint.ManagedWaypoint, waypoint.NameLabel)
	pod.Listen(c.t, 15088, func(conn *net.TCPConn) {
		head := make([]byte, 16)
		_, _ = io.ReadFull(conn, head)
		body := make([]byte, binary.BigEndian.Uint16(head[14:]))
		if _, err := io.ReadFull(conn, body); err == nil && len(body) > 15 {
			fmt.Fprintf(conn, "%s at %s asks for %s:%d\n", body[15:], net.IP(body[:4]), net.IP(body[4:8]), binary.BigEndian.Uint16(body[10:]))
		}
	})
	service, slice := nettest.Service("mesh", "waypoint", "10.96.1.9"), nettest.Slice("mesh", "waypoint", pod.Address)
	service.Labels = map[string]string{waypoint.ManagedLabel: waypoint.ManagedWaypoint, waypoint.ForLabel: "all"}
	for i := range service.Spec.Ports {
		service.Spec.Ports[i].Port, slice.Ports[i].Port = waypoint.Port, new(int32(waypoint.Port))
	}
	_, err := c.api.DiscoveryV1().EndpointSlices("mesh").Create(c.t.Context(), slice, metav1.CreateOptions{})
	nettest.Must(c.t, err)
	_, err = c.api.CoreV1().Services("mesh").Create(c.t.Context(), service, metav1.CreateOptions{})
	nettest.Must(c.t, err)
	return pod
}

func (c *cluster) patchService(name, patch string) {
	_, err := c.api.CoreV1().Services("mesh").Patch(c.t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	nettest.Must(c.t, err)
}

func TestAWaypointCannotBeSkipped(t *testing.T) { onBothPaths(t, aWaypointCannotBeSkipped) }

func aWaypointCannotBeSkipped(t *testing.T, c *cluster) {
	const use = `{"metadata": {"labels": {"istio.io/use-waypoint": "waypoint"}}}`
	client, server, plain := c.run("mesh", "client"), c.run("mesh", "server"), c.run("plain", "plain")
	asks := func(address string) string {
		return fmt.Sprintf("spiffe://cluster.local/ns/mesh/sa/client at %s asks for %s", client.Address, address)
	}
	c.expose("web", webIP, server.Address)
	c.patchService("web", use)
	c.await(client, webIP+":80", sees(server, client)) // it is missing, and nothing depends on it

	removePolicy := c.apply(kinds.AuthorizationPolicies, "mesh", `{targetRefs: [{kind: Gateway, name: waypoint}], rules: [{}]}`)
	c.awaitLogOf(client, webIP+":80", "depends on the Service's waypoint")
	nettest.Expect(t, client.Ask("tcp", webIP+":80"), reset)

	proxy := c.runWaypoint()
	c.await(client, webIP+":80", asks(webIP+":80"))
	nettest.Expect(t, proxy.Ask("tcp", server.At(8080)), sees(server, proxy))
	nettest.Expect(t, client.Ask("tcp", server.At(9090)), sees(server, client)) // not the Service's port
	for _, from := range []nettest.Host{client, plain} {
		nettest.Expect(t, from.Ask("tcp", server.At(8080)), reset)
		nettest.Expect(t, from.Ask("tcp", proxy.At(15088)), reset)
	}
	c.await(plain, webIP+":80", reset)

	c.patchPod(server, use)
	c.await(client, server.At(9090), asks(server.At(9090)))
	nettest.Expect(t, plain.Ask("tcp", server.At(9090)), reset)
	removePolicy()
	c.await(plain, server.At(8080), sees(server, plain))
}

func TestAGatewayIsCapturedOnlyOnItsWayIntoTheMesh(t *testing.T) {
	c := newCluster(t)
	c.apply(kinds.PeerAuthentications, "mesh", `{mtls: {mode: STRICT}}`)
	gateway, server, plain := c.run("mesh", "gateway"), c.run("mesh", "server"), c.run("plain", "plain")
	c.patchPod(gateway, `{"metadata": {"labels": {%q: %q}}}`, waypoint.ManagedLabel, waypoint.ManagedGateway)
	c.await(plain, gateway.At(8080), sees(gateway, plain))
	c.await(gateway, server.At(8080), sees(server, gateway))
	c.await(gateway, plain.At(81), refused) // the proxy would have accepted, and then reset

	c.label("plain", `"ambient"`)
	c.awaitEnrolled(plain, true)
	c.awaitLogOf(gateway, plain.At(8080), "dst.identity=spiffe://cluster.local/ns/plain/sa/plain")
}

func TestAServiceCanKeepTrafficNear(t *testing.T) {
	c := newCluster(t)
	client, near, far := c.run("mesh", "client"), c.run("mesh", "near"), c.run("plain", "far")
	c.patchPod(far, `{"spec": {"nodeName": "other"}}`)
	c.expose("web", webIP, near.Address, far.Address)
	c.await(client, webIP+":80", sees(far, client))
	c.patchService("web", `{"spec": {"trafficDistribution": "PreferSameNode"}}`)
	streak := 0
	nettest.Await(t, "true", func() string {
		if streak++; client.Ask("tcp", webIP+":80") != sees(near, client) {
			streak = 0
		}
		return fmt.Sprint(streak >= 30)
	})
	c.expose("web", webIP, far.Address)
	c.await(client, webIP+":80", sees(far, client))
	c.patchService("web", `{"spec": {"internalTrafficPolicy": "Local"}}`)
	c.await(client, webIP+":80", reset)
}
