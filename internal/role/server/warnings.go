package server

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"cluster.local/proa/internal/control/scheduler"
	meshkinds "cluster.local/proa/internal/mesh/kinds"
	"cluster.local/proa/internal/network/service"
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
	case *corev1.Service:
		return service.Warnings(obj)
	case *corev1.Node:
		return scheduler.NodeWarnings(obj)
	case *unstructured.Unstructured:
		return meshkinds.Warnings(obj)
	}
	return nil
}

func podWarnings(template *corev1.PodTemplateSpec) []string {
	return slices.Concat(podspec.Warnings(template), scheduler.Warnings(&template.Spec))
}
