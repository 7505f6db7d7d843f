package istioroute

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"
	"k8s.io/apimachinery/pkg/util/sets"

	"cluster.local/proa/internal/mesh/route"
)

type sidecar = Object[*networking.Sidecar]

// sidecarOf returns the oldest that selects a client, or else its namespace's, or else the mesh's.
func (w World) sidecarOf(client Proxy) (sidecar, bool) {
	general := func(s sidecar) bool { return len(s.Spec.GetWorkloadSelector().GetLabels()) == 0 }
	for _, applies := range []func(sidecar) bool{
		func(s sidecar) bool {
			return s.Namespace == client.Namespace && !general(s) && selects(s.Spec.WorkloadSelector.Labels, client.Labels)
		},
		func(s sidecar) bool { return s.Namespace == client.Namespace && general(s) },
		func(s sidecar) bool { return s.Namespace == RootNamespace && general(s) },
	} {
		if i := slices.IndexFunc(w.Sidecars, applies); i >= 0 {
			return w.Sidecars[i], true
		}
	}
	return sidecar{}, false
}

// Scope returns what a client with a sidecar may see, and the world without the
// VirtualServices that it may not.
func (w World) Scope(client Proxy) (route.Scope, World, Usage) {
	scope := route.Scope{RegistryOnly: w.Mesh.OutboundTrafficPolicy.Mode == networking.OutboundTrafficPolicy_REGISTRY_ONLY.String()}
	s, ok := w.sidecarOf(client)
	if !ok {
		return scope, w, Usage{}
	}
	if policy := s.Spec.GetOutboundTrafficPolicy(); policy != nil {
		scope.RegistryOnly = policy.Mode == networking.OutboundTrafficPolicy_REGISTRY_ONLY || policy.EgressProxy != nil
	}
	for _, listener := range s.Spec.GetIngress() {
		if listener.GetTls() != nil {
			scope.ClosedPorts = append(scope.ClosedPorts, uint16(listener.GetPort().GetNumber()))
		}
	}
	for _, listener := range s.Spec.GetEgress() {
		scope.Restricted = true
		for _, text := range listener.GetHosts() {
			if namespace, host, ok := strings.Cut(strings.ToLower(text), "/"); ok {
				if namespace == "." {
					namespace = client.Namespace
				}
				scope.Hosts = append(scope.Hosts, route.ScopeHost{Namespace: namespace, Host: host, Port: uint16(listener.GetPort().GetNumber())})
			}
		}
	}
	if s.Invalid != nil {
		scope.Restricted, scope.RegistryOnly, scope.Hosts = true, true, nil
	}
	w.VirtualServices = slices.DeleteFunc(slices.Clone(w.VirtualServices), func(vs virtualService) bool {
		return len(vs.Spec.GetHosts()) > 0 && !slices.ContainsFunc(vs.Spec.Hosts, func(host string) bool { return scope.Has(vs.Namespace, w.qualify(host, vs.Namespace), 0) })
	})
	return scope, w, Usage{ref(KindSidecar, s): ""}
}

func (w *warnings) inspectSidecar(path string, s *networking.Sidecar) {
	for i, listener := range s.GetIngress() {
		at := fmt.Sprintf("%s.ingress[%d]", path, i)
		w.addIf(listener.GetTls() != nil, at+".tls", "is not supported, so this port admits nothing")
		w.addIf(listener.GetTls() == nil, at, "has no effect in proa: a connection reaches the application on the port that it came to")
	}
	for i, listener := range s.GetEgress() {
		for _, host := range listener.GetHosts() {
			w.addIf(!strings.Contains(host, "/"), fmt.Sprintf("%s.egress[%d].hosts", path, i), fmt.Sprintf("has %q, which matches nothing: write NAMESPACE/HOST", host))
		}
	}
	w.addIf(s.GetOutboundTrafficPolicy().GetEgressProxy() != nil, path+".outboundTrafficPolicy.egressProxy", "is not supported, so the mode is REGISTRY_ONLY")
}

// Mentions returns a test of whether a VirtualService or a DestinationRule names a host, or has a wildcard for it.
func (w World) Mentions() func(host string) (named, covered bool) {
	hosts := sets.New[string]()
	for _, vs := range w.VirtualServices {
		for _, host := range vs.Spec.GetHosts() {
			if (place{gateway: meshGateway}).named(vs.Spec.GetGateways(), vs.Namespace) {
				hosts.Insert(w.qualify(host, vs.Namespace))
			}
		}
	}
	for _, dr := range w.DestinationRules {
		hosts.Insert(w.qualify(dr.Spec.GetHost(), dr.Namespace))
	}
	wild := slices.DeleteFunc(hosts.UnsortedList(), func(host string) bool { return !strings.HasPrefix(host, "*") })
	return func(host string) (bool, bool) {
		return hosts.Has(host), slices.ContainsFunc(wild, func(pattern string) bool { return route.Covers(pattern, host) })
	}
}

// Distinctions are what a client's routes can depend on. Clients that differ in nothing else have the same.
type Distinctions struct {
	// Namespaces may hold "*". The clients of all others are treated alike.
	Namespaces sets.Set[string]
	// Labels are the keys that are asked about, by namespace; "" is every one.
	Labels map[string]sets.Set[string]
}

func (d Distinctions) asks(namespace string, selector map[string]string) {
	if len(selector) > 0 {
		d.Labels[namespace] = sets.New(slices.Collect(maps.Keys(selector))...).Union(d.Labels[namespace])
		d.Namespaces.Insert(namespace)
	}
}

// Exports takes note of an object's exportTo.
func (d Distinctions) Exports(namespace string, to []string) {
	if len(to) > 0 && !slices.Contains(to, "*") {
		d.Namespaces.Insert(namespace).Insert(to...)
	}
}

func sources[T placed](d Distinctions, matches []T) {
	for _, m := range matches {
		d.asks("", m.GetSourceLabels())
		d.Namespaces.Insert(m.GetSourceNamespace())
	}
}

// Distinctions returns those that the world makes.
func (w World) Distinctions() Distinctions {
	d := Distinctions{sets.New[string](), map[string]sets.Set[string]{}}
	for _, vs := range w.VirtualServices {
		d.Exports(vs.Namespace, vs.Spec.GetExportTo())
		for _, r := range vs.Spec.GetHttp() {
			sources(d, r.GetMatch())
		}
		for _, r := range vs.Spec.GetTcp() {
			sources(d, r.GetMatch())
		}
	}
	for _, dr := range w.DestinationRules {
		d.Exports(dr.Namespace, dr.Spec.GetExportTo())
		d.asks(dr.Namespace, dr.Spec.GetWorkloadSelector().GetMatchLabels())
		// A client prefers its own namespace's rules, as everybody prefers those of the Service's.
		if !strings.HasSuffix(w.qualify(dr.Spec.GetHost(), dr.Namespace), "."+dr.Namespace+".svc."+w.Domain) || dr.Spec.GetWorkloadSelector() != nil {
			d.Namespaces.Insert(dr.Namespace)
		}
	}
	for _, s := range w.Sidecars {
		d.asks(s.Namespace, s.Spec.GetWorkloadSelector().GetLabels())
		if d.Namespaces.Insert(s.Namespace); s.Namespace == RootNamespace {
			d.Namespaces.Insert("*") // for its "."
		}
	}
	for _, t := range w.Telemetries {
		d.asks(t.Namespace, t.Spec.GetSelector().GetMatchLabels())
		if d.Namespaces.Insert(t.Namespace); t.Namespace == RootNamespace {
			d.asks("", t.Spec.GetSelector().GetMatchLabels())
		}
	}
	return d
}
