package server

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"cluster.local/proa/internal/control/job"
	"cluster.local/proa/internal/control/loadbalancer"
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
