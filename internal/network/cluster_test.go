package network_test

import (
	"context"
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"

	"cluster.local/proa/internal/network/announce"
	"cluster.local/proa/internal/network/nettest"
	"cluster.local/proa/internal/network/nft"
	"cluster.local/proa/internal/network/peers"
	"cluster.local/proa/internal/network/podnet"
	"cluster.local/proa/internal/network/policy"
	"cluster.local/proa/internal/network/service"
	"cluster.local/proa/internal/nstest"
)

func TestMain(m *testing.M) { nstest.Main(m) }

const refused = "connection refused"

// A cluster has two nodes on one segment and a third behind the router, and both IP families.
type cluster struct {
	*nettest.LAN
	t     *testing.T
	api   *fake.Clientset
	nodes []*nettest.Node
}

// A pod greets clients at port 8080.
type pod struct {
	nettest.Host
	node *nettest.Node
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{LAN: nettest.NewLAN(t), t: t, api: fake.NewSimpleClientset()}
	for _, segment := range []int{0, 0, 1} {
		n := c.AddNode(t, segment)
		c.nodes = append(c.nodes, n)
		c.put(describe(n))
	}
	for _, n := range c.nodes {
		c.start(n)
	}
	return c
}

func describe(n *nettest.Node) *corev1.Node {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: n.Name, Labels: map[string]string{corev1.LabelTopologyZone: "zone-" + n.Address.String()[:3]}}}
	for i, address := range n.Config.NodeIPs {
		node.Spec.PodCIDRs = append(node.Spec.PodCIDRs, n.Config.PodCIDRs[i].String())
		node.Status.Addresses = append(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: address.String()})
	}
	return node
}

func (c *cluster) start(n *nettest.Node) {
	factory, log, cfg := informers.NewSharedInformerFactory(c.api, 0), nettest.Logger(c.t).With("node", n.Name), n.Config
	router, policies := podnet.NewRouter(cfg, factory, log), policy.New(n.Name, n.Network, nil, factory, peers.Shared(factory), log)
	services := service.New(service.Config{NodeName: n.Name, NodeIPs: cfg.NodeIPs, ServiceCIDRs: cfg.ServiceCIDRs, ClusterCIDRs: cfg.ClusterCIDRs, PodCIDRs: cfg.PodCIDRs}, factory, log)
	announcer := announce.New(n.Name, n.Address, factory, log)
	factory.Networking().V1().IPAddresses().Informer() // the fake API loses what is written between a list and its watch
	factory.Start(c.t.Context().Done())
	for _, run := range []func(context.Context) error{router.Run, policies.Run, services.Run, announcer.Run} {
		n.Start(c.t, run)
	}
	for _, ready := range []<-chan struct{}{router.Ready(), policies.Ready(), services.Ready()} {
		nettest.AwaitReady(c.t, ready)
	}
	n.Start(c.t, func(ctx context.Context) error {
		return nft.Watch(ctx, func() {
			policies.Repair()
			router.Repair()
			services.Repair()
			if err := n.Network.Repair(); err != nil {
				c.t.Error(err)
			}
		})
	})
}

// put creates or replaces objects.
func (c *cluster) put(objects ...runtime.Object) {
	c.t.Helper()
	for _, object := range objects {
		if c.api.Tracker().Add(object) != nil {
			kinds, _, _ := scheme.Scheme.ObjectKinds(object)
			resource, _ := meta.UnsafeGuessKindToResource(kinds[0])
			nettest.Must(c.t, c.api.Tracker().Update(resource, object, object.(metav1.Object).GetNamespace()))
		}
	}
}

func (c *cluster) addPod(node int, namespace, name string, labels map[string]string) pod {
	p := pod{c.nodes[node].AddPod(c.t, namespace, name), c.nodes[node]}
	p.Serve(c.t, 8080)
	c.put(&corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID(p.PodUID), Labels: labels},
		Spec: corev1.PodSpec{NodeName: p.node.Name, Containers: []corev1.Container{{
			Ports: []corev1.ContainerPort{{Name: "main", Protocol: corev1.ProtocolTCP, ContainerPort: 8080}},
		}}},
		Status: corev1.PodStatus{PodIPs: []corev1.PodIP{{IP: p.Address.String()}, {IP: p.Six.String()}}},
	})
	return p
}

// A family picks one of two addresses.
type family int

var families = []family{4, 6}

func (f family) of(h nettest.Host) netip.Addr { return f.pick(h.Address.String(), h.Six.String()) }

func (f family) pick(four, six string) netip.Addr {
	if f == 4 {
		return netip.MustParseAddr(four)
	}
	return netip.MustParseAddr(six)
}

func at(address netip.Addr, port uint16) string { return netip.AddrPortFrom(address, port).String() }

func (f family) web() string { return at(f.pick("10.96.1.1", "fd00:10:96::101"), 80) }

// web returns a dual-stack Service, with node port 30080.
func web() *corev1.Service {
	s := nettest.Service("ns", "web", "10.96.1.1")
	s.Spec.ClusterIPs = []string{"10.96.1.1", "fd00:10:96::101"}
	s.Spec.Ports[0].NodePort, s.Spec.Ports[1].NodePort = 30080, 30080
	return s
}

// back makes the pods web's endpoints. Each is hinted to its own node's zone if hinted is set.
func (c *cluster) back(hinted bool, pods ...pod) {
	for _, f := range families {
		slice := nettest.Slice("ns", "web")
		if f == 6 {
			slice.Name, slice.AddressType = "web-6", discoveryv1.AddressTypeIPv6
		}
		for _, p := range pods {
			e := discoveryv1.Endpoint{Addresses: []string{f.of(p.Host).String()}, NodeName: &p.node.Name}
			if hinted {
				e.Hints = &discoveryv1.EndpointHints{ForZones: []discoveryv1.ForZone{{Name: describe(p.node).Labels[corev1.LabelTopologyZone]}}}
			}
			slice.Endpoints = append(slice.Endpoints, e)
		}
		c.put(slice)
	}
}

// who returns the name in a greeting, or all of an error.
func who(reply string) string {
	name, _, _ := strings.Cut(reply, " sees ")
	return name
}

// awaitOnly waits until twenty connections in a row reach one of the pods and no
// other, and returns which.
func (c *cluster) awaitOnly(from nettest.Host, address string, pods ...pod) (chosen pod) {
	c.t.Helper()
	nettest.Await(c.t, "steady", func() string {
		first := who(from.Try(address))
		for range 20 {
			if next := who(from.Try(address)); next != first {
				return first + ", then " + next
			}
		}
		for _, chosen = range pods {
			if chosen.Name == first {
				return "steady"
			}
		}
		return first
	})
	return chosen
}

func (c *cluster) await(from nettest.Host, address, want string) {
	c.t.Helper()
	nettest.Await(c.t, want, func() string { return from.Try(address) })
}
