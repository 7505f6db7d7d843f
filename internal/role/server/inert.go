package server

import (
	certificatesv1 "k8s.io/api/certificates/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// inertKindWarnings is for the kinds that the API stores, and nothing in proa acts on.
func inertKindWarnings(obj runtime.Object) []string {
	switch obj.(type) {
	case *networkingv1.ServiceCIDR, *networkingv1.IPAddress:
		return []string{"proa stores this, but takes cluster IPs only from the range that it started with"}
	case *certificatesv1.ClusterTrustBundle, *certificatesv1.PodCertificateRequest:
		return []string{"proa stores this, but its node projects neither trust bundles nor pod certificates"}
	}
	return nil
}
