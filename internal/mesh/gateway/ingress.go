package gateway

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/mesh/istioroute"
	"cluster.local/proa/internal/mesh/kinds"
	"cluster.local/proa/internal/mesh/route"
)

// The ingress gateway serves every Ingress of our class, and Istio's Gateways
// that select it. It exists while one of those does.
var (
	ingressGateway = types.NamespacedName{Namespace: "istio-system", Name: "istio-ingressgateway"}
	ingressLabels  = labels.Set{"app": "istio-ingressgateway", "istio": "ingressgateway"}
)

// IngressOptions is the ConfigMap of its namespace with patches for it, like those of a Gateway's parametersRef.
const IngressOptions = "istio-ingressgateway-options"

func (c *compiler) servesIngress(ingress *networkingv1.Ingress) bool {
	name := cmp.Or(ingress.Annotations["kubernetes.io/ingress.class"], ptr.Deref(ingress.Spec.IngressClassName, ""))
	class := get[*networkingv1.IngressClass](c.world, "", name)
	return class != nil && class.Spec.Controller == ingressController
}

// needsIngressGateway is false for a Gateway whose user has deployed one of their own.
func (c *compiler) needsIngressGateway(gateway *unstructured.Unstructured) bool {
	selector, _, _ := unstructured.NestedStringMap(gateway.Object, "spec", "selector")
	return labels.SelectorFromValidatedSet(selector).Matches(ingressLabels) &&
		!c.selfServed[istioroute.Ref{Kind: istioroute.KindGateway, Namespace: gateway.GetNamespace(), Name: gateway.GetName()}]
}

func (c *compiler) compileIngress() {
	p := &proxy{NamespacedName: ingressGateway, controller: gatewayController}
	options := get[*corev1.ConfigMap](c.world, ingressGateway.Namespace, IngressOptions)
	if options != nil {
		p.parameters = options.Data
	}
	ingresses := slices.DeleteFunc(list[*networkingv1.Ingress](c.world), func(i *networkingv1.Ingress) bool { return !c.servesIngress(i) })
	if len(ingresses) == 0 && !slices.ContainsFunc(c.listIstio(kinds.Gateways), c.needsIngressGateway) {
		c.withdraw(p)
		return
	}
	if len(ingresses) > 0 {
		c.renderIngresses(p, ingresses)
	}
	c.finish(p)
	if options != nil && p.undeployed != nil { // It has no Gateway to say so.
		event := loop.Event{About: options, Type: corev1.EventTypeWarning, Reason: p.undeployed.reason, Message: p.undeployed.message}
		c.actions[p.key()] = append(c.actions[p.key()], loop.Report(event))
	}
	var addresses []networkingv1.IngressLoadBalancerIngress
	if service := get[*corev1.Service](c.world, p.Namespace, p.Name); service != nil && c.unavailable(p) == nil {
		for _, given := range service.Status.LoadBalancer.Ingress {
			addresses = append(addresses, networkingv1.IngressLoadBalancerIngress{IP: given.IP, Hostname: given.Hostname})
		}
	}
	for _, ingress := range ingresses {
		report(c, networkingv1.SchemeGroupVersion.WithResource("ingresses"), ingress, func(i *networkingv1.Ingress) { i.Status.LoadBalancer.Ingress = addresses })
	}
}

func (c *compiler) renderIngresses(p *proxy, ingresses []*networkingv1.Ingress) {
	plain, secure := &listener{}, route.Listener{Port: 443}
	for _, ingress := range ingresses {
		plain.entries = append(plain.entries, c.ingressEntries(p, ingress)...)
	}
	hosts := virtualHosts([]*listener{plain})
	for _, ingress := range ingresses {
		for _, spec := range ingress.Spec.TLS {
			pair, invalid := c.keyPair(referrer{namespace: ingress.Namespace}, gatewayv1.SecretObjectReference{Name: gatewayv1.ObjectName(spec.SecretName)}, "")
			if invalid != nil {
				continue
			}
			own := slices.DeleteFunc(slices.Clone(hosts), func(host route.VirtualHost) bool {
				return len(host.Names) > 0 && len(intersect(host.Names[0], spec.Hosts)) == 0
			})
			secure.Chains = append(secure.Chains, route.Chain{
				Name: nameOf(ingress).String(), ServerNames: spec.Hosts, Protocol: route.HTTP, Hosts: own, TLS: &route.ServerTLS{Certificates: []route.KeyPair{*pair}},
			})
		}
	}
	p.config.Listeners = []route.Listener{{Port: 80, Chains: []route.Chain{{Name: "http", Protocol: route.HTTP, Hosts: hosts}}}}
	if len(secure.Chains) > 0 {
		p.config.Listeners = append(p.config.Listeners, secure)
	}
}

func (c *compiler) ingressEntries(p *proxy, ingress *networkingv1.Ingress) (entries []entry) {
	add := func(host string, path route.Text, backend networkingv1.IngressBackend) {
		rule := route.Rule{
			Name: ingress.Namespace + "." + ingress.Name, Match: route.Match{Path: path},
			Backends: []route.Backend{{Cluster: c.ingressCluster(p, ingress.Namespace, backend.Service), Weight: 1}},
		}
		if suffix, wild := strings.CutPrefix(host, "*"); wild { // Here it stands for one label only.
			rule.Match.Authority = route.Text{Is: route.Regex, Value: `(?i)[^.]+` + regexp.QuoteMeta(suffix) + `(:\d+)?`}
		}
		entries = append(entries, entry{host, rule})
	}
	for _, spec := range ingress.Spec.Rules {
		for _, path := range cmp.Or(spec.HTTP, &networkingv1.HTTPIngressRuleValue{}).Paths {
			match := route.Text{Is: route.PathPrefix, Value: cmp.Or(path.Path, "/")}
			switch ptr.Deref(path.PathType, networkingv1.PathTypePrefix) {
			case networkingv1.PathTypeExact:
				match.Is = route.Exact
			case networkingv1.PathTypeImplementationSpecific:
				match.Value = strings.TrimSuffix(strings.TrimSuffix(match.Value, ".*"), "*")
			}
			add(spec.Host, match, path.Backend)
		}
		if ingress.Spec.DefaultBackend != nil {
			add(spec.Host, route.Text{}, *ingress.Spec.DefaultBackend)
		}
	}
	if ingress.Spec.DefaultBackend != nil {
		add("", route.Text{}, *ingress.Spec.DefaultBackend)
	}
	return entries
}

// ingressCluster returns nothing for a backend that is invalid.
func (c *compiler) ingressCluster(p *proxy, namespace string, backend *networkingv1.IngressServiceBackend) string {
	if backend == nil {
		return ""
	}
	number := backend.Port.Number
	for _, port := range cmp.Or(get[*corev1.Service](c.world, namespace, backend.Name), &corev1.Service{}).Spec.Ports {
		if number == 0 && port.Name == backend.Port.Name {
			number = port.Port
		}
	}
	cluster, _ := c.useService(p, namespace, backend.Name, number)
	return cluster
}

// IngressWarnings says what of an Ingress has no effect, if it is of the built-in class.
func IngressWarnings(ingress *networkingv1.Ingress) (warnings []string) {
	if cmp.Or(ingress.Annotations["kubernetes.io/ingress.class"], ptr.Deref(ingress.Spec.IngressClassName, ingressClass)) != ingressClass {
		return nil
	}
	for name := range ingress.Annotations {
		if strings.Contains(name, "ingress.kubernetes.io/") {
			warnings = append(warnings, "the annotation "+name+" is another controller's, and has no effect in the class "+ingressClass)
		}
	}
	slices.Sort(warnings)
	return warnings
}
