package mesh_test

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cluster.local/proa/internal/mesh/kinds"
	"cluster.local/proa/internal/network/nettest"
)

// dnsIP has what a test serves there, if anything.
var dnsIP = nettest.NodeIP

func lookUp(t *testing.T, from nettest.Host, name string) (address netip.Addr) {
	resolver := net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return from.Dial("udp", netip.AddrPortFrom(dnsIP, 53).String())
	}}
	nettest.Await(t, "<nil>", func() string {
		found, err := resolver.LookupNetIP(t.Context(), "ip4", name)
		if err == nil {
			address = found[0].Unmap()
		}
		return fmt.Sprint(err)
	})
	return address
}

func TestAServiceEntryGivesEndpointsAName(t *testing.T) {
	c := newCluster(t)
	c.Serve(t, 53)
	c.Outside.Serve(t, 8080)
	c.apply(kinds.WorkloadEntries, "mesh", fmt.Sprintf(`{address: %s, labels: {app: db}, ports: {sql: 8080}}`, nettest.OutsideIP))
	c.apply(kinds.ServiceEntries, "mesh", `{hosts: [db.example], resolution: STATIC, ports: [{name: sql, number: 5432, targetPort: 9090}], workloadSelector: {labels: {app: db}}}`)
	client, db := c.run("mesh", "client"), c.run("mesh", "db")
	nettest.Expect(t, client.Ask("udp", netip.AddrPortFrom(dnsIP, 53).String()), "sees "+client.Address.String()) // passed on

	address := netip.AddrPortFrom(lookUp(t, client, "DB.example."), 5432).String()
	c.await(client, address, "sees "+nettest.NodeIP.String())
	c.patchPod(db, `{"status": {"conditions": [{"type": "Ready", "status": "True"}]}}`)
	c.await(client, address, sees(db, client))
	c.awaitLog("dst.service=db.example", "dst.identity=spiffe://cluster.local/ns/mesh/sa/db")

	c.apply(kinds.AuthorizationPolicies, "mesh", `{targetRefs: [{kind: ServiceEntry, name: policy}]}`)
	c.awaitLogOf(client, address, "nothing can enforce")
}

func TestAPolicyOnAPlainEntryFailsClosed(t *testing.T) {
	c := newCluster(t)
	c.Serve(t, 53)
	c.apply(kinds.ServiceEntries, "mesh", `{hosts: [api.example, "*.wild.example"], addresses: [192.0.2.128/25], resolution: NONE, ports: [{name: https, number: 443}]}`)
	c.apply(kinds.AuthorizationPolicies, "mesh", `{targetRefs: [{kind: ServiceEntry, name: policy}]}`)
	client := c.run("mesh", "client")
	c.awaitLogOf(client, netip.AddrPortFrom(lookUp(t, client, "api.example."), 443).String(), "nothing can enforce")
	c.awaitLogOf(client, netip.AddrPortFrom(lookUp(t, client, "a.b.wild.example."), 443).String(), "dst.service=*.wild.example")
	c.awaitLog(`dst.service=\*.wild.example`, "nothing can enforce")
	c.awaitLogOf(client, "192.0.2.200:443", "ServiceEntry's range")
}

func TestAnEntryGoesThroughItsWaypoint(t *testing.T) {
	onBothPaths(t, func(t *testing.T, c *cluster) {
		c.Serve(t, 53)
		c.apply(kinds.ServiceEntries, "mesh", `{hosts: [api.example], resolution: DNS, ports: [{name: https, number: 443}]}`)
		client := c.run("mesh", "client")
		c.runWaypoint()
		_, err := c.api.CoreV1().Namespaces().Patch(t.Context(), "mesh", types.MergePatchType, []byte(`{"metadata": {"labels": {"istio.io/use-waypoint": "waypoint"}}}`), metav1.PatchOptions{})
		nettest.Must(t, err)
		address := netip.AddrPortFrom(lookUp(t, client, "api.example."), 443).String()
		c.await(client, address, fmt.Sprintf("spiffe://cluster.local/ns/mesh/sa/client at %s asks for %s", client.Address, address))
	})
}

func TestAServiceSelectsWorkloadEntries(t *testing.T) {
	c := newCluster(t)
	c.Outside.Serve(t, 8080)
	client := c.run("mesh", "client")
	c.expose("web", webIP)
	c.patchService("web", `{"spec": {"selector": {"app": "vm"}, "ports": [{"name": "web", "port": 80, "protocol": "TCP"}]}}`)
	remove := c.apply(kinds.WorkloadEntries, "mesh", fmt.Sprintf(`{address: %s, labels: {app: vm}, ports: {web: 8080}}`, nettest.OutsideIP))
	c.await(client, webIP+":80", "sees "+nettest.NodeIP.String())
	remove()
	c.awaitLogOf(client, webIP+":80", "no ready endpoint")
}
