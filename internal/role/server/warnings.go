package server

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"cluster.local/proa/internal/control/binder"
	"cluster.local/proa/internal/control/job"
	"cluster.local/proa/internal/control/loadbalancer"
	"cluster.local/proa/internal/control/provisioner"
	"cluster.local/proa/internal/mesh/gateway"
	"cluster.local/proa/internal/mesh/inject"
	meshkinds "cluster.local/proa/internal/mesh/kinds"
	"cluster.local/proa/internal/node/podspec"
)

// warnings asks whoever acts on an object which of its fields have no effect.
// docs/compatibility.md lists them.
func warnings(obj runtime.Object) []string {
	switch obj := obj.(type) {
	case *corev1.Pod:
		return podWarnings(&corev1.PodTemplateSpec{ObjectMeta: obj.ObjectMeta, Spec: obj.Spec})
	case *appsv1.Deployment:
		return podWarnings(&obj.Spec.Template)
	case *appsv1.ReplicaSet:
		return podWarnings(&obj.Spec.Template)
	case *appsv1.DaemonSet:
		return podWarnings(&obj.Spec.Template)
	case *appsv1.StatefulSet:
		return podWarnings(&obj.Spec.Template)
	case *corev1.ReplicationController:
		return podWarnings(cmp.Or(obj.Spec.Template, &corev1.PodTemplateSpec{}))
	case *corev1.PodTemplate:
		return podWarnings(&obj.Template)
	case *batchv1.Job:
		return jobWarnings(&obj.Spec)
	case *batchv1.CronJob:
		return jobWarnings(&obj.Spec.JobTemplate.Spec)
	case *corev1.Namespace:
		return inject.NamespaceWarnings(obj)
	case *networkingv1.Ingress:
		return gateway.IngressWarnings(obj)
	case *corev1.Service:
		return slices.Concat(loadbalancer.ServiceWarnings(obj), inject.ServiceWarnings(obj))
	case *unstructured.Unstructured:
		return slices.Concat(meshkinds.Warnings(obj), loadbalancer.Warnings(obj))
	}
	return slices.Concat(inertKindWarnings(obj), storageWarnings(obj))
}

func jobWarnings(spec *batchv1.JobSpec) []string {
	return slices.Concat(job.Warnings(spec), podWarnings(&spec.Template))
}

func podWarnings(template *corev1.PodTemplateSpec) []string {
	return slices.Concat(podspec.Warnings(template), inject.Warnings(template))
}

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

func storageWarnings(obj runtime.Object) []string {
	switch obj := obj.(type) {
	case *corev1.PersistentVolume:
		return binder.Warnings(obj)
	case *storagev1.StorageClass:
		if why := provisioner.ClassRefusal(obj); why != "" {
			return []string{why}
		}
	case *storagev1.CSIDriver:
		if obj.Spec.NodeAllocatableUpdatePeriodSeconds != nil {
			return []string{"nodeAllocatableUpdatePeriodSeconds: no effect in proa, whose nodes ask a driver for its limit only when it registers"}
		}
	}
	return nil
}
