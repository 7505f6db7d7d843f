package istioroute

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"

	"cluster.local/proa/internal/mesh/route"
)

const meshGateway = "mesh"

type virtualService = Object[*networking.VirtualService]

// A place is where routes are being compiled for: a Gateway's server, or a Service's port.
type place struct {
	gateway string // NAMESPACE/NAME, or meshGateway
	// ports are the numbers by which a match may name the port; the first is the real one.
	ports []uint16
}

// named reports whether a list of gateways, written in the namespace, has this place's.
func (p place) named(gateways []string, namespace string) bool {
	return len(gateways) == 0 && p.gateway == meshGateway || slices.ContainsFunc(gateways, func(name string) bool {
		if parts := strings.Split(name, "."); len(parts) > 2 && parts[2] == "svc" {
			name = parts[1] + "/" + parts[0]
		}
		return name == p.gateway || namespace+"/"+strings.TrimPrefix(name, "./") == p.gateway
	})
}

// placed is a match of any protocol.
type placed interface {
	GetPort() uint32
	GetGateways() []string
	GetSourceLabels() map[string]string
	GetSourceNamespace() string
}

// applies judges the parts of a match that are known before any traffic.
// At a gateway, the source is the gateway itself.
func (c *compiler) applies(m placed, at place, namespace string) bool {
	if m.GetPort() != 0 && !slices.Contains(at.ports, uint16(m.GetPort())) || len(m.GetGateways()) > 0 && !at.named(m.GetGateways(), namespace) {
		return false
	}
	if c.proxy.Waypoint {
		return len(m.GetSourceLabels()) == 0
	}
	return selects(m.GetSourceLabels(), c.proxy.Labels) && cmp.Or(m.GetSourceNamespace(), c.proxy.Namespace) == c.proxy.Namespace
}

func (c *compiler) boundTo(at place) []virtualService {
	return slices.DeleteFunc(slices.Clone(c.VirtualServices), func(vs virtualService) bool {
		return vs.Invalid != nil || !at.named(vs.Spec.GetGateways(), vs.Namespace) || !c.sees(vs.Namespace, vs.Spec.GetExportTo())
	})
}

// routeService gives a waypoint's chain the routes of the closest VirtualService,
// unless Gateway API's routes have taken the Service for all clients.
func (c *compiler) routeService(chain *route.Chain, service route.Service) {
	at := place{meshGateway, []uint16{chain.Port}}
	var best virtualService
	var bestFit int
	for _, vs := range c.routed {
		if service.Host == "" || !route.Covers(vs.host, service.Host) {
			continue
		}
		fit := closeness(vs.host)
		if vs.object.Namespace == service.Namespace {
			fit++
		}
		if fit > bestFit {
			best, bestFit = *vs.object, fit
		}
	}
	if bestFit == 0 || len(chain.ServerNames) > 0 {
		return
	}
	if backends := c.tcpBackends(best, at); backends != nil {
		chain.Backends = backends
	}
	if len(chain.Hosts) != 1 || len(best.Spec.GetHttp()) == 0 {
		return
	}
	rules := chain.Hosts[0].Rules
	if last := len(rules) - 1; last >= 0 && rules[last].Name == "" && len(rules[last].Backends) == 1 && rules[last].Backends[0].Cluster == chain.Name {
		chain.Hosts = []route.VirtualHost{{Rules: slices.Concat(rules[:last], c.httpRules(best, at))}}
	}
}

func (c *compiler) tcpBackends(vs virtualService, at place) []route.Backend {
	for _, r := range vs.Spec.GetTcp() {
		if len(r.GetMatch()) == 0 || slices.ContainsFunc(r.GetMatch(), func(m *networking.L4MatchAttributes) bool {
			return c.applies(m, at, vs.Namespace) && len(m.GetDestinationSubnets()) == 0 && (!c.proxy.Waypoint || m.GetSourceNamespace() == "")
		}) {
			return backends(c, r.GetRoute(), at, vs)
		}
	}
	return nil
}

type weighted interface {
	GetDestination() *networking.Destination
	GetWeight() int32
}

func backends[T weighted](c *compiler, destinations []T, at place, vs virtualService) (list []route.Backend) {
	c.usage.applies(ref(KindVirtualService, vs))
	for _, d := range destinations {
		weight := uint32(max(d.GetWeight(), 0))
		if len(destinations) == 1 {
			weight = 1
		}
		list = append(list, route.Backend{Cluster: c.cluster(d.GetDestination(), at, vs), Weight: weight})
	}
	return list
}

// cluster names a destination's cluster. One that does not resolve has no endpoints.
func (c *compiler) cluster(d *networking.Destination, at place, vs virtualService) string {
	host, by := c.qualify(d.GetHost(), vs.Namespace), ref(KindVirtualService, vs)
	port := uint16(d.GetPort().GetNumber())
	var name string
	if local, ok := strings.CutSuffix(host, ".svc."+c.Domain); ok {
		service, serviceNamespace, _ := strings.Cut(local, ".")
		if ports := c.Ports(serviceNamespace, service); port == 0 && len(ports) == 1 {
			port = ports[0]
		}
		name = c.Use(serviceNamespace, service, cmp.Or(port, at.ports[0]))
	} else {
		name = c.UseHost(vs.Namespace, host, port, at.ports[0])
	}
	port = cmp.Or(port, at.ports[0])
	if name == "" {
		c.usage.lacks(by, fmt.Sprintf("no Service or ServiceEntry that the proxy may reach has %s:%d, so its share of the traffic is refused", host, port))
		name = fmt.Sprint("unresolved|", host, ":", port)
		c.config.Clusters[name] = route.Cluster{Service: route.Service{Host: host}}
	}
	if d.GetSubset() == "" {
		return name
	}
	if !slices.ContainsFunc(c.rulesFor(c.config.Clusters[name].Service), func(dr destinationRule) bool { return subsetOf(dr, d.GetSubset()) != nil }) {
		c.usage.lacks(by, fmt.Sprintf("no DestinationRule gives %s the subset %s, so its share of the traffic is refused", host, d.GetSubset()))
	}
	c.subsets[name+"|"+d.GetSubset()] = subset{of: name, name: d.GetSubset()}
	return name + "|" + d.GetSubset()
}

func (c *compiler) httpRules(vs virtualService, at place) (rules []route.Rule) {
	c.usage.applies(ref(KindVirtualService, vs))
	for _, written := range vs.Spec.GetHttp() {
		for _, match := range c.matches(written, at, vs.Namespace) {
			if written.GetDelegate() != nil {
				delegated := c.delegated(written.GetDelegate(), match, at, vs.Namespace)
				if rules = append(rules, delegated...); len(delegated) == 0 {
					c.usage.lacks(ref(KindVirtualService, vs), "the delegate "+written.GetDelegate().GetName()+" is missing, or has no route within its match")
				}
				continue
			}
			rule := c.httpRule(written, at, vs)
			rule.Match = match
			rules = append(rules, rule)
		}
	}
	return rules
}

func (c *compiler) delegated(to *networking.Delegate, outer route.Match, at place, namespace string) (rules []route.Rule) {
	for _, vs := range c.VirtualServices {
		exported := vs.Namespace == namespace || route.Exported(vs.Spec.GetExportTo(), vs.Namespace, namespace)
		if vs.Name != to.GetName() || vs.Namespace != cmp.Or(to.GetNamespace(), namespace) || len(vs.Spec.GetHosts()) > 0 || vs.Invalid != nil || !exported {
			continue
		}
		for _, written := range vs.Spec.GetHttp() {
			for _, inner := range c.matches(written, at, vs.Namespace) {
				rule, ok := c.httpRule(written, at, vs), false
				if rule.Match, ok = narrow(outer, inner); ok && written.GetDelegate() == nil {
					rules = append(rules, rule)
				}
			}
		}
	}
	return rules
}

// narrow joins a delegate's match to its root's, unless it reaches outside that.
func narrow(outer, inner route.Match) (route.Match, bool) {
	within := func(outer, inner route.Text) bool {
		return outer.Is == route.Any || inner.Is == route.Any || outer == inner ||
			outer.Is == route.Prefix && inner.Is != route.Regex && strings.HasPrefix(inner.Value, outer.Value)
	}
	return route.Match{
			Path: cmp.Or(inner.Path, outer.Path), IgnoreCase: outer.IgnoreCase || inner.IgnoreCase && outer.Path.Is == route.Any,
			Method: cmp.Or(inner.Method, outer.Method), Scheme: cmp.Or(inner.Scheme, outer.Scheme), Authority: cmp.Or(inner.Authority, outer.Authority),
			Headers: slices.Concat(outer.Headers, inner.Headers), Query: slices.Concat(outer.Query, inner.Query), Claims: slices.Concat(outer.Claims, inner.Claims),
			SourceNamespace: cmp.Or(outer.SourceNamespace, inner.SourceNamespace),
		},
		within(outer.Path, inner.Path) && within(outer.Method, inner.Method) && within(outer.Scheme, inner.Scheme) && within(outer.Authority, inner.Authority)
}
