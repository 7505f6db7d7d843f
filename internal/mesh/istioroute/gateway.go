package istioroute

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"

	"cluster.local/proa/internal/mesh/route"
)

// servicePorts are those by which Istio's ingress gateway publishes its pods' ports.
var servicePorts = map[uint16]uint16{8080: 80, 8443: 443}

// A gatewayServer is one server of an Istio Gateway.
type gatewayServer struct {
	*networking.Server
	place
	Ref
	socket uint16 // the port to listen on
}

func (c *compiler) serveGateways() {
	for _, gateway := range c.Gateways {
		// Without a selector it is for the ingress gateway alone.
		selector := gateway.Spec.GetSelector()
		ingress := c.proxy.Gateway == "" && (c.proxy.Published == nil || c.proxy.Labels["istio"] == "ingressgateway")
		if gateway.Invalid != nil || !selects(selector, c.proxy.Labels) || len(selector) == 0 && !ingress {
			continue
		}
		c.usage.applies(ref(KindGateway, gateway))
		for _, spec := range gateway.Spec.GetServers() {
			number := uint16(spec.GetPort().GetNumber())
			if public, socket := c.portsOf(number); socket != 0 && socket != route.MetricsPort && socket != route.HealthPort {
				c.serve(gatewayServer{spec, place{gateway.String(), []uint16{public, number, socket}}, ref(KindGateway, gateway), socket})
			}
		}
	}
}

// portsOf returns the port that clients dial, and the pod's. A server may name either.
func (c *compiler) portsOf(number uint16) (public, socket uint16) {
	published := c.proxy.Published
	if published == nil {
		public = cmp.Or(servicePorts[number], number)
		return public, public
	}
	for _, port := range slices.Sorted(maps.Keys(published)) {
		if published[port] == number && published[number] == 0 {
			return port, number
		}
	}
	return number, cmp.Or(published[number], number)
}

func (c *compiler) serve(s gatewayServer) {
	chain := route.Chain{Name: s.gateway, Protocol: route.HTTP}
	protocol := strings.ToUpper(s.GetPort().GetProtocol())
	secure := protocol == "HTTPS" || protocol == "TLS"
	if secure && s.GetTls().GetMode() == networking.ServerTLSSettings_PASSTHROUGH {
		c.passThrough(s)
		return
	}
	if secure {
		if chain.TLS = c.terminate(s.GetTls()); chain.TLS == nil {
			c.usage.lacks(s.Ref, fmt.Sprintf("port %d is not served: its TLS is not supported, or %s lacks its Secret", s.GetPort().GetNumber(), c.proxy.Namespace))
			return
		}
		if names := s.names(""); !slices.Contains(names, "*") {
			chain.ServerNames = names
		}
	}
	if slices.Contains([]string{"HTTP", "HTTPS", "HTTP2", "GRPC", "GRPC-WEB"}, protocol) {
		chain.Hosts = c.virtualHosts(s, !secure && s.GetTls().GetHttpsRedirect())
	} else {
		chain.Protocol = route.TCP
		for _, vs := range c.boundTo(s.place) {
			if chain.Backends == nil && len(c.sharedHosts(s, vs)) > 0 {
				chain.Backends = c.tcpBackends(vs, s.place)
			}
		}
	}
	c.addChain(s, chain)
}

// names returns the server's hosts that a namespace may route, or all for "".
func (s gatewayServer) names(namespace string) (names []string) {
	for _, host := range s.GetHosts() {
		owner, name, scoped := strings.Cut(strings.ToLower(host), "/")
		if !scoped {
			owner, name = "*", owner
		}
		if namespace == "" || owner == "*" || owner == namespace || owner == "." && namespace == s.Namespace {
			names = append(names, name)
		}
	}
	return names
}

func (c *compiler) sharedHosts(s gatewayServer, vs virtualService) []string {
	var hosts []string
	for _, host := range vs.Spec.GetHosts() {
		hosts = append(hosts, c.qualify(host, vs.Namespace))
	}
	return intersect(s.names(vs.Namespace), hosts)
}

func intersect(ours, theirs []string) (shared []string) {
	for _, a := range ours {
		for _, b := range theirs {
			if route.Covers(a, b) {
				shared = append(shared, b)
			} else if route.Covers(b, a) {
				shared = append(shared, a)
			}
		}
	}
	slices.Sort(shared)
	return slices.Compact(shared)
}

func (c *compiler) virtualHosts(s gatewayServer, toHTTPS bool) (hosts []route.VirtualHost) {
	if toHTTPS {
		redirect := route.Rule{Filters: route.Filters{Redirect: &route.Redirect{Scheme: "https", Status: http.StatusMovedPermanently}}}
		for _, name := range s.names("") {
			hosts = merge(hosts, name, []route.Rule{redirect})
		}
		return hosts
	}
	for _, vs := range c.boundTo(s.place) {
		for _, name := range c.sharedHosts(s, vs) {
			hosts = merge(hosts, name, c.httpRules(vs, s.place))
		}
	}
	return hosts
}

// merge returns the hosts with more rules for one name. Rules that take every request stay last.
func merge(hosts []route.VirtualHost, name string, rules []route.Rule) []route.VirtualHost {
	i := slices.IndexFunc(hosts, func(h route.VirtualHost) bool { return cmp.Or(cmp.Or(h.Names...), "*") == name })
	if i < 0 {
		return append(slices.Clip(hosts), route.VirtualHost{Names: []string{name}, Rules: rules})
	}
	reachable := func(rules []route.Rule) (particular, fallback []route.Rule) {
		if end := slices.IndexFunc(rules, takesAll); end >= 0 {
			return rules[:end], rules[end : end+1]
		}
		return rules, nil
	}
	old, oldFallback := reachable(hosts[i].Rules)
	added, addedFallback := reachable(rules)
	hosts = slices.Clone(hosts)
	hosts[i].Rules = slices.Concat(old, added, oldFallback, addedFallback)
	return hosts
}

func takesAll(r route.Rule) bool {
	m := r.Match
	anyPath := m.Path.Is == route.Any || m.Path.Value == "/" && (m.Path.Is == route.Prefix || m.Path.Is == route.PathPrefix)
	return anyPath && m.Method.Is+m.Scheme.Is+m.Authority.Is == route.Any && len(m.Headers)+len(m.Query)+len(m.Claims) == 0
}

func (c *compiler) passThrough(s gatewayServer) {
	for _, vs := range c.boundTo(s.place) {
		for _, r := range vs.Spec.GetTls() {
			for _, m := range r.GetMatch() {
				names := intersect(c.sharedHosts(s, vs), m.GetSniHosts())
				if len(names) > 0 && c.applies(m, s.place, vs.Namespace) && len(m.GetDestinationSubnets()) == 0 {
					c.addChain(s, route.Chain{Name: s.gateway, ServerNames: names, Protocol: route.TCP, Backends: backends(c, r.GetRoute(), s.place, vs)})
				}
			}
		}
	}
}

// addChain lets the plain HTTP servers of a port share one chain. A port is
// either plain or not: the first server decides.
func (c *compiler) addChain(s gatewayServer, chain route.Chain) {
	port := s.socket
	if port != s.ports[0] {
		chain.Port = s.ports[0]
	}
	plain := func(ch route.Chain) bool { return ch.TLS == nil && len(ch.ServerNames) == 0 }
	i := slices.IndexFunc(c.config.Listeners, func(l route.Listener) bool { return l.Port == port && len(l.Chains) > 0 })
	if i < 0 {
		c.config.Listeners = append(c.config.Listeners, route.Listener{Port: port, Chains: []route.Chain{chain}})
		return
	}
	listener := &c.config.Listeners[i]
	if first := &listener.Chains[0]; plain(*first) && plain(chain) {
		for _, host := range chain.Hosts {
			first.Hosts = merge(first.Hosts, host.Names[0], host.Rules)
		}
	} else if !plain(*first) && !plain(chain) {
		listener.Chains = append(listener.Chains, chain)
	}
}

// terminate returns nil for TLS that it cannot serve as asked.
func (c *compiler) terminate(settings *networking.ServerTLSSettings) *route.ServerTLS {
	versions := map[string]uint16{"TLSV1_0": tls.VersionTLS10, "TLSV1_1": tls.VersionTLS11, "TLSV1_2": tls.VersionTLS12, "TLSV1_3": tls.VersionTLS13}
	server := &route.ServerTLS{MinVersion: versions[settings.GetMinProtocolVersion().String()], MaxVersion: versions[settings.GetMaxProtocolVersion().String()]}
	credentials := settings.GetCredentialNames()
	if len(credentials) == 0 {
		credentials = []string{settings.GetCredentialName()}
	}
	for _, name := range credentials {
		if pair := c.keyPair(name); pair != nil {
			server.Certificates = append(server.Certificates, *pair)
		}
	}
	mode := settings.GetMode()
	if mode == networking.ServerTLSSettings_MUTUAL || mode == networking.ServerTLSSettings_OPTIONAL_MUTUAL {
		server.ClientCAs, server.ClientNames = c.authority(settings.GetCaCertCredentialName(), credentials[0]), settings.GetSubjectAltNames()
		server.ClientOptional = mode == networking.ServerTLSSettings_OPTIONAL_MUTUAL
	}
	if len(server.Certificates) == 0 || refuses(settings) || mode != networking.ServerTLSSettings_SIMPLE && server.ClientCAs == "" {
		return nil
	}
	return server
}
