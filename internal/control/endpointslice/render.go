package endpointslice

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/podstate"
)

// A group is the endpoints that share their ports, and so may share a slice.
type group struct {
	ports     []discoveryv1.EndpointPort
	endpoints map[string]discoveryv1.Endpoint // by pod name
}

// zoneOf returns a node's zone, which may be empty.
type zoneOf func(node string) string

func addressTypes(service *corev1.Service) (types []discoveryv1.AddressType) {
	for _, family := range service.Spec.IPFamilies {
		types = append(types, discoveryv1.AddressType(family))
	}
	if len(types) == 0 {
		return []discoveryv1.AddressType{discoveryv1.AddressTypeIPv4}
	}
	return types
}

func addressOf(pod *corev1.Pod, kind discoveryv1.AddressType) string {
	for _, ip := range append([]corev1.PodIP{{IP: pod.Status.PodIP}}, pod.Status.PodIPs...) {
		if strings.Contains(ip.IP, ":") == (kind == discoveryv1.AddressTypeIPv6) {
			return ip.IP
		}
	}
	return ""
}

// render returns the Service's endpoints of one family by portsKey. A Service
// that selects no pod still gets an empty group, which tells readers that it has
// been seen.
func render(service *corev1.Service, kind discoveryv1.AddressType, pods []*corev1.Pod, zones zoneOf) map[string]*group {
	groups := map[string]*group{}
	for _, pod := range pods {
		address := addressOf(pod, kind)
		if address == "" || podstate.Finished(pod) {
			continue
		}
		ports := portsOf(service, pod)
		key := portsKey(ports)
		if groups[key] == nil {
			groups[key] = &group{ports: ports, endpoints: map[string]discoveryv1.Endpoint{}}
		}
		groups[key].endpoints[pod.Name] = endpointOf(service, pod, address, zones(pod.Spec.NodeName))
	}
	if len(groups) == 0 && selectsPods(service) {
		groups[""] = &group{}
	}
	return groups
}

func portsKey(ports []discoveryv1.EndpointPort) string {
	var key strings.Builder
	for _, p := range ports {
		fmt.Fprintln(&key, ptr.Deref(p.Name, ""), ptr.Deref(p.Protocol, ""), ptr.Deref(p.Port, 0), ptr.Deref(p.AppProtocol, ""))
	}
	return key.String()
}

func portsOf(service *corev1.Service, pod *corev1.Pod) (ports []discoveryv1.EndpointPort) {
	for _, port := range service.Spec.Ports {
		if number, ok := targetPort(port, pod); ok {
			ports = append(ports, discoveryv1.EndpointPort{Name: &port.Name, Protocol: &port.Protocol, Port: &number, AppProtocol: port.AppProtocol})
		}
	}
	return ports
}

func targetPort(port corev1.ServicePort, pod *corev1.Pod) (int32, bool) {
	if port.TargetPort.Type == intstr.Int {
		return port.TargetPort.IntVal, true
	}
	for _, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		for _, offered := range container.Ports {
			if offered.Name == port.TargetPort.StrVal && offered.Protocol == port.Protocol {
				return offered.ContainerPort, true
			}
		}
	}
	return 0, false
}

func endpointOf(service *corev1.Service, pod *corev1.Pod, address, zone string) discoveryv1.Endpoint {
	_, serving := podstate.ReadySince(pod)
	terminating := pod.DeletionTimestamp != nil
	endpoint := discoveryv1.Endpoint{
		Addresses: []string{address},
		Conditions: discoveryv1.EndpointConditions{
			Ready:       ptr.To(service.Spec.PublishNotReadyAddresses || serving && !terminating),
			Serving:     &serving,
			Terminating: &terminating,
		},
		TargetRef: &corev1.ObjectReference{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
	}
	if pod.Spec.NodeName != "" {
		endpoint.NodeName = ptr.To(pod.Spec.NodeName)
	}
	if pod.Spec.Hostname != "" && pod.Spec.Subdomain == service.Name {
		endpoint.Hostname = ptr.To(pod.Spec.Hostname)
	}
	if zone != "" {
		endpoint.Zone = &zone
	}
	if *endpoint.Conditions.Ready {
		endpoint.Hints = hintsFor(service, pod.Spec.NodeName, zone)
	}
	return endpoint
}

// hintsFor says whose traffic an endpoint should get before others do.
func hintsFor(service *corev1.Service, node, zone string) *discoveryv1.EndpointHints {
	var hints discoveryv1.EndpointHints
	preference := ptr.Deref(service.Spec.TrafficDistribution, "")
	if preference != "" && zone != "" {
		hints.ForZones = []discoveryv1.ForZone{{Name: zone}}
	}
	if preference == corev1.ServiceTrafficDistributionPreferSameNode && node != "" {
		hints.ForNodes = []discoveryv1.ForNode{{Name: node}}
	}
	if hints.ForZones == nil && hints.ForNodes == nil {
		return nil
	}
	return &hints
}
