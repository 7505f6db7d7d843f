package gateway

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"cluster.local/proa/internal/mesh/istioroute"
	"cluster.local/proa/internal/mesh/kinds"
	"cluster.local/proa/internal/mesh/waypoint"
	"cluster.local/proa/internal/semantic"
)

const waypointBound = "istio.io/WaypointBound"

// A use is what the proxies have made of one of Istio's routing objects.
type use struct {
	proxies    []string
	unresolved *fault
}

// name is that by which users know the proxy.
func (p *proxy) name() string {
	if p.gateway != nil {
		return nameOf(p.gateway).String()
	}
	return p.String()
}

func (c *compiler) noteUsage(proxy string, usage istioroute.Usage) {
	for ref, lack := range usage {
		u := cmp.Or(c.uses[ref], &use{})
		if c.uses[ref] = u; !slices.Contains(u.proxies, proxy) {
			u.proxies = append(u.proxies, proxy)
		}
		if lack != "" {
			u.unresolved = cmp.Or(u.unresolved, &fault{"RefNotResolved", lack})
		}
	}
}

// reportRouting says which proxies apply each of Istio's routing objects.
func (c *compiler) reportRouting() {
	for _, kind := range []struct {
		name     string
		resource schema.GroupVersionResource
		needs    string
	}{
		{istioroute.KindVirtualService, kinds.VirtualServices, "one of its hosts needs a waypoint (the label " + waypoint.UseLabel + ") or a client with a sidecar, and no closer route, or it needs a Gateway that serves the host"},
		{istioroute.KindDestinationRule, kinds.DestinationRules, "its host needs a waypoint (the label " + waypoint.UseLabel + "), a client with a sidecar or a gateway that sends to it, and no closer rule"},
		{istioroute.KindGateway, kinds.Gateways, "its selector must be istio=ingressgateway, or match an injected gateway or the pods of a Gateway of the class istio"},
		{istioroute.KindSidecar, kinds.Sidecars, "it needs a pod with a sidecar, for which there is no closer or older one"},
	} {
		for _, object := range c.listIstio(kind.resource) {
			if u := c.uses[istioroute.Ref{Kind: kind.name, Namespace: object.GetNamespace(), Name: object.GetName()}]; u != nil {
				c.reportIstio(kind.resource, object, raised("Accepted", &fault{"Accepted", "applied by " + strings.Join(u.proxies, ", ")}), holds("ResolvedRefs", u.unresolved))
			} else {
				c.reportIstio(kind.resource, object, holds("Accepted", &fault{"NoProxy", "no proxy applies this: " + kind.needs}))
			}
		}
	}
}

// reportBindings says of each Service and ServiceEntry that asks for a waypoint whether it has it.
func (c *compiler) reportBindings() {
	for _, entry := range c.listIstio(kinds.ServiceEntries) {
		c.reportIstio(kinds.ServiceEntries, entry, c.binding(entry)...)
	}
	for _, service := range list[*corev1.Service](c.world) {
		old := service.Status.Conditions
		if now := c.replaceConditions(service, old, []string{waypointBound}, c.binding(service)); !semantic.Equal(old, now) {
			report(c, corev1.SchemeGroupVersion.WithResource("services"), service, func(s *corev1.Service) { s.Status.Conditions = now })
		}
	}
}

// binding returns no condition for an object that asks for no waypoint.
func (c *compiler) binding(object metav1.Object) []metav1.Condition {
	name, asked := waypoint.Of(object, get[*corev1.Namespace](c.world, "", object.GetNamespace()))
	if !asked {
		return nil
	}
	unbound := c.whyUnbound(object, name)
	if unbound == nil {
		return []metav1.Condition{raised(waypointBound, faultf("WaypointAccepted", "attached to the waypoint %s", name))}
	}
	if c.passage(object).Guarded {
		unbound.message += "; a policy depends on it, so connections are refused"
	}
	return []metav1.Condition{holds(waypointBound, unbound)}
}

func (c *compiler) whyUnbound(object metav1.Object, name types.NamespacedName) *fault {
	found, service := c.parents[parentKey{"Gateway", name}], get[*corev1.Service](c.world, name.Namespace, name.Name)
	own, isService := object.(*corev1.Service)
	switch {
	case found == nil || !found.proxy.isWaypoint():
		return faultf("WaypointIsNotReady", "there is no Gateway %s of the class istio-waypoint", name)
	case found.proxy.rejection != nil || service == nil || !waypoint.Is(service):
		return faultf("WaypointIsNotReady", "the waypoint %s is not deployed", name)
	case !slices.Contains([]string{"service", "all"}, service.Labels[waypoint.ForLabel]):
		return faultf("UnsupportedTrafficType", "the label %s of the waypoint %s is neither service nor all", waypoint.ForLabel, name)
	case !waypoint.Serves(service, object, waypoint.Service):
		return faultf("AttachmentDenied", "the allowedRoutes of the waypoint %s leave out %s", name, object.GetNamespace())
	case isService && len(destinations(own.Spec.ClusterIPs, 0)) == 0:
		return faultf("UnsupportedTrafficType", "the waypoint %s cannot take a Service without a cluster IP", name)
	}
	return nil
}

// reportIstio sets our conditions of one of Istio's objects, and leaves the rest of its status.
func (c *compiler) reportIstio(resource schema.GroupVersionResource, object *unstructured.Unstructured, conditions ...metav1.Condition) {
	var status struct {
		Conditions []metav1.Condition `json:"conditions"`
	}
	raw, _, _ := unstructured.NestedMap(object.Object, "status")
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(raw, &status) // What cannot be read is written over.
	old := status.Conditions
	status.Conditions = c.replaceConditions(object, old, []string{"Accepted", "ResolvedRefs", nodeAccepted, waypointAccepted, waypointBound}, conditions)
	if semantic.Equal(old, status.Conditions) {
		return
	}
	report(c, resource, object, func(changed *unstructured.Unstructured) {
		raw, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(&status) // Conditions always convert.
		_ = unstructured.SetNestedField(changed.Object, raw["conditions"], "status", "conditions")
	})
}

// replaceConditions returns old with the given conditions in place of those of our types.
func (c *compiler) replaceConditions(object metav1.Object, old []metav1.Condition, ours []string, conditions []metav1.Condition) []metav1.Condition {
	all := slices.DeleteFunc(append([]metav1.Condition{}, old...), func(o metav1.Condition) bool {
		return slices.Contains(ours, o.Type) && meta.FindStatusCondition(conditions, o.Type) == nil
	})
	for _, condition := range stamp(old, object, c.now, conditions...) {
		meta.SetStatusCondition(&all, condition)
	}
	return all
}
