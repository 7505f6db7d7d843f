package why

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/network/policy"
)

// resolve follows a name to the addresses that the client would dial.
func (j *journey) resolve(t trip, client *corev1.Pod, host string, port uint16) error {
	if address, err := netip.ParseAddr(host); err == nil {
		return j.dial(t, client, netip.AddrPortFrom(address, port))
	}
	proxy, err := j.proxyOf(client, netip.IPv4Unspecified())
	if err != nil {
		return err
	}
	service, err := j.serviceNamed(client.Namespace, host)
	if err != nil {
		return err
	}
	if proxy != nil && service == nil {
		if address := proxy.Entry(strings.TrimSuffix(host, ".")); address.IsValid() {
			return j.dial(t.step("DNS", fmt.Sprintf("%s is a ServiceEntry's host, at %s", host, address)), client, netip.AddrPortFrom(address, port))
		}
	}
	if isolating, err := j.cutOffFromDNS(client); err != nil {
		return err
	} else if isolating != nil {
		return j.end(t.step("DNS", "the query is dropped"), Denied, "the client cannot reach DNS: no egress rule of NetworkPolicy "+some(isolating)+" allows it",
			"Add an egress rule for UDP and TCP port 53, to the pods k8s-app=kube-dns of the namespace kube-system.")
	}
	switch {
	case service == nil && (!strings.Contains(host, ".") || strings.Contains(host, ".svc")):
		return j.end(t.step("DNS", "no such name"), Failed, fmt.Sprintf("no Service is named %s, as seen from the namespace %s", host, client.Namespace),
			"Correct the name. A Service of another namespace is SERVICE.NAMESPACE.")
	case service == nil:
		return j.elsewhere(t, host+" is not a Service or a ServiceEntry, so DNS outside the cluster decides")
	case service.Spec.Type == corev1.ServiceTypeExternalName:
		const mostAliases = 8
		if t = t.step("DNS", host+" is another name for "+service.Spec.ExternalName); len(t.Steps) > mostAliases {
			return j.end(t, Failed, "the ExternalName Services lead to one another", "Point one of them at a real name.")
		}
		return j.resolve(t, client, service.Spec.ExternalName, port)
	}
	return j.toService(t, client, service, host, port)
}

func (j *journey) elsewhere(t trip, reason string) error {
	return j.end(t, Unknown, reason, "Give --to an address, to see what the policies make of it.")
}

// serviceNamed reads SERVICE, SERVICE.NAMESPACE, and the longer forms with svc. It returns nil for any other name.
func (j *journey) serviceNamed(namespace, host string) (*corev1.Service, error) {
	parts := strings.Split(host, ".")
	if len(parts) > 2 && parts[2] != "svc" || slices.Contains(parts[:min(2, len(parts))], "") {
		return nil, nil
	} else if len(parts) > 1 {
		namespace = parts[1]
	}
	service, err := j.client.CoreV1().Services(namespace).Get(j.ctx, parts[0], metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return service, err
}

// cutOffFromDNS names the policies that isolate the client, if none lets its queries out.
func (j *journey) cutOffFromDNS(client *corev1.Pod) ([]string, error) {
	policies, err := j.policiesOf(client)
	if err != nil || len(policies) == 0 || client.Spec.HostNetwork {
		return nil, err
	}
	service, err := j.client.CoreV1().Services(metav1.NamespaceSystem).Get(j.ctx, "kube-dns", metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	server, err := netip.ParseAddr(service.Spec.ClusterIP)
	egress, _ := policy.Explain(policies, policy.Attempt{
		Client: client, From: addressOf(client, server), To: netip.AddrPortFrom(server, 53), Protocol: corev1.ProtocolUDP, Namespaces: j.namespaces, DNS: true,
	})
	if err != nil || egress.Allowed {
		return nil, err
	}
	return egress.Isolating, nil
}

// A backend is an endpoint with its node.
type backend struct {
	address netip.AddrPort
	node    string
}

// serving lists a port's ready endpoints or, without any, those that are terminating and still serve. An empty family is any.
func serving(all []discoveryv1.EndpointSlice, port corev1.ServicePort, family discoveryv1.AddressType) []backend {
	var ready, leaving []backend
	for _, slice := range all {
		i := slices.IndexFunc(slice.Ports, func(p discoveryv1.EndpointPort) bool { return ptr.Deref(p.Name, "") == port.Name && p.Port != nil })
		if i < 0 && port.Port != 0 || family != "" && slice.AddressType != family {
			continue
		}
		var number uint16
		if i >= 0 {
			number = uint16(*slice.Ports[i].Port)
		}
		for _, e := range slice.Endpoints {
			address, err := netip.ParseAddr(e.Addresses[0])
			switch b := (backend{netip.AddrPortFrom(address, number), ptr.Deref(e.NodeName, "")}); {
			case err != nil:
			case ptr.Deref(e.Conditions.Ready, true):
				ready = append(ready, b)
			case ptr.Deref(e.Conditions.Serving, true) && ptr.Deref(e.Conditions.Terminating, false):
				leaving = append(leaving, b)
			}
		}
	}
	if len(ready) == 0 {
		return leaving
	}
	return ready
}

func (j *journey) backendsOf(service *corev1.Service, port corev1.ServicePort, family discoveryv1.AddressType) ([]backend, error) {
	list, err := j.client.DiscoveryV1().EndpointSlices(service.Namespace).List(j.ctx, endpointsOf(service))
	if err != nil {
		return nil, err
	}
	return serving(list.Items, port, family), nil
}

func (j *journey) toService(t trip, client *corev1.Pod, service *corev1.Service, host string, port uint16) error {
	if len(service.Spec.Selector) > 0 {
		if err := j.learnPods(service.Namespace, metav1.ListOptions{LabelSelector: labels.Set(service.Spec.Selector).String()}); err != nil {
			return err
		}
	}
	name := service.Namespace + "/" + service.Name
	if address, err := netip.ParseAddr(service.Spec.ClusterIP); err == nil {
		j.services[address] = service
		return j.dial(t.step("DNS", fmt.Sprintf("%s is the Service %s, at %s", host, name, address)), client, netip.AddrPortFrom(address, port))
	}
	backends, err := j.backendsOf(service, corev1.ServicePort{}, discoveryv1.AddressType(service.Spec.IPFamilies[0]))
	if t = t.step("DNS", fmt.Sprintf("%s is the headless Service %s, with %s", host, name, counted(len(backends), "endpoint"))); err != nil {
		return err
	} else if len(backends) == 0 {
		return j.noEndpoint(t, service.Namespace, service.Name)
	}
	for _, b := range backends {
		if err := j.dial(t.split(len(backends)), client, netip.AddrPortFrom(b.address.Addr(), port)); err != nil {
			return err
		}
	}
	return nil
}

// noEndpoint ends a trip with the reason for which a Service has none.
func (j *journey) noEndpoint(t trip, namespace, name string) error {
	reason := fmt.Sprintf("the Service %s/%s has no ready endpoint for this request", namespace, name)
	if answer, err := j.Explain(j.ctx, namespace, "service", name); err == nil && !answer.Healthy {
		return j.end(t, Failed, reason+": "+answer.Cause, answer.Advice)
	}
	return j.end(t, Failed, reason, "Check that a ready pod has the subset's labels, or is on the client's node if the traffic policy is Local.")
}

// serviceAt returns nil if the address is no Service's cluster IP.
func (j *journey) serviceAt(address netip.Addr) (*corev1.Service, error) {
	if service, known := j.services[address]; known || j.pods[address] != nil {
		return service, nil
	}
	list, err := j.client.CoreV1().Services(metav1.NamespaceAll).List(j.ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	j.services[address] = nil
	if i := slices.IndexFunc(list.Items, func(s corev1.Service) bool { return slices.Contains(s.Spec.ClusterIPs, address.String()) }); i >= 0 {
		j.services[address] = &list.Items[i]
	}
	return j.services[address], nil
}
