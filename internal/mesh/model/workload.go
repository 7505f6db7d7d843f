// Package model turns Kubernetes and Istio objects into what proxies are told.
//
// Everything here is a pure function of its inputs. A security rule that cannot
// be enforced is replaced by one that admits no more than it would have, and
// comes with a warning.
package model

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cluster.local/proa/internal/mesh/inject"
	"cluster.local/proa/internal/mesh/waypoint"
	"cluster.local/proa/internal/mesh/wire"
	"cluster.local/proa/internal/mesh/wire/workloadpb"
	"cluster.local/proa/internal/network/endpoint"
)

// Istio's marks on namespaces and pods.
const (
	ModeLabel             = "istio.io/dataplane-mode"
	RedirectionAnnotation = "ambient.istio.io/redirection"
	RedirectionEnabled    = "enabled"
)

// RootNamespace holds the policies that apply to the whole mesh.
const RootNamespace = wire.RootNamespace

// PodChoice reports whether a pod asks to be in the mesh. If it does not say,
// its namespace decides. One with a proxy of its own is not the node proxy's.
func PodChoice(pod *corev1.Pod) (ambient, said bool) {
	mode := pod.Labels[ModeLabel]
	if pod.Spec.HostNetwork || mode == "none" || inject.Has(pod) || inject.IsGateway(pod) {
		return false, true
	}
	return mode == "ambient", mode == "ambient"
}

// NamespaceChoice reports whether a namespace's pods are in the mesh by default.
func NamespaceChoice(namespace *corev1.Namespace) bool {
	return namespace.Labels[ModeLabel] == "ambient"
}

// IsWorkload reports whether a pod has, or is yet to have, an address of its own.
func IsWorkload(pod *corev1.Pod) bool {
	return !pod.Spec.HostNetwork && pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed
}

// A Membership lists the Services that an address backs, by ServiceKey.
type Membership map[string]*workloadpb.PortList

// Surroundings are what a pod's description takes from other objects.
type Surroundings struct {
	Services Membership
	Passage  Passage
	Fronts   map[string]Front // those of its namespace, by name
	Locality Locality
}

// IsGateway reports whether a pod is a gateway's, whose inbound traffic is its own business.
func IsGateway(pod *corev1.Pod) bool {
	return pod.Labels[waypoint.ManagedLabel] == waypoint.ManagedGateway || inject.IsGateway(pod)
}

// OwnerName returns the name by which metrics know a pod and its replicas.
func OwnerName(pod *corev1.Pod) string {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		return strings.TrimSuffix(owner.Name, "-"+pod.Labels["pod-template-hash"])
	}
	return pod.Name
}

// Workload describes a pod.
func Workload(pod *corev1.Pod, around Surroundings, policies *Policies) *workloadpb.Workload {
	id := policies.mesh.Identity(pod.Namespace, pod.Spec.ServiceAccountName)
	workload := &workloadpb.Workload{
		Uid:                   wire.WorkloadName(pod.Namespace, pod.Name),
		Name:                  pod.Name,
		Namespace:             pod.Namespace,
		TrustDomain:           id.TrustDomain,
		ServiceAccount:        id.ServiceAccount,
		Node:                  pod.Spec.NodeName,
		Services:              around.Services,
		AuthorizationPolicies: policies.selecting(pod),
		Waypoint:              around.Passage.address(policies.domain),
		Fence:                 fence(pod, around, policies),
		RequestPolicy:         policies.requests.policyFor(pod),
		WorkloadName:          OwnerName(pod),
		CanonicalName:         cmp.Or(App(pod), OwnerName(pod)),
		CanonicalRevision:     cmp.Or(Version(pod), "latest"),
	}
	if workload.RequestPolicy != nil {
		workload.RequestTelemetry = policies.requests.telemetryFor(pod, workload.WorkloadName)
	}
	if address, err := netip.ParseAddr(pod.Status.PodIP); err == nil {
		workload.Addresses = [][]byte{address.AsSlice()}
	}
	if around.Locality != (Locality{}) {
		workload.Locality = &workloadpb.Locality{Region: around.Locality.Region, Zone: around.Locality.Zone}
	}
	if waypoint.Is(pod) {
		workload.Role = workloadpb.Role_WAYPOINT
		workload.Serves = gatewayAddress(types.NamespacedName{Namespace: pod.Namespace, Name: pod.Labels[waypoint.NameLabel]}, policies.domain)
	}
	switch {
	case inject.Has(pod):
		workload.TunnelProtocol, workload.NativeTunnel = workloadpb.TunnelProtocol_HBONE, true
	case IsGateway(pod):
		workload.Role = workloadpb.Role_GATEWAY
	case pod.Annotations[RedirectionAnnotation] == RedirectionEnabled:
		workload.TunnelProtocol = workloadpb.TunnelProtocol_HBONE
	}
	return workload
}

// BareEndpoint describes a backend that is not a workload's own address, such
// as the API server.
func BareEndpoint(address netip.Addr, services Membership) *workloadpb.Workload {
	return &workloadpb.Workload{Uid: "Kubernetes//Endpoint/" + address.String(), Addresses: [][]byte{address.AsSlice()}, Services: services}
}

func hostname(namespace, service, domain string) string {
	return service + "." + namespace + ".svc." + domain
}

// ServiceKey names a Service's resource.
func ServiceKey(namespace, service, domain string) string {
	return namespace + "/" + hostname(namespace, service, domain)
}

// tcpPorts returns the ports that the mesh carries.
func tcpPorts(service *corev1.Service) []corev1.ServicePort {
	return slices.DeleteFunc(slices.Clone(service.Spec.Ports), func(port corev1.ServicePort) bool {
		return endpoint.Protocol(port) != corev1.ProtocolTCP
	})
}

// Service describes a Service.
func Service(service *corev1.Service, way Passage, domain string) *workloadpb.Service {
	described := &workloadpb.Service{Name: service.Name, Namespace: service.Namespace, Hostname: hostname(service.Namespace, service.Name, domain)}
	described.Waypoint, described.Guarded, described.LoadBalancing = way.address(domain), way.Guarded, balancing(service)
	for _, address := range endpoint.ClusterIPs(service) {
		if address.Is4() {
			described.Addresses = []*workloadpb.NetworkAddress{{Address: address.AsSlice()}}
		}
	}
	for _, port := range tcpPorts(service) {
		described.Ports = append(described.Ports, &workloadpb.Port{ServicePort: uint32(port.Port), TargetPort: uint32(port.TargetPort.IntVal)})
	}
	return described
}

// Backends returns the ports that each address serves for a Service.
func Backends(service *corev1.Service, from []*discoveryv1.EndpointSlice, others WorkloadEntries) map[netip.Addr]*workloadpb.PortList {
	backends := map[netip.Addr]*workloadpb.PortList{}
	for _, port := range tcpPorts(service) {
		addresses := endpoint.For(endpoint.OfFamily(from, netip.IPv4Unspecified()), port).Usable().Addresses()
		for _, other := range others.Behind(service, port) {
			addresses = append(addresses, netip.MustParseAddrPort(other.Address))
		}
		for _, backend := range addresses {
			list := backends[backend.Addr()]
			if list == nil {
				list = &workloadpb.PortList{}
				backends[backend.Addr()] = list
			}
			list.Ports = append(list.Ports, &workloadpb.Port{ServicePort: uint32(port.Port), TargetPort: uint32(backend.Port())})
		}
	}
	return backends
}

// App is what a pod's labels call its application, if anything.
func App(pod *corev1.Pod) string {
	return cmp.Or(pod.Labels["service.istio.io/canonical-name"], pod.Labels["app.kubernetes.io/name"], pod.Labels["app"])
}

// Version is what a pod's labels call its version, if anything.
func Version(pod *corev1.Pod) string {
	return cmp.Or(pod.Labels["service.istio.io/canonical-revision"], pod.Labels["app.kubernetes.io/version"], pod.Labels["version"])
}
