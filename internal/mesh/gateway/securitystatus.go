package gateway

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	security "istio.io/api/security/v1beta1"
	istiotype "istio.io/api/type/v1beta1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"cluster.local/proa/internal/mesh/inject"
	"cluster.local/proa/internal/mesh/istioroute"
	"cluster.local/proa/internal/mesh/kinds"
	"cluster.local/proa/internal/mesh/model"
	"cluster.local/proa/internal/mesh/waypoint"
)

// Istio's conditions of a policy. The first is about node proxies.
const (
	nodeAccepted     = "ZtunnelAccepted"
	waypointAccepted = "WaypointAccepted"
)

// reportSecurity says of each policy what enforces it.
func (c *compiler) reportSecurity() {
	for _, object := range c.listIstio(kinds.AuthorizationPolicies) {
		spec, caveats := istioroute.Decode[*security.AuthorizationPolicy](object)[0].Spec, model.AuthorizationWarnings(object)
		if name := spec.GetProvider().GetName(); spec.Action == security.AuthorizationPolicy_CUSTOM && !c.mesh.HasAuthorizer(name) {
			caveats = append(caveats, fmt.Sprintf("the ConfigMap istio-system/istio defines no authorizer %q, so what the policy matches is refused", name))
		}
		dryRun, _ := strconv.ParseBool(object.GetAnnotations()["istio.io/dry-run"])
		c.reportAttached(kinds.AuthorizationPolicies, object, spec, dryRun, caveats)
	}
	for _, object := range c.listIstio(kinds.RequestAuthentications) {
		spec := istioroute.Decode[*security.RequestAuthentication](object)[0].Spec
		c.reportAttached(kinds.RequestAuthentications, object, spec, false, istioroute.Warnings[*security.RequestAuthentication](object))
	}
	for _, object := range c.listIstio(kinds.PeerAuthentications) {
		selector, namespace := istioroute.Decode[*security.PeerAuthentication](object)[0].Spec.GetSelector().GetMatchLabels(), object.GetNamespace()
		condition := c.bySelector(selector, namespace, namespace == model.RootNamespace && len(selector) == 0, false)
		c.reportIstio(kinds.PeerAuthentications, object, qualified(condition, false, model.AuthenticationWarnings(object)))
	}
}

func (c *compiler) reportAttached(resource schema.GroupVersionResource, object *unstructured.Unstructured, spec istioroute.Attachable, dryRun bool, caveats []string) {
	var condition metav1.Condition
	if namespace, targets := object.GetNamespace(), istioroute.Targets(spec); len(targets) > 0 {
		condition = c.byReference(namespace, targets)
	} else {
		condition = c.bySelector(spec.GetSelector().GetMatchLabels(), namespace, namespace == model.RootNamespace, true)
	}
	c.reportIstio(resource, object, qualified(condition, dryRun, caveats))
}

// qualified adds to a condition what of the policy is not enforced as written.
func qualified(condition metav1.Condition, dryRun bool, caveats []string) metav1.Condition {
	if len(caveats) > 0 && condition.Reason == "Accepted" {
		condition.Reason = "UnsupportedValue"
	}
	if dryRun {
		caveats = append(caveats, "it is a dry run, which is only logged")
	}
	condition.Message = strings.Join(append([]string{condition.Message}, caveats...), "; ")
	return condition
}

// bySelector says who enforces a policy on the pods that it selects.
func (c *compiler) bySelector(selector labels.Set, namespace string, everywhere, gateways bool) metav1.Condition {
	namespaces := []string{namespace}
	if everywhere {
		namespaces = slices.Collect(maps.Keys(c.podsByNamespace()))
	}
	meshed, sidecars, outside, gateway, waypoints := c.survey(labels.ValidatedSetSelector(selector), namespaces)
	var by []string
	if meshed {
		by = append(by, "the node proxy")
	}
	if sidecars {
		by = append(by, "sidecars")
	}
	if gateway && gateways {
		by = append(by, "the gateways that it selects")
	}
	message := "enforced by " + strings.Join(by, " and ")
	switch {
	case len(by) == 0 && outside:
		return holds(nodeAccepted, faultf("NotInMesh", "not enforced: the pods that it selects are outside the mesh; see the label %s", model.ModeLabel))
	case len(by) == 0 && waypoints && len(selector) > 0:
		return holds(nodeAccepted, faultf("UnsupportedValue", "not enforced: a waypoint takes policies only by targetRefs"))
	case len(by) == 0:
		message = "it selects no pod yet; the node proxy or a sidecar will enforce it"
	case outside:
		message += ", but not on the pods that are outside the mesh"
	}
	return raised(nodeAccepted, &fault{"Accepted", message})
}

// survey reports which sorts of pod a selector matches.
func (c *compiler) survey(selector labels.Selector, namespaces []string) (meshed, sidecars, outside, gateways, waypoints bool) {
	for _, namespace := range namespaces {
		for _, pod := range c.podsByNamespace()[namespace] {
			switch {
			case !selector.Matches(labels.Set(pod.Labels)):
			case inject.Has(pod):
				sidecars = true
			case model.IsGateway(pod):
				gateways = true
			case waypoint.Is(pod):
				waypoints = true
			case c.inMesh(pod):
				meshed = true
			default:
				outside = true
			}
		}
	}
	return meshed, sidecars, outside, gateways, waypoints
}

// byReference says which proxies enforce a policy on its targets.
func (c *compiler) byReference(namespace string, targets []*istiotype.PolicyTargetReference) metav1.Condition {
	var bound, messages []string
	var first *fault
	for _, target := range targets {
		proxies, unbound := c.enforcers(target.GetKind(), types.NamespacedName{Namespace: namespace, Name: target.GetName()})
		for _, p := range proxies {
			bound = append(bound, p.name())
		}
		if unbound != nil {
			first, messages = cmp.Or(first, unbound), append(messages, unbound.message)
		}
	}
	if len(bound) == 0 {
		return holds(waypointAccepted, &fault{first.reason, strings.Join(messages, "; ")})
	}
	slices.Sort(bound)
	reason := "Accepted"
	if first != nil {
		reason = "PartiallyInvalid"
	}
	return raised(waypointAccepted, &fault{reason, strings.Join(append([]string{"enforced by " + strings.Join(slices.Compact(bound), ", ")}, messages...), "; ")})
}

// enforcers returns the proxies that stand before a target, or why none does.
func (c *compiler) enforcers(kind string, name types.NamespacedName) (found []*proxy, _ *fault) {
	var object metav1.Object
	switch kind {
	case "Service":
		if service := get[*corev1.Service](c.world, name.Namespace, name.Name); service != nil {
			object = service
		}
		if f := c.fronts[name]; f != nil {
			found = append(found, f.proxy)
		}
	case "ServiceEntry":
		if entry := c.getIstio(kinds.ServiceEntries, name); entry != nil {
			object = entry
		}
		for _, f := range c.entryFronts[name] {
			found = append(found, f.proxy)
		}
	default:
		found = slices.DeleteFunc(slices.Clone(c.proxies), func(p *proxy) bool {
			ofClass := kind == "GatewayClass" && name.Namespace == model.RootNamespace && string(p.gateway.Spec.GatewayClassName) == name.Name
			return p.rejection != nil || !ofClass && (kind != "Gateway" || nameOf(p.gateway) != name)
		})
	}
	switch {
	case len(found) > 0:
		return found, nil
	case object == nil && strings.HasPrefix(kind, "Gateway"):
		return nil, faultf("TargetNotFound", "no proxy belongs to the %s %s, so connections to what asks for it as a waypoint are refused", kind, name.Name)
	case object == nil:
		return nil, faultf("TargetNotFound", "there is no %s %s", kind, name)
	case c.passage(object).Guarded:
		return nil, faultf("AncestorNotBound", "the %s %s has no waypoint, so connections to it are refused; see the label %s", kind, name, waypoint.UseLabel)
	}
	return nil, faultf("AncestorNotBound", "the %s %s has no waypoint; see the label %s", kind, name, waypoint.UseLabel)
}
