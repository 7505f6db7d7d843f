package server

import (
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// inertKindWarnings is for the kinds that the API stores, and nothing in proa acts on.
func inertKindWarnings(obj runtime.Object) []string {
	switch obj.(type) {
	case *corev1.PersistentVolume, *storagev1.StorageClass, *storagev1.CSIDriver, *storagev1.CSINode,
		*storagev1.CSIStorageCapacity, *storagev1.VolumeAttachment, *storagev1.VolumeAttributesClass:
		return []string{"proa stores this, but has no persistent storage: it provisions, binds and mounts no volume"}
	case *networkingv1.ServiceCIDR, *networkingv1.IPAddress:
		return []string{"proa stores this, but takes cluster IPs only from the range that it started with"}
	case *resourcev1.DeviceClass, *resourcev1.ResourceClaim, *resourcev1.ResourceClaimTemplate, *resourcev1.ResourceSlice, *resourcev1.DeviceTaintRule:
		return []string{"proa stores this, but allocates no devices"}
	case *certificatesv1.ClusterTrustBundle, *certificatesv1.PodCertificateRequest:
		return []string{"proa stores this, but its node projects neither trust bundles nor pod certificates"}
	}
	return nil
}
