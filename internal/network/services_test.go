package network_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/balancer"
	"cluster.local/proa/internal/network/nettest"
)

func TestEveryClientReachesAnEndpointOnAnyNode(t *testing.T) {
	c := newCluster(t)
	client, service := c.addPod(0, "ns", "client", nil), web()
	service.Spec.ExternalIPs = []string{c.nodes[0].Address.String(), c.nodes[0].Six.String()}
	c.put(service)
	for i := range c.nodes {
		server := c.addPod(i, "ns", fmt.Sprint("server", i), nil)
		c.back(false, server)
		for _, f := range families {
			for _, n := range c.nodes {
				c.awaitOnly(n.Host, f.web(), server)
			}
			for _, network := range []string{"tcp", "udp"} {
				nettest.Expect(t, client.Ask(network, f.web()), server.Name+" sees "+f.of(client.Host).String())
				nettest.Expect(t, who(server.Ask(network, f.web())), server.Name)
				nettest.Expect(t, who(c.Router.Ask(network, at(f.of(c.nodes[0].Host), 80))), server.Name)
				for _, n := range c.nodes {
					for _, from := range []nettest.Host{c.Router, client.Host, c.nodes[2].Host} {
						nettest.Expect(t, who(from.Ask(network, at(f.of(n.Host), 30080))), server.Name)
					}
				}
			}
		}
	}
	c.back(false)
	for _, f := range families {
		c.await(client.Host, f.web(), refused)
		c.await(c.Router, at(f.of(c.nodes[1].Host), 30080), refused)
	}
}

func TestAClientKeepsItsBackendUntilThatGoes(t *testing.T) {
	c := newCluster(t)
	client, service := c.addPod(0, "ns", "client", nil), web()
	servers := []pod{c.addPod(0, "ns", "a", nil), c.addPod(1, "ns", "b", nil), c.addPod(2, "ns", "c", nil)}
	for _, f := range families {
		service = service.DeepCopy()
		service.Spec.SessionAffinity = corev1.ServiceAffinityClientIP
		c.put(service)
		c.back(false, servers...)
		c.awaitOnly(c.Router, at(f.of(c.nodes[0].Host), 30080), servers...)
		first := c.awaitOnly(client.Host, f.web(), servers...)
		var rest []pod
		for _, server := range servers {
			if server != first {
				rest = append(rest, server)
			}
		}
		c.back(false, rest...)
		second := c.awaitOnly(client.Host, f.web(), rest...)
		c.back(false, servers...)
		c.awaitOnly(client.Host, f.web(), second)

		c.put(web())
		c.await(client.Host, f.web(), first.Name+" sees "+f.of(client.Host).String())
	}
}

func TestTrafficStaysNearWhenAsked(t *testing.T) {
	c := newCluster(t)
	near, far := c.addPod(0, "ns", "near", nil), c.addPod(2, "ns", "far", nil)
	neighbour := c.addPod(1, "ns", "neighbour", nil)
	c.put(web())
	c.back(true, near, far)
	for _, f := range families {
		c.awaitOnly(neighbour.Host, f.web(), near)
		c.awaitOnly(far.node.Host, f.web(), far)
	}
	c.back(true, far) // a zone with no endpoint uses all
	c.awaitOnly(neighbour.Host, family(4).web(), far)

	local := web()
	local.Spec.Type, local.Spec.HealthCheckNodePort = corev1.ServiceTypeLoadBalancer, 30999
	local.Spec.InternalTrafficPolicy, local.Spec.ExternalTrafficPolicy = new(corev1.ServiceInternalTrafficPolicyLocal), corev1.ServiceExternalTrafficPolicyLocal
	c.put(local)
	c.back(false, near, far)
	for _, f := range families {
		c.awaitOnly(near.node.Host, f.web(), near)
		c.await(neighbour.Host, f.web(), refused)
		c.awaitOnly(c.Router, at(f.of(near.node.Host), 30080), near)
		c.await(c.Router, at(f.of(near.node.Host), 30080), "near sees "+f.of(c.Router).String())
		c.await(c.Router, at(f.of(neighbour.node.Host), 30080), nettest.TimedOut)
		c.await(neighbour.Host, at(f.of(neighbour.node.Host), 30080), "far sees "+f.of(neighbour.Host).String())
	}
	for node, want := range map[*nettest.Node]string{near.node: `200 {"service":{"namespace":"ns","name":"web"},"localEndpoints":1`, neighbour.node: "503 "} {
		nettest.Await(t, "as wanted", func() string {
			if got := get(c.Router, node.At(30999)); !strings.HasPrefix(got, want) {
				return got
			}
			return "as wanted"
		})
	}
}

func get(from nettest.Host, address string) string {
	dial := func(_ context.Context, network, address string) (net.Conn, error) { return from.Dial(network, address) }
	response, err := (&http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}).Get("http://" + address + "/healthz")
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return fmt.Sprint(response.StatusCode, " ", string(body))
}

// balance gives web an address of each family on the first segment.
func (c *cluster) balance(service *corev1.Service) (addresses []netip.Addr) {
	service.Spec.Type = corev1.ServiceTypeLoadBalancer
	for _, f := range families {
		address := f.pick("192.0.2.200", "2001:db8::200")
		addresses = append(addresses, address)
		service.Status.LoadBalancer.Ingress = append(service.Status.LoadBalancer.Ingress, corev1.LoadBalancerIngress{IP: address.String()})
		c.put(balancer.Record{Address: address, Service: cache.MetaObjectToName(service), Announcements: []balancer.Announcement{{}}}.Write(nil))
	}
	c.put(service)
	return addresses
}

func TestAnAddressMovesOffALostNode(t *testing.T) {
	c := newCluster(t)
	servers := []pod{c.addPod(0, "ns", "a", nil), c.addPod(1, "ns", "b", nil)}
	c.back(false, servers...)
	service := web()
	service.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal // so the greeting names the holder
	for _, address := range c.balance(service) {
		holder := c.awaitOnly(c.Router, at(address, 80), servers...)
		nettest.Expect(t, c.Router.Ask("tcp", at(address, 81)), refused)
		heir := servers[0]
		if holder == heir {
			heir = servers[1]
		}
		c.Cut(t, holder.node, true)
		began := time.Now()
		c.awaitOnly(c.Router, at(address, 80), heir)
		t.Logf("%s moved in %s", address, time.Since(began))
		c.Cut(t, holder.node, false)
		c.back(false, holder) // and it follows the endpoints
		c.awaitOnly(c.Router, at(address, 80), holder)
		c.back(false, servers...)
	}
}

func TestSourceRangesGuardTheAddressAlone(t *testing.T) {
	c := newCluster(t)
	server := c.addPod(2, "ns", "server", nil)
	c.back(false, server)
	service := web()
	service.Spec.LoadBalancerSourceRanges = []string{"203.0.113.0/24", " 192.0.2.1/32"}
	addresses := c.balance(service)
	c.awaitOnly(c.Router, at(addresses[0], 80), server)
	c.awaitOnly(c.nodes[0].Host, family(4).web(), server)
	c.awaitOnly(c.Router, at(c.nodes[0].Six, 30080), server)
	nettest.Expect(t, c.nodes[0].Try(at(addresses[0], 80)), nettest.TimedOut)
	c.await(c.Router, at(addresses[1], 81), refused)
	nettest.Expect(t, c.Router.Try(at(addresses[1], 80)), nettest.TimedOut) // no range is of its family
}
