package service

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"pgregory.net/rapid"

	"cluster.local/proa/internal/network/nettest"
	"cluster.local/proa/internal/network/nft"
	"cluster.local/proa/internal/nstest"
)

func TestMain(m *testing.M) { nstest.Main(m) }

const (
	webIP   = "10.96.1.1"
	web     = webIP + ":80"
	refused = "connection refused"
)

func start(t testing.TB, client *fake.Clientset) (stop func()) {
	factory := informers.NewSharedInformerFactory(client, 0)
	proxy := New(Config{
		NodeIPs: []netip.Addr{nettest.NodeIP}, ServiceCIDRs: []netip.Prefix{nettest.ServiceCIDR},
		ClusterCIDRs: []netip.Prefix{nettest.ClusterCIDR}, PodCIDRs: []netip.Prefix{nettest.PodCIDR},
	}, factory, nettest.Logger(t))
	factory.Start(t.Context().Done())
	stop = nettest.Start(t, proxy.Run)
	nettest.AwaitReady(t, proxy.Ready())
	return stop
}

func update(t testing.TB, client *fake.Clientset, slice *discoveryv1.EndpointSlice) {
	_, err := client.DiscoveryV1().EndpointSlices("ns").Update(t.Context(), slice, metav1.UpdateOptions{})
	nettest.Must(t, err)
}

func TestEveryKindOfClientReachesAService(t *testing.T) {
	node := nettest.NewNode(t)
	client, server := node.AddPod(t, "ns", "client"), node.AddPod(t, "ns", "server")
	server.Serve(t, 8080)
	node.Serve(t, 8080)
	service := nettest.Service("ns", "web", webIP)
	service.Spec.Ports[0].NodePort, service.Spec.Ports[1].NodePort = 30080, 30080
	start(t, fake.NewSimpleClientset(service, nettest.Slice("ns", "web", server.Address),
		nettest.Service("ns", "api", "10.96.0.1"), nettest.Slice("ns", "api", nettest.NodeIP),
		nettest.Service("ns", "empty", "10.96.1.2")))
	for _, network := range []string{"tcp", "udp"} {
		nettest.Expect(t, client.Ask(network, web), "server sees "+client.Address.String())
		nettest.Expect(t, node.Ask(network, web), "server sees "+nettest.NodeIP.String())
		nettest.Expect(t, server.Ask(network, web), "server sees "+nettest.NodeIP.String()) // hairpin
		nettest.Expect(t, node.Outside.Ask(network, node.At(30080)), "server sees "+nettest.OutsideIP.String())
		nettest.Expect(t, client.Ask(network, "10.96.0.1:80"), "sees "+client.Address.String())
		nettest.Expect(t, node.Ask(network, "10.96.0.1:80"), "sees "+nettest.NodeIP.String())
		for _, unserved := range []string{"10.96.1.2:80", webIP + ":81", "10.96.9.9:80"} {
			nettest.Expect(t, client.Ask(network, unserved), refused)
		}
	}
	nettest.Expect(t, node.Ask("tcp", "10.96.1.2:80"), refused)
}

func TestChangesMoveNewConnectionsAndUDPFlowsOnly(t *testing.T) {
	node := nettest.NewNode(t)
	client, a, b := node.AddPod(t, "ns", "client"), node.AddPod(t, "ns", "a"), node.AddPod(t, "ns", "b")
	a.Serve(t, 8080)
	b.Serve(t, 8080)
	api := fake.NewSimpleClientset(nettest.Service("ns", "web", webIP), nettest.Slice("ns", "web", a.Address))
	stop := start(t, api)
	fromA, fromB := "a sees "+client.Address.String(), "b sees "+client.Address.String()
	ask := func() string { return client.Ask("tcp", web) }
	stream, err := client.Dial("tcp", web)
	nettest.Must(t, err)
	flow, err := client.Dial("udp", web)
	nettest.Must(t, err)
	nettest.Expect(t, nettest.Exchange(stream, ""), fromA)
	nettest.Expect(t, nettest.Exchange(flow, "?"), fromA)
	resend := func() string { // a reply that is under way when the flow moves is lost
		nettest.Must(t, flow.SetDeadline(time.Now().Add(200*time.Millisecond)))
		return nettest.Exchange(flow, "?")
	}

	both := nettest.Slice("ns", "web", a.Address, b.Address)
	update(t, api, both)
	nettest.Await(t, fromB, ask)
	nettest.Await(t, fromA, ask)

	both.Endpoints[0].Conditions = discoveryv1.EndpointConditions{Ready: new(false), Serving: new(true), Terminating: new(true)}
	update(t, api, both)
	nettest.Await(t, fromB, resend)
	for range 20 {
		nettest.Expect(t, ask(), fromB)
	}

	stop()
	nettest.Expect(t, ask(), fromB)
	both.Endpoints[1].Conditions.Ready = new(false) // only the terminating one is left
	update(t, api, both)
	start(t, api)
	nettest.Expect(t, ask(), fromA)
	nettest.Await(t, fromA, resend)

	nettest.Must(t, api.CoreV1().Services("ns").Delete(t.Context(), "web", metav1.DeleteOptions{}))
	nettest.Await(t, refused, ask)
	nettest.Expect(t, nettest.Exchange(stream, "still here"), "still here")
}

func TestAnotherProxysServiceIsLeftAlone(t *testing.T) {
	node := nettest.NewNode(t)
	server := node.AddPod(t, "ns", "server")
	server.Serve(t, 8080)
	foreign, own := nettest.Service("ns", "web", webIP), nettest.Service("ns", "own", "10.96.1.2")
	foreign.Labels = map[string]string{otherProxy: "other"}
	foreign.Spec.Type, foreign.Spec.HealthCheckNodePort = corev1.ServiceTypeLoadBalancer, 30001
	own.Spec.Type, own.Spec.HealthCheckNodePort = corev1.ServiceTypeLoadBalancer, 30002
	start(t, fake.NewSimpleClientset(foreign, own, nettest.Slice("ns", "web", server.Address)))
	nettest.Await(t, "open", func() string {
		conn, err := node.Dial("tcp", node.At(30002))
		if err != nil {
			return err.Error()
		}
		conn.Close()
		return "open"
	})
	nettest.Expect(t, node.Ask("tcp", node.At(30001)), refused)
	nettest.Expect(t, node.Ask("tcp", web), refused)
}

func TestAFrontendPassesBetweenServicesInEitherOrder(t *testing.T) {
	f := frontend{Target: nft.Target{Address: netip.MustParseAddrPort(web)}}
	before, after := &route{sticky: 1}, &route{sticky: 2}
	c := newClaims()
	c.set("old", routes{f: before})
	c.set("young", routes{f: after})
	if got := c.set("old", nil)[f]; got != after {
		t.Errorf("after the old Service left, got %v, want %v", got, after)
	}
	if got, ok := c.set("young", nil)[f]; got != nil || !ok {
		t.Errorf("after both left, got %v, want a removal", got)
	}
}

func TestOneEndpointChangesAtMostTwoSlots(t *testing.T) {
	backend := rapid.Map(rapid.Uint16(), func(port uint16) netip.AddrPort { return netip.AddrPortFrom(nettest.NodeIP, port) })
	rapid.Check(t, func(t *rapid.T) {
		more := rapid.SliceOfNDistinct(backend, 1, 40, netip.AddrPort.Port).Draw(t, "backends")
		fewer := rapid.Permutation(more).Draw(t, "order")[1:]
		for _, step := range [][2][]netip.AddrPort{{more, fewer}, {fewer, more}} {
			slots := arrange(step[0], step[1])
			var backends delta
			backends.diffSlots(frontend{Target: nft.Target{Address: more[0]}}, step[0], slots, nft.Backend)
			sorted := func(s []netip.AddrPort) []netip.AddrPort {
				return slices.SortedFunc(slices.Values(s), netip.AddrPort.Compare)
			}
			if !slices.Equal(sorted(slots), sorted(step[1])) || len(backends.remove) > 2 || len(backends.add) > 1 {
				t.Fatalf("from %v to %v: got slots %v by %v", step[0], step[1], slots, backends)
			}
		}
	})
}

// BenchmarkEndpointChange times a change from the API to the first connection
// that it makes possible, or impossible.
func BenchmarkEndpointChange(b *testing.B) {
	for _, services := range []int{10, 10000} {
		b.Run(fmt.Sprint(services), func(b *testing.B) {
			node := nettest.NewNode(b)
			server := node.AddPod(b, "ns", "server")
			server.Serve(b, 8080)
			var objects []runtime.Object
			address := netip.MustParseAddr(webIP)
			for i := range services {
				objects = append(objects, nettest.Service("ns", fmt.Sprint(i), address.String()), nettest.Slice("ns", fmt.Sprint(i), server.Address))
				address = address.Next()
			}
			objects[0].(*corev1.Service).Spec.Ports = objects[0].(*corev1.Service).Spec.Ports[:1]
			api := fake.NewSimpleClientset(objects...)
			start(b, api)
			steps := []*discoveryv1.EndpointSlice{nettest.Slice("ns", "0"), nettest.Slice("ns", "0", server.Address)}
			for i := 0; b.Loop(); i = 1 - i {
				update(b, api, steps[i])
				for tries := 0; strings.HasSuffix(node.Ask("tcp", web), refused) != (i == 0); tries++ {
					if tries == 100_000 {
						b.Fatal("the change never took effect")
					}
				}
			}
		})
	}
}
