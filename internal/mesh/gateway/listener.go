package gateway

import (
	"cmp"
	"slices"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"cluster.local/proa/internal/mesh/route"
	"cluster.local/proa/internal/mesh/waypoint"
)

const hbone = "HBONE"

// routeKinds has the kinds of route that each protocol carries.
var routeKinds = map[gatewayv1.ProtocolType][]gatewayv1.Kind{
	gatewayv1.HTTPProtocolType:  {"HTTPRoute", "GRPCRoute"},
	gatewayv1.HTTPSProtocolType: {"HTTPRoute", "GRPCRoute"},
	gatewayv1.TLSProtocolType:   {"TLSRoute"},
	gatewayv1.TCPProtocolType:   {"TCPRoute"},
	hbone:                       {},
}

// reservedPorts are the node proxy's, and those for metrics and health.
var reservedPorts = []int32{15001, 15006, waypoint.Port, route.MetricsPort, route.HealthPort}

type listener struct {
	gatewayv1.Listener
	home     string // the namespace of its Gateway or ListenerSet
	hostname string // empty for any
	kinds    []gatewayv1.Kind
	tls      *route.ServerTLS

	rejection, conflict *fault
	unresolved          *fault
	unusable            *fault // a certificate is missing

	attached int32
	entries  []entry
}

func (l *listener) accepted() bool { return l.rejection == nil && l.conflict == nil }
func (l *listener) usable() bool   { return l.accepted() && l.unusable == nil }

func (c *compiler) readListener(p *proxy, from referrer, spec gatewayv1.Listener) *listener {
	l := &listener{Listener: spec, home: from.namespace, hostname: valueOr(spec.Hostname, "")}
	carried, known := routeKinds[spec.Protocol]
	secure := spec.Protocol == gatewayv1.HTTPSProtocolType || spec.Protocol == gatewayv1.TLSProtocolType
	terminates := secure && spec.TLS != nil && valueOr(spec.TLS.Mode, "Terminate") == "Terminate"
	switch {
	case p.isWaypoint() && (spec.Protocol != hbone || spec.Port != waypoint.Port):
		l.rejection, carried = faultf("UnsupportedProtocol", "a waypoint listens only for HBONE on port %d", waypoint.Port), nil
	case p.isWaypoint():
	case !known || spec.Protocol == hbone:
		l.rejection = faultf("UnsupportedProtocol", "a gateway listens for HTTP, HTTPS, TLS or TCP")
	case slices.Contains(reservedPorts, spec.Port):
		l.rejection = faultf("PortUnavailable", "the proxy needs port %d for itself", spec.Port)
	case secure != (spec.TLS != nil):
		l.rejection = faultf("UnsupportedValue", "tls must be set for HTTPS and TLS, and for no other protocol")
	case spec.Protocol == gatewayv1.HTTPSProtocolType && !terminates:
		l.rejection = faultf("UnsupportedValue", "an HTTPS listener must terminate TLS")
	case terminates && len(spec.TLS.Options) > 0:
		l.rejection = faultf("UnsupportedValue", "proa knows no tls.options")
	case terminates:
		c.readServerTLS(p.gateway, from, l)
	}
	if l.kinds = carried; spec.AllowedRoutes == nil || len(spec.AllowedRoutes.Kinds) == 0 {
		return l
	}
	l.kinds = nil
	for _, kind := range spec.AllowedRoutes.Kinds {
		if valueOr(kind.Group, gatewayv1.GroupName) == gatewayv1.GroupName && slices.Contains(carried, kind.Kind) {
			l.kinds = append(l.kinds, kind.Kind)
		} else {
			l.unresolved = cmp.Or(l.unresolved, faultf("InvalidRouteKinds", "a listener for %s carries no %s", spec.Protocol, kind.Kind))
		}
	}
	return l
}

// markConflicts finds the listeners of one object that clash with each other,
// or with earlier ones, which are left as they are.
func markConflicts(earlier, own []*listener) {
	for _, group := range [][]*listener{earlier, own} {
		rivals := slices.DeleteFunc(slices.Clone(group), func(l *listener) bool { return !l.accepted() })
		for _, l := range own {
			for _, other := range rivals {
				if l.accepted() && other != l && other.Port == l.Port {
					l.conflict = clash(l, other)
				}
			}
		}
	}
}

// clash says why a listener cannot share its port with another, if it cannot.
func clash(l, other *listener) *fault {
	switch {
	case other.Protocol != l.Protocol && (l.TLS == nil || other.TLS == nil):
		return faultf("ProtocolConflict", "the listener %s has port %d for %s", other.Name, l.Port, other.Protocol)
	case other.hostname == l.hostname || l.Protocol == gatewayv1.TCPProtocolType:
		return faultf("HostnameConflict", "the listener %s has the same port and hostname", other.Name)
	}
	return nil
}

func (l *listener) admitsNamespace(w world, namespace string) bool {
	allowed := cmp.Or(cmp.Or(l.AllowedRoutes, &gatewayv1.AllowedRoutes{}).Namespaces, &gatewayv1.RouteNamespaces{})
	return w.admits(valueOr(allowed.From, "Same"), allowed.Selector, l.home, namespace)
}

// renderGateway gives the proxy a socket for each port of its listeners.
func (p *proxy) renderGateway() {
	if p.rejection != nil {
		return
	}
	var ports []int32
	byPort := map[int32][]*listener{}
	for _, l := range p.listeners {
		if l.usable() {
			ports, byPort[l.Port] = append(ports, l.Port), append(byPort[l.Port], l)
		}
	}
	slices.Sort(ports)
	for _, port := range slices.Compact(ports) {
		p.config.Listeners = append(p.config.Listeners, route.Listener{Port: uint16(port), Chains: chains(byPort[port])})
	}
}

// chains renders the listeners that share a port.
func chains(listeners []*listener) (chains []route.Chain) {
	if listeners[0].Protocol == gatewayv1.HTTPProtocolType {
		return []route.Chain{{Name: string(listeners[0].Name), Protocol: route.HTTP, Hosts: virtualHosts(listeners)}}
	}
	for _, l := range listeners {
		chain := route.Chain{Name: string(l.Name), TLS: l.tls, Protocol: route.TCP}
		if l.Protocol == gatewayv1.HTTPSProtocolType {
			chain.Protocol, chain.ServerNames, chain.Hosts = route.HTTP, names(l.hostname), virtualHosts([]*listener{l})
			chains = append(chains, chain)
			continue
		}
		taken := map[string]bool{}
		for _, e := range l.entries {
			if !taken[e.hostname] && closest(listeners, e.hostname) == l {
				chain.ServerNames, chain.Backends, taken[e.hostname] = names(e.hostname), e.rule.Backends, true
				chains = append(chains, chain)
			}
		}
	}
	return chains
}
