package gateway

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"cluster.local/proa/internal/mesh/kinds"
)

func (c *compiler) reportGateway(p *proxy) {
	addresses, unassigned := c.addresses(p)
	unprogrammed := cmp.Or(p.undeployed, unassigned, c.unavailable(p))
	if p.rejection != nil {
		addresses, unprogrammed = nil, &fault{"Invalid", p.rejection.message}
	}
	own := c.parents[parentKey{"Gateway", nameOf(p.gateway)}].listeners
	accepted, unresolved := holds("Accepted", p.rejection), p.unresolved
	for _, l := range own {
		if p.rejection == nil && !l.accepted() {
			accepted = raised("Accepted", faultf("ListenersNotValid", "the listener %s is not accepted", l.Name))
		}
		if l.unresolved != nil {
			unresolved = cmp.Or(unresolved, faultf("ListenersNotResolved", "the listener %s: %s", l.Name, l.unresolved.message))
		}
	}
	conditions := []metav1.Condition{accepted, holds("Programmed", unprogrammed), holds("ResolvedRefs", unresolved)}
	if slices.ContainsFunc(p.listeners, func(l *listener) bool { return l.tls != nil && l.tls.ClientUnverified }) {
		conditions = append(conditions, raised("InsecureFrontendValidationMode", faultf("ConfigurationChanged", "clients without a valid certificate are admitted")))
	}
	var attached int32
	for _, set := range p.sets {
		if set.rejection == nil {
			attached++
		}
		c.reportListenerSet(set, unprogrammed)
	}
	report(c, kinds.APIGateways, p.gateway, func(g *gatewayv1.Gateway) {
		g.Status = gatewayv1.GatewayStatus{
			Addresses: addresses, AttachedListenerSets: &attached, Conditions: stamp(g.Status.Conditions, g, c.now, conditions...),
			Listeners: c.listenerStatuses(g, g.Status.Listeners, own, unprogrammed),
		}
	})
}

func (c *compiler) reportListenerSet(set *listenerSet, unprogrammed *fault) {
	report(c, kinds.ListenerSets, set.ListenerSet, func(s *gatewayv1.ListenerSet) {
		var old []gatewayv1.ListenerStatus
		for _, status := range s.Status.Listeners {
			old = append(old, gatewayv1.ListenerStatus(status))
		}
		s.Status = gatewayv1.ListenerSetStatus{
			Conditions: stamp(s.Status.Conditions, s, c.now, holds("Accepted", set.rejection), holds("Programmed", cmp.Or(set.rejection, because("Pending", unprogrammed)))),
		}
		for _, status := range c.listenerStatuses(s, old, set.listeners, unprogrammed) {
			s.Status.Listeners = append(s.Status.Listeners, gatewayv1.ListenerEntryStatus(status))
		}
	})
}

// because returns a fault, if there is one, under another reason.
func because(reason string, cause *fault) *fault {
	if cause == nil {
		return nil
	}
	return &fault{reason, cause.message}
}

func (c *compiler) listenerStatuses(object metav1.Object, old []gatewayv1.ListenerStatus, listeners []*listener, unprogrammed *fault) (statuses []gatewayv1.ListenerStatus) {
	for _, l := range listeners {
		status := gatewayv1.ListenerStatus{Name: l.Name, AttachedRoutes: l.attached, SupportedKinds: []gatewayv1.RouteGroupKind{}}
		for _, kind := range l.kinds {
			status.SupportedKinds = append(status.SupportedKinds, gatewayv1.RouteGroupKind{Group: new(gatewayv1.Group(gatewayv1.GroupName)), Kind: kind})
		}
		if i := slices.IndexFunc(old, func(s gatewayv1.ListenerStatus) bool { return s.Name == l.Name }); i >= 0 {
			status.Conditions = old[i].Conditions
		}
		conflicted := holds("Conflicted", &fault{reason: "NoConflicts"})
		if l.conflict != nil {
			conflicted = raised("Conflicted", l.conflict)
		}
		status.Conditions = stamp(status.Conditions, object, c.now,
			holds("Accepted", cmp.Or(l.rejection, l.conflict)), conflicted, holds("ResolvedRefs", l.unresolved),
			holds("Programmed", cmp.Or(l.conflict, because("Invalid", cmp.Or(l.rejection, l.unusable)), because("Pending", unprogrammed))))
		statuses = append(statuses, status)
	}
	return statuses
}

// addresses returns where clients reach a Gateway, and a fault until it has all that it asked for.
func (c *compiler) addresses(p *proxy) (addresses []gatewayv1.GatewayStatusAddress, _ *fault) {
	service := cmp.Or(get[*corev1.Service](c.world, p.Namespace, p.Name), &corev1.Service{})
	var values []string
	add := func(kind gatewayv1.AddressType, value string) {
		if value != "" {
			values, addresses = append(values, value), append(addresses, gatewayv1.GatewayStatusAddress{Type: &kind, Value: value})
		}
	}
	for _, given := range service.Status.LoadBalancer.Ingress {
		add(gatewayv1.IPAddressType, given.IP)
		add(gatewayv1.HostnameAddressType, given.Hostname)
	}
	if service.Spec.Type != corev1.ServiceTypeLoadBalancer {
		for _, address := range service.Spec.ClusterIPs {
			add(gatewayv1.IPAddressType, address)
		}
	}
	for _, asked := range p.gateway.Spec.Addresses {
		if asked.Value != "" && !slices.Contains(values, asked.Value) {
			return addresses, faultf("AddressNotUsable", "the Service %s has not been given %s; its events say why", p.Name, asked.Value)
		}
	}
	if len(addresses) == 0 {
		return nil, faultf("AddressNotAssigned", "the Service %s has no address yet", p.Name)
	}
	return addresses, nil
}

// unavailable returns a fault until a pod of the proxy has its configuration and is behind its Service.
func (c *compiler) unavailable(p *proxy) *fault {
	if deployment := get[*appsv1.Deployment](c.world, p.Namespace, p.Name); deployment != nil && deployment.Status.AvailableReplicas > 0 {
		for _, slice := range c.endpoints[p.NamespacedName] {
			for _, endpoint := range slice.Endpoints {
				if endpoint.Conditions.Ready == nil || *endpoint.Conditions.Ready {
					return nil
				}
			}
		}
	}
	return faultf("Pending", "the Deployment %s has no ready pod", p.Name)
}
