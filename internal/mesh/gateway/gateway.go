package gateway

import (
	"cmp"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
)

type parentKey struct {
	kind string
	types.NamespacedName
}

// A parent is a Gateway or a ListenerSet, as a route sees it.
type parent struct {
	proxy     *proxy
	listeners []*listener
}

type listenerSet struct {
	*gatewayv1.ListenerSet
	listeners []*listener
	rejection *fault
}

func (c *compiler) readGateways() {
	for _, gateway := range list[*gatewayv1.Gateway](c.world) {
		class := get[*gatewayv1.GatewayClass](c.world, "", string(gateway.Spec.GatewayClassName))
		if class == nil || !ours(class.Spec.ControllerName) || gateway.DeletionTimestamp != nil {
			continue
		}
		p := &proxy{NamespacedName: nameOf(gateway), gateway: gateway, controller: class.Spec.ControllerName}
		if !p.isWaypoint() {
			p.Name = asLabel(gateway.Name + "-" + class.Name)
		} else {
			p.account = c.spareAccount(p)
		}
		from := referrer{"Gateway", gateway.Namespace}
		for _, spec := range gateway.Spec.Listeners {
			p.listeners = append(p.listeners, c.readListener(p, from, spec))
		}
		markConflicts(nil, p.listeners)
		if tls := gateway.Spec.TLS; tls != nil && tls.Backend != nil && tls.Backend.ClientCertificateRef != nil {
			p.clientCertificate, p.unresolved = c.keyPair(from, *tls.Backend.ClientCertificateRef, "InvalidClientCertificateRef")
		}
		p.rejection = cmp.Or(c.readParameters(p), checkAddresses(gateway.Spec.Addresses))
		switch {
		case class.Spec.ParametersRef != nil:
			p.rejection = faultf("InvalidParameters", "the class %s has parameters, which proa does not take", class.Name)
		case len(validation.IsDNS1035Label(p.Name)) > 0:
			p.rejection = faultf("Invalid", "%s cannot be the name of a Service", p.Name)
		case p.rejection == nil && !slices.ContainsFunc(p.listeners, (*listener).accepted):
			p.rejection = faultf("ListenersNotValid", "no listener is accepted")
		}
		c.proxies = append(c.proxies, p)
		c.parents[parentKey{"Gateway", nameOf(gateway)}] = &parent{p, p.listeners}
	}
}

// spareAccount names a waypoint's account if its own name is, or was, taken by
// an application's. Sharing one would let the application pass for the waypoint.
func (c *compiler) spareAccount(p *proxy) string {
	spare := p.Name + "-istio-waypoint"
	usual, inUse := get[*corev1.ServiceAccount](c.world, p.Namespace, p.Name), get[*corev1.ServiceAccount](c.world, p.Namespace, spare)
	// One that a proxy's Gateway owns is an earlier one's, and about to go.
	if usual != nil && usual.Annotations[renderedAnnotation] == "" || inUse != nil && p.owns(inUse) {
		return spare
	}
	return ""
}

func (c *compiler) readParameters(p *proxy) *fault {
	infrastructure := p.gateway.Spec.Infrastructure
	if infrastructure == nil || infrastructure.ParametersRef == nil {
		return nil
	}
	ref := infrastructure.ParametersRef
	found := get[*corev1.ConfigMap](c.world, p.Namespace, ref.Name)
	if ref.Group != "" || ref.Kind != "ConfigMap" || found == nil {
		return faultf("InvalidParameters", "parametersRef must name a ConfigMap that exists in %s", p.Namespace)
	}
	p.parameters = found.Data
	_, invalid := c.renderObjects(p)
	return invalid
}

func checkAddresses(addresses []gatewayv1.GatewaySpecAddress) *fault {
	for _, address := range addresses {
		_, err := netip.ParseAddr(address.Value)
		if valueOr(address.Type, "IPAddress") != "IPAddress" || address.Value != "" && err != nil {
			return faultf("UnsupportedAddress", "%q is not of the type IPAddress, the only one that proa assigns", address.Value)
		}
	}
	return nil
}

func (c *compiler) readListenerSets() {
	for _, object := range list[*gatewayv1.ListenerSet](c.world) {
		ref := object.Spec.ParentRef
		home := c.parents[parentKey{"Gateway", types.NamespacedName{Namespace: valueOr(ref.Namespace, object.Namespace), Name: string(ref.Name)}}]
		if home == nil || valueOr(ref.Kind, "Gateway") != "Gateway" || valueOr(ref.Group, gatewayv1.GroupName) != gatewayv1.GroupName {
			continue
		}
		p, set := home.proxy, &listenerSet{ListenerSet: object}
		p.sets = append(p.sets, set)
		allowed := cmp.Or(cmp.Or(p.gateway.Spec.AllowedListeners, &gatewayv1.AllowedListeners{}).Namespaces, &gatewayv1.ListenerNamespaces{})
		switch {
		case p.isWaypoint() || !c.admits(valueOr(allowed.From, "None"), allowed.Selector, p.Namespace, object.Namespace):
			set.rejection = faultf("NotAllowed", "the Gateway's allowedListeners leave out %s", object.Namespace)
		case p.rejection != nil:
			set.rejection = faultf("ParentNotAccepted", "the Gateway is not accepted")
		default:
			for _, spec := range object.Spec.Listeners {
				set.listeners = append(set.listeners, c.readListener(p, referrer{"ListenerSet", object.Namespace}, gatewayv1.Listener(spec)))
			}
			markConflicts(p.listeners, set.listeners)
			if !slices.ContainsFunc(set.listeners, (*listener).usable) {
				set.rejection = faultf("ListenersNotValid", "no listener is valid")
			}
			p.listeners = slices.Concat(p.listeners, set.listeners)
		}
		c.parents[parentKey{"ListenerSet", nameOf(object)}] = &parent{p, set.listeners}
	}
}

func (p *proxy) owns(object metav1.Object) bool {
	if p.gateway == nil {
		return object.GetAnnotations()[renderedAnnotation] != "" && metav1.GetControllerOfNoCopy(object) == nil
	}
	return metav1.IsControlledBy(object, p.gateway)
}
