package meshcontrol

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// trim keeps out of the caches the largest parts that the mesh never reads.
func trim(object any) (any, error) {
	if meta, ok := object.(metav1.Object); ok {
		meta.SetManagedFields(nil)
	}
	switch object := object.(type) {
	case *corev1.Node:
		object.Status.Images = nil
	case *corev1.Pod:
		object.Spec.Volumes, object.Spec.Tolerations, object.Spec.Affinity, object.Status.ContainerStatuses = nil, nil, nil, nil
		for i, c := range object.Spec.Containers {
			object.Spec.Containers[i] = corev1.Container{Name: c.Name, Image: c.Image, Command: c.Command[:min(2, len(c.Command))], Ports: c.Ports}
		}
	}
	return object, nil
}
