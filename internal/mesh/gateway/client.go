package gateway

import (
	"maps"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"cluster.local/proa/internal/mesh/inject"
	"cluster.local/proa/internal/mesh/istioroute"
	"cluster.local/proa/internal/mesh/route"
)

// A viewpoint is all of a client that its routes depend on. Clients with the same one share them.
type viewpoint struct {
	namespace string // empty for one that nothing tells from the others
	labels    string // those that a selector asks about
	sidecar   bool
}

func (v viewpoint) proxy() istioroute.Proxy {
	own, _ := labels.ConvertSelectorToLabelsMap(v.labels) // They were a pod's.
	return istioroute.Proxy{Namespace: v.namespace, Labels: own, Client: true}
}

// clients compiles the routes of the pods that apply them themselves, when they
// are first asked for. Those have no policy, which is the destination's to
// enforce, and nothing of any Secret.
type clients struct {
	basis     func() *basis
	proxyless memo[*route.Config]
	sidecars  memo[sidecarRoutes]
}

// A memo works out each viewpoint's value once.
type memo[T any] struct {
	mu     sync.Mutex
	values map[viewpoint]func() T
}

func (m *memo[T]) get(from viewpoint, compute func() T) T {
	m.mu.Lock()
	if m.values == nil {
		m.values = map[viewpoint]func() T{}
	}
	if m.values[from] == nil {
		m.values[from] = sync.OnceValue(compute)
	}
	value := m.values[from]
	m.mu.Unlock()
	return value()
}

// A basis is the work that all viewpoints share: Gateway API's routes attached
// to every Service, and Istio's objects decoded.
type basis struct {
	*compiler
	turn         sync.Mutex // A compiler is for one goroutine at a time.
	all          *proxy
	rules        istioroute.World
	mentions     func(host string) (named, covered bool)
	distinctions istioroute.Distinctions
}

func newClients(w world, settings Settings) *clients {
	return &clients{basis: sync.OnceValue(func() *basis { return newBasis(w, settings) })}
}

func newClient(namespace string) *proxy {
	return &proxy{NamespacedName: types.NamespacedName{Namespace: namespace, Name: "client"}, controller: waypointController, client: true}
}

func newBasis(w world, settings Settings) *basis {
	b := &basis{compiler: newCompiler(w, settings, metav1.Time{}), all: newClient("")}
	for _, service := range list[*corev1.Service](w) {
		if service.Spec.Type != corev1.ServiceTypeExternalName {
			f := newFront(service, b.all)
			b.fronts[nameOf(service)], b.all.fronts = f, append(b.all.fronts, f)
		}
	}
	for _, h := range b.hosts {
		b.addEntryFront(h, b.all)
	}
	b.attachRoutes()
	b.rules = b.istioWorld(b.all)
	b.rules.Authorizations, b.rules.Authentications = nil, nil
	b.rules.Secret = func(string, string) map[string][]byte { return nil }
	b.mentions, b.distinctions = b.rules.Mentions(), b.rules.Distinctions()
	for _, h := range b.hosts {
		b.distinctions.Exports(h.Entry.GetNamespace(), h.Spec.ExportTo)
		b.distinctions.Namespaces.Insert(h.Entry.GetNamespace()) // which prefers its own
	}
	return b
}

// viewpointOf takes a nil pod for a client that is none.
func (b *basis) viewpointOf(namespace string, pod *corev1.Pod) (from viewpoint) {
	if d := b.distinctions.Namespaces; d.Has(namespace) || d.Has("*") {
		from.namespace = namespace
	}
	if pod == nil {
		return from
	}
	telling := labels.Set{}
	for key, value := range pod.Labels {
		if b.distinctions.Labels[""].Has(key) || b.distinctions.Labels[namespace].Has(key) {
			telling[key] = value
		}
	}
	from.labels, from.sidecar = telling.String(), inject.Has(pod)
	return from
}

// client returns a proxy with the chains that keep accepts, before Istio's kinds are applied.
func (b *basis) client(from viewpoint, keep func(f *front, port uint16) bool) *proxy {
	p := newClient(from.namespace)
	p.config.Clusters = maps.Clone(b.all.config.Clusters)
	var socket route.Listener
	for _, shared := range b.all.fronts {
		f := *shared
		f.proxy = p
		for _, port := range f.Spec.Ports {
			if isTCP(port) && keep(shared, uint16(port.Port)) {
				socket.Chains = append(socket.Chains, b.serviceChains(&f, port)...)
			}
		}
	}
	p.config.Listeners = []route.Listener{socket}
	return p
}

// compileProxyless returns the routes of every Service, for gRPC's own client.
func (b *basis) compileProxyless(from viewpoint) *route.Config {
	b.turn.Lock()
	defer b.turn.Unlock()
	p := b.client(from, func(f *front, _ uint16) bool { return f.host == nil })
	istioroute.Extend(&p.config, from.proxy(), b.serving(p, b.rules))
	for name, cluster := range p.config.Clusters {
		cluster.Mutual = cluster.Mutual && !from.sidecar // which has the certificate that the client lacks
		p.config.Clusters[name] = cluster
	}
	return &p.config
}
