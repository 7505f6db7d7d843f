package gateway

import (
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/mesh/kinds"
	"cluster.local/proa/internal/mesh/route"
)

// An anyRoute is a route of any kind.
type anyRoute struct {
	metav1.Object
	kind      gatewayv1.Kind
	parents   []gatewayv1.ParentReference
	hostnames []gatewayv1.Hostname
	rules     func(*translator) []route.Rule
}

func (c *compiler) attachRoutes() {
	for _, r := range list[*gatewayv1.GRPCRoute](c.world) {
		attach(c, kinds.GRPCRoutes, r, func(r *gatewayv1.GRPCRoute) *gatewayv1.RouteStatus { return &r.Status.RouteStatus },
			anyRoute{r, "GRPCRoute", r.Spec.ParentRefs, r.Spec.Hostnames, func(t *translator) []route.Rule { return t.grpcRules(r) }})
	}
	for _, r := range list[*gatewayv1.HTTPRoute](c.world) {
		attach(c, kinds.HTTPRoutes, r, func(r *gatewayv1.HTTPRoute) *gatewayv1.RouteStatus { return &r.Status.RouteStatus },
			anyRoute{r, "HTTPRoute", r.Spec.ParentRefs, r.Spec.Hostnames, func(t *translator) []route.Rule { return t.httpRules(r) }})
	}
	for _, r := range list[*gatewayv1.TLSRoute](c.world) {
		var backends []gatewayv1.BackendRef
		for _, rule := range r.Spec.Rules {
			backends = append(backends, rule.BackendRefs...)
		}
		attach(c, kinds.TLSRoutes, r, func(r *gatewayv1.TLSRoute) *gatewayv1.RouteStatus { return &r.Status.RouteStatus },
			anyRoute{r, "TLSRoute", r.Spec.ParentRefs, r.Spec.Hostnames, func(t *translator) []route.Rule { return t.streamRules(backends) }})
	}
	for _, r := range list[*gatewayv1.TCPRoute](c.world) {
		var backends []gatewayv1.BackendRef
		for _, rule := range r.Spec.Rules {
			backends = append(backends, rule.BackendRefs...)
		}
		attach(c, kinds.TCPRoutes, r, func(r *gatewayv1.TCPRoute) *gatewayv1.RouteStatus { return &r.Status.RouteStatus },
			anyRoute{r, "TCPRoute", r.Spec.ParentRefs, nil, func(t *translator) []route.Rule { return t.streamRules(backends) }})
	}
}

// attach joins a route to each parent that is ours, and reports on those. What
// other controllers say of theirs stays.
func attach[T loop.Object](c *compiler, resource schema.GroupVersionResource, object T, status func(T) *gatewayv1.RouteStatus, r anyRoute) {
	old := status(object).Parents
	parents := slices.DeleteFunc(append([]gatewayv1.RouteParentStatus{}, old...), func(s gatewayv1.RouteParentStatus) bool { return ours(s.ControllerName) })
	counted := map[*listener]bool{}
	for _, ref := range r.parents {
		key := parentKey{valueOr(ref.Kind, "Gateway"), types.NamespacedName{Namespace: valueOr(ref.Namespace, r.GetNamespace()), Name: string(ref.Name)}}
		t := &translator{compiler: c, proxy: &proxy{}, from: referrer{string(r.kind), r.GetNamespace()}}
		said := gatewayv1.RouteParentStatus{ParentRef: ref, ControllerName: gatewayController}
		var rejection *fault
		switch group := valueOr(ref.Group, gatewayv1.GroupName); {
		case (group == "" || group == "core") && key.kind == "Service":
			rejection = t.attachToService(r, key.NamespacedName, ref)
		case group == "networking.istio.io" && key.kind == "ServiceEntry":
			rejection = t.attachToEntry(r, key.NamespacedName, ref)
		case group == gatewayv1.GroupName && c.parents[key] != nil:
			said.ControllerName, rejection = c.parents[key].proxy.controller, t.attachToListeners(r, c.parents[key], ref, counted)
		default:
			continue
		}
		if rejection != nil && t.proxy.Name == "" {
			r.rules(t) // for the state of its references
		}
		for _, before := range old {
			if ours(before.ControllerName) && sameParent(before.ParentRef, ref) {
				said.Conditions = before.Conditions
			}
		}
		said.Conditions = stamp(said.Conditions, r, c.now, holds("Accepted", rejection), holds("ResolvedRefs", t.unresolved))
		parents = append(parents, said)
	}
	if !sameElements(old, parents) { // or two controllers would reorder the list for ever
		report(c, resource, object, func(changed T) { status(changed).Parents = parents })
	}
}

func sameParent(a, b gatewayv1.ParentReference) bool { return reflect.DeepEqual(a, b) }

func sameElements(a, b []gatewayv1.RouteParentStatus) bool {
	return len(a) == len(b) && !slices.ContainsFunc(b, func(x gatewayv1.RouteParentStatus) bool {
		return !slices.ContainsFunc(a, func(y gatewayv1.RouteParentStatus) bool { return reflect.DeepEqual(x, y) })
	})
}

func (t *translator) attachToListeners(r anyRoute, to *parent, ref gatewayv1.ParentReference, counted map[*listener]bool) *fault {
	if to.proxy.isWaypoint() {
		return faultf("NotAllowedByListeners", "a waypoint takes only routes whose parent is a Service")
	}
	hostnames, matching := texts(r.hostnames), slices.Clone(to.listeners)
	for _, test := range []struct {
		fails   func(*listener) bool
		reason  string
		message string
	}{
		{func(l *listener) bool {
			return ptr.Deref(ref.SectionName, l.Name) != l.Name || ptr.Deref(ref.Port, l.Port) != l.Port
		}, "NoMatchingParent", "no listener has that name and port"},
		{func(l *listener) bool {
			return !slices.Contains(l.kinds, r.kind) || !l.admitsNamespace(t.world, r.GetNamespace())
		}, "NotAllowedByListeners", "no listener takes this kind of route from this namespace"},
		{func(l *listener) bool { return len(intersect(l.hostname, hostnames)) == 0 }, "NoMatchingListenerHostname", "no listener has one of its hostnames"},
	} {
		if matching = slices.DeleteFunc(matching, test.fails); len(matching) == 0 {
			return &fault{test.reason, test.message}
		}
	}
	t.proxy = to.proxy
	rules := r.rules(t)
	if t.invalid != nil {
		return t.invalid
	}
	for _, l := range matching {
		if counted[l] {
			continue
		}
		counted[l] = true
		l.attached++
		for _, hostname := range intersect(l.hostname, hostnames) {
			for _, rule := range rules {
				l.entries = append(l.entries, entry{hostname, rule})
			}
		}
	}
	return nil
}
