package gateway

import (
	"cmp"
	"maps"
	"net"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"cluster.local/proa/internal/mesh/istioroute"
	"cluster.local/proa/internal/mesh/model"
	"cluster.local/proa/internal/mesh/route"
	"cluster.local/proa/internal/mesh/wire"
	"cluster.local/proa/internal/mesh/wire/xdspb"
)

// sidecarRoutes are a viewpoint's scope, and a resource for each port that a route
// or a rule names, or on which one for a wildcard changes something. A change to one
// port resends no other.
type sidecarRoutes struct {
	resources []*xdspb.Resource
	usage     istioroute.Usage
}

func (c *clients) sidecar(pod *corev1.Pod) sidecarRoutes {
	b := c.basis()
	from := b.viewpointOf(pod.Namespace, pod)
	return c.sidecars.get(from, func() sidecarRoutes { return b.compileSidecar(from) })
}

// noteSidecars records which of Istio's objects the cluster's sidecars apply.
func (c *compiler) noteSidecars() {
	all, seen := istioroute.Usage{}, map[viewpoint]bool{}
	for _, pod := range c.sidecars {
		if from := c.clients.basis().viewpointOf(pod.Namespace, pod); !seen[from] {
			seen[from] = true
			for ref, lack := range c.clients.sidecar(pod).usage {
				all[ref] = max(all[ref], lack) // whatever the order of the pods
			}
		}
	}
	c.noteUsage("sidecars", all)
}

// routedBySidecars reports whether a sidecar would apply a front's routes. Where there is a waypoint, that does.
func (c *compiler) routedBySidecars(f *front) bool {
	if f.host != nil {
		return c.passage(f.host.Entry) == model.Passage{}
	}
	return len(destinations(f.Spec.ClusterIPs, 0)) > 0 && c.passage(f.Service) == model.Passage{}
}

// standIns returns the fronts that the cluster's sidecars have of some, to try a route on for its status.
func (c *compiler) standIns(of func(*basis) []*front) (fronts []*front) {
	if len(c.sidecars) == 0 {
		return nil
	}
	for _, f := range of(c.clients.basis()) {
		if f != nil && c.routedBySidecars(f) {
			fronts = append(fronts, newFront(f.Service, newClient("")))
		}
	}
	return fronts
}

func (b *basis) compileSidecar(from viewpoint) sidecarRoutes {
	b.turn.Lock()
	defer b.turn.Unlock()
	scope, rules, usage := b.rules.Scope(from.proxy())
	// needed has the ports that are sent even if Istio's kinds leave them alone.
	needed := map[netip.AddrPort]bool{}
	p := b.client(from, func(f *front, port uint16) bool {
		host := b.hostOf(f.Service)
		if f.host != nil {
			host = f.host.Name
		}
		// Under REGISTRY_ONLY, an entry's name must lead to an address by which the sidecar knows it.
		named, covered := b.mentions(host)
		always := named || f.rules[int32(port)] != nil || f.streams[int32(port)] != nil || f.host != nil && (scope.RegistryOnly || len(f.rules)+len(f.streams) > 0)
		if !always && !covered || !scope.Has(f.Namespace, host, port) || !b.routedBySidecars(f) || f.host != nil && !b.sees(from, f.host) {
			return false
		}
		for _, destination := range destinations(f.Spec.ClusterIPs, int32(port)) {
			needed[destination] = always
		}
		return true
	})
	chains, plain := slices.Clone(p.config.Listeners[0].Chains), maps.Clone(p.config.Clusters)
	p.config.Telemetry.Reporter = "source"
	maps.Copy(usage, istioroute.Extend(&p.config, from.proxy(), b.serving(p, rules)))

	ports := map[string][]route.Chain{}
	changed := map[netip.Addr]bool{} // of entries: a made-up address hides the real one, so all of its ports are needed
	for i, chain := range p.config.Listeners[0].Chains {
		cluster := p.config.Clusters[chain.Name]
		cluster.Mutual, chain.Telemetry = false, nil
		first := chain.Destinations[0]
		needed[first] = needed[first] || !reflect.DeepEqual(chain, chains[i]) || !reflect.DeepEqual(cluster, plain[chain.Name])
		changed[first.Addr()] = changed[first.Addr()] || needed[first] && cluster.Service.Entry
		ports[chain.Name] = append(ports[chain.Name], chain)
	}
	scope.Telemetry, scope.Ranges = p.config.Telemetry, b.ranges(from, &scope)
	routes := sidecarRoutes{resources: []*xdspb.Resource{mustEncode(wire.SidecarScope, &scope)}, usage: usage}
	for _, name := range slices.Sorted(maps.Keys(ports)) {
		if first := ports[name][0].Destinations[0]; needed[first] || changed[first.Addr()] {
			routes.resources = append(routes.resources, mustEncode(name, b.portConfig(ports[name], p.config.Clusters)))
		}
	}
	return routes
}

// sees reports whether a host is the one that its name means to a client.
func (b *basis) sees(from viewpoint, h *model.Host) bool {
	meant := b.hostNamed(from.namespace, h.Name, 0)
	return h.ExportedTo(from.namespace) && meant != nil && meant.Entry.GetNamespace() == h.Entry.GetNamespace()
}

// ranges returns those that ServiceEntries add to the registry.
func (b *basis) ranges(from viewpoint, scope *route.Scope) (found []route.ScopeRange) {
	if !scope.RegistryOnly {
		return nil
	}
	for _, h := range b.hosts {
		for _, text := range h.Spec.Addresses {
			prefix, err := netip.ParsePrefix(text)
			for _, port := range h.Spec.Ports {
				if number := uint16(port.GetNumber()); err == nil && h.ExportedTo(from.namespace) && scope.Has(h.Entry.GetNamespace(), h.Name, number) {
					found = append(found, route.ScopeRange{Prefix: prefix, Port: number})
				}
			}
		}
	}
	return found
}

// portConfig returns some chains with the clusters that they name.
func (b *basis) portConfig(chains []route.Chain, clusters map[string]route.Cluster) *route.Config {
	config := &route.Config{Listeners: []route.Listener{{Chains: chains}}, Clusters: map[string]route.Cluster{}}
	use := func(name string) {
		if cluster, ok := clusters[name]; ok {
			config.Clusters[name] = b.viaWaypoint(name, cluster)
		}
	}
	useAll := func(mirrors []route.Mirror, backends []route.Backend) {
		for _, backend := range backends {
			use(backend.Cluster)
			mirrors = slices.Concat(mirrors, backend.Mirrors)
		}
		for _, mirror := range mirrors {
			use(mirror.Cluster)
		}
	}
	for _, chain := range chains {
		use(chain.Name)
		useAll(nil, chain.Backends)
		for _, host := range chain.Hosts {
			for _, rule := range host.Rules {
				useAll(rule.Mirrors, rule.Backends)
			}
		}
	}
	return config
}

// viaWaypoint sends a route's share for a Service with a waypoint to that
// Service's address, and leaves the rest to the waypoint. The name is HOST:PORT[|SUBSET].
func (b *basis) viaWaypoint(name string, cluster route.Cluster) route.Cluster {
	service := get[*corev1.Service](b.world, cluster.Service.Namespace, cluster.Service.Name)
	if cluster.Service.Entry || service == nil || b.passage(service) == (model.Passage{}) || len(destinations(service.Spec.ClusterIPs, 0)) == 0 {
		return cluster
	}
	whole, _, _ := strings.Cut(name, "|")
	_, port, _ := strings.Cut(whole, ":")
	ipv4 := slices.DeleteFunc(slices.Clone(service.Spec.ClusterIPs), func(ip string) bool { return strings.Contains(ip, ":") })
	return route.Cluster{Service: cluster.Service, Protocol: cluster.Protocol, Endpoints: []route.Endpoint{{Address: net.JoinHostPort(cmp.Or(ipv4...), port)}}}
}
