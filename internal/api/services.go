package api

import (
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"cluster.local/proa/internal/api/kinds"
	"cluster.local/proa/internal/api/store"
)

// dnsSeeds returns the Service by which charts find cluster DNS. It has no
// endpoints, because every node answers at its address itself.
func (a *assembly) dnsSeeds() []store.Seed {
	if len(a.config.DNS) == 0 {
		return nil
	}
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "kube-dns", Labels: map[string]string{
			"k8s-app": "kube-dns", "kubernetes.io/cluster-service": "true",
		}},
		Spec: corev1.ServiceSpec{
			ClusterIP: a.config.DNS[0].String(), IPFamilyPolicy: new(corev1.IPFamilyPolicyPreferDualStack),
			Ports: []corev1.ServicePort{{Name: "dns", Protocol: corev1.ProtocolUDP, Port: 53}, {Name: "dns-tcp", Port: 53}},
		},
	}
	for _, address := range a.config.DNS {
		service.Spec.ClusterIPs, service.Spec.IPFamilies = append(service.Spec.ClusterIPs, address.String()), append(service.Spec.IPFamilies, kinds.FamilyOf(address))
	}
	return []store.Seed{a.registry.Seed(service)}
}

// serviceSeeds returns the `kubernetes` Service, leading to this server.
func (s *Server) serviceSeeds(registry *kinds.Registry) []store.Seed {
	named := func(labels map[string]string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "kubernetes", Labels: labels}
	}
	clusterIP, address, port := s.config.serviceAddress().String(), s.config.Advertise.Addr().String(), int32(s.config.Advertise.Port())
	family := kinds.FamilyOf(s.config.ServiceCIDRs[0].Addr())
	service := &corev1.Service{
		ObjectMeta: named(map[string]string{"component": "apiserver", "provider": "kubernetes"}),
		Spec: corev1.ServiceSpec{
			ClusterIP: clusterIP, ClusterIPs: []string{clusterIP},
			IPFamilies: []corev1.IPFamily{family}, IPFamilyPolicy: new(corev1.IPFamilyPolicySingleStack),
			Ports: []corev1.ServicePort{{Name: "https", Port: 443, TargetPort: intstr.FromInt32(port)}},
		},
	}
	endpoints := &corev1.Endpoints{
		ObjectMeta: named(map[string]string{discoveryv1.LabelSkipMirror: "true"}),
		Subsets:    []corev1.EndpointSubset{{Addresses: []corev1.EndpointAddress{{IP: address}}, Ports: []corev1.EndpointPort{{Name: "https", Port: port}}}},
	}
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta:  named(map[string]string{discoveryv1.LabelServiceName: "kubernetes"}),
		AddressType: discoveryv1.AddressType(family),
		Endpoints:   []discoveryv1.Endpoint{{Addresses: []string{address}, Conditions: discoveryv1.EndpointConditions{Ready: new(true)}}},
		Ports:       []discoveryv1.EndpointPort{{Name: new("https"), Port: &port}},
	}
	ownEndpoints := refreshed(registry, endpoints, func(stored *corev1.Endpoints) { stored.Subsets = endpoints.Subsets })
	ownSlice := refreshed(registry, slice, func(stored *discoveryv1.EndpointSlice) { stored.Endpoints, stored.Ports = slice.Endpoints, slice.Ports })
	if s.config.Peering != nil || len(s.config.Etcd.Endpoints) > 0 { // PublishServers keeps them.
		ownEndpoints.Refresh, ownSlice.Refresh = nil, nil
	}
	return []store.Seed{
		registry.Seed(kinds.ClusterServiceCIDR(s.config.ServiceCIDRs)),
		refreshed(registry, service, func(stored *corev1.Service) { stored.Spec.Ports = service.Spec.Ports }),
		ownEndpoints,
		ownSlice,
	}
}
