package api

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
		family := corev1.IPv4Protocol
		if address.Is6() {
			family = corev1.IPv6Protocol
		}
		service.Spec.ClusterIPs, service.Spec.IPFamilies = append(service.Spec.ClusterIPs, address.String()), append(service.Spec.IPFamilies, family)
	}
	return []store.Seed{a.registry.Seed(service)}
}
