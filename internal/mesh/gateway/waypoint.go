package gateway

import (
	"cmp"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"cluster.local/proa/internal/mesh/kinds"
	"cluster.local/proa/internal/mesh/model"
	"cluster.local/proa/internal/mesh/route"
	"cluster.local/proa/internal/mesh/waypoint"
)

const passthrough = "passthrough"

// A front is a Service or a ServiceEntry's host behind a waypoint, and the routes on each of its ports.
type front struct {
	*corev1.Service
	host    *model.Host // if it is an entry's
	proxy   *proxy
	rules   map[int32]map[string][]route.Rule // by the clients' namespace; empty for any
	streams map[int32][]entry
}

func newFront(service *corev1.Service, p *proxy) *front {
	return &front{Service: service, proxy: p, rules: map[int32]map[string][]route.Rule{}, streams: map[int32][]entry{}}
}

// waypointOf returns the waypoint that takes an object's traffic, if one does.
func (c *compiler) waypointOf(object metav1.Object, traffic waypoint.Traffic) *proxy {
	name, ok := waypoint.Of(object, get[*corev1.Namespace](c.world, "", object.GetNamespace()))
	found := c.parents[parentKey{"Gateway", name}]
	if !ok || found == nil || found.proxy.rejection != nil || !waypoint.Serves(get[*corev1.Service](c.world, name.Namespace, name.Name), object, traffic) {
		return nil
	}
	return found.proxy
}

// waypointNamespaces returns the value of waypoint.NamespacesAnnotation.
func (c *compiler) waypointNamespaces(p *proxy) string {
	var allowed []string
	for _, l := range slices.DeleteFunc(slices.Clone(p.listeners), func(l *listener) bool { return !l.accepted() }) {
		if l.AllowedRoutes != nil && l.AllowedRoutes.Namespaces != nil && valueOr(l.AllowedRoutes.Namespaces.From, "") == "All" {
			return "*"
		}
		for _, namespace := range list[*corev1.Namespace](c.world) {
			if l.admitsNamespace(c.world, namespace.Name) {
				allowed = append(allowed, namespace.Name)
			}
		}
	}
	if len(allowed) == 0 {
		return "," // An empty value would mean its own.
	}
	return strings.Join(allowed, ",")
}

func (c *compiler) readFronts() {
	if !slices.ContainsFunc(c.proxies, (*proxy).isWaypoint) {
		return
	}
	for _, service := range list[*corev1.Service](c.world) {
		if p := c.waypointOf(service, waypoint.Service); p != nil && len(destinations(service.Spec.ClusterIPs, 0)) > 0 {
			f := newFront(service, p)
			c.fronts[nameOf(service)], p.fronts = f, append(p.fronts, f)
		}
	}
	c.readEntryFronts()
}

// consumes reports whether the route is a client's, for a Service of another namespace.
func (t *translator) consumes() bool {
	return t.service.Name != "" && t.service.Namespace != t.from.namespace
}

func (t *translator) attachToService(r anyRoute, name types.NamespacedName, ref gatewayv1.ParentReference) *fault {
	t.service = name
	f := t.fronts[name]
	if f == nil {
		f = cmp.Or(t.standIns(func(b *basis) []*front { return []*front{b.fronts[name]} })...)
	}
	switch {
	case get[*corev1.Service](t.world, name.Namespace, name.Name) == nil:
		return faultf("NoMatchingParent", "there is no Service %s", name)
	case f == nil:
		return faultf("NoWaypoint", "no proxy applies this route: the Service %s needs a cluster IP, and either a client with a sidecar or the label %s, on it or its namespace, naming a waypoint that takes it", name, waypoint.UseLabel)
	}
	return t.attachToFront(r, f, ref)
}

func (t *translator) attachToEntry(r anyRoute, name types.NamespacedName, ref gatewayv1.ParentReference) *fault {
	t.service = name
	fronts := t.entryFronts[name]
	if fronts == nil {
		fronts = t.standIns(func(b *basis) []*front { return b.entryFronts[name] })
	}
	switch {
	case t.getIstio(kinds.ServiceEntries, name) == nil:
		return faultf("NoMatchingParent", "there is no ServiceEntry %s", name)
	case len(fronts) == 0:
		return faultf("NoWaypoint", "no proxy applies this route: the ServiceEntry %s needs a client with a sidecar, or the label %s, on it or its namespace, naming a waypoint that takes it", name, waypoint.UseLabel)
	}
	t.entry = true
	for _, f := range fronts {
		if rejection := t.attachToFront(r, f, ref); rejection != nil {
			return rejection
		}
	}
	return nil
}

func (t *translator) attachToFront(r anyRoute, f *front, ref gatewayv1.ParentReference) *fault {
	stream := r.kind == "TCPRoute" || r.kind == "TLSRoute"
	if stream && t.consumes() {
		return faultf("UnsupportedValue", "a %s must be in its Service's namespace", r.kind)
	}
	ports := slices.DeleteFunc(slices.Clone(f.Spec.Ports), func(port corev1.ServicePort) bool {
		named := ref.Port != nil || ref.SectionName != nil
		return !isTCP(port) || ptr.Deref(ref.Port, port.Port) != port.Port || valueOr(ref.SectionName, port.Name) != port.Name ||
			!named && !stream && protocolOf(port) == route.TCP
	})
	if len(ports) == 0 {
		return faultf("NoMatchingParent", "the Service has no such port for a %s", r.kind)
	}
	t.proxy = f.proxy
	rules := r.rules(t)
	if t.invalid != nil {
		return t.invalid
	}
	var clients string
	if t.consumes() {
		clients = t.from.namespace
	}
	for _, port := range ports {
		if stream {
			for _, hostname := range intersect("", texts(r.hostnames)) {
				f.streams[port.Port] = append(f.streams[port.Port], entry{hostname, rules[0]})
			}
			continue
		}
		if f.rules[port.Port] == nil {
			f.rules[port.Port] = map[string][]route.Rule{}
		}
		f.rules[port.Port][clients] = append(f.rules[port.Port][clients], rules...)
	}
	return nil
}

// renderWaypoint gives a waypoint a chain for each port of its Services, and for
// each of its pods. It closes a connection to anything else.
func (c *compiler) renderWaypoint(p *proxy) {
	socket := route.Listener{Address: "127.0.0.1", Port: route.HandoverPort, ProxyProtocol: true, TrustDomain: c.mesh.Domain()}
	for _, f := range p.fronts {
		for _, port := range f.Spec.Ports {
			if isTCP(port) {
				socket.Chains = append(socket.Chains, c.serviceChains(f, port)...)
			}
		}
	}
	direct := []route.Backend{{Cluster: passthrough, Weight: 1}}
	for _, pod := range list[*corev1.Pod](c.world) {
		var addresses []string
		for _, ip := range pod.Status.PodIPs {
			addresses = append(addresses, ip.IP)
		}
		if len(addresses) > 0 && c.inMesh(pod) && c.waypointOf(pod, waypoint.Workload) == p {
			p.addCluster(passthrough, route.Cluster{OriginalDestination: true, Protocol: route.Auto})
			socket.Chains = append(socket.Chains, route.Chain{
				Name: nameOf(pod).String(), Destinations: destinations(addresses, 0), Protocol: route.Auto,
				Backends: direct, Hosts: []route.VirtualHost{{Rules: []route.Rule{{Backends: direct}}}},
			})
		}
	}
	p.config.Listeners = []route.Listener{socket}
}

func (c *compiler) serviceChains(f *front, port corev1.ServicePort) (chains []route.Chain) {
	var cluster string // The port is the front's own, so neither fails.
	if f.host != nil {
		cluster, _ = c.useHost(f.proxy, f.host, f.host.Name, port.Port)
	} else {
		cluster, _ = c.useService(f.proxy, f.Namespace, f.Name, port.Port)
	}
	chain := route.Chain{
		Name: cluster, Destinations: destinations(f.Spec.ClusterIPs, port.Port), Port: uint16(port.Port),
		Protocol: protocolOf(port), Backends: []route.Backend{{Cluster: cluster, Weight: 1}},
	}
	routed := f.rules[port.Port]
	if routed == nil && (chain.Protocol == route.TCP || f.streams[port.Port] != nil) {
		chain.Protocol = route.TCP
		for _, e := range f.streams[port.Port] {
			special := chain
			special.ServerNames, special.Backends = names(e.hostname), e.rule.Backends
			chains = append(chains, special)
		}
		// Under a wildcard, only the server name says where a connection is going.
		if endpoints := f.proxy.config.Clusters[cluster].Endpoints; len(endpoints) > 0 && strings.HasPrefix(endpoints[0].Address, "*") {
			chain.ServerNames = []string{f.host.Name}
		}
		return append(chains, chain)
	}
	if _, produced := routed[""]; produced || chain.Protocol == route.HTTP2 {
		chain.Protocol = route.HTTP
	}
	var rules []route.Rule
	for _, clients := range slices.Sorted(maps.Keys(routed)) {
		if clients != "" {
			for _, rule := range append(byPrecedence(routed[clients]), route.Rule{Filters: route.Filters{Respond: &route.Response{Status: http.StatusNotFound}}}) {
				rule.Match.SourceNamespace = clients
				rules = append(rules, rule)
			}
		}
	}
	if own, produced := routed[""]; produced {
		rules = append(rules, byPrecedence(own)...)
	} else {
		rules = append(rules, route.Rule{Backends: chain.Backends})
	}
	chain.Hosts = []route.VirtualHost{{Rules: rules}}
	return []route.Chain{chain}
}

func destinations(addresses []string, port int32) (found []netip.AddrPort) {
	for _, text := range addresses {
		if address, err := netip.ParseAddr(text); err == nil { // not "None"
			found = append(found, netip.AddrPortFrom(address, uint16(port)))
		}
	}
	return found
}
