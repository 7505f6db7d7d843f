package repair

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"cluster.local/proa/internal/mesh/inject"
	"cluster.local/proa/internal/mesh/model"
)

// A Remedy is what is done about a pod.
type Remedy string

// The remedies for a pod that lacks its rules, by the names in Istio's metric.
const (
	None    Remedy = "none"
	Label   Remedy = "label"
	Delete  Remedy = "delete"
	InPlace Remedy = "repair"
)

// adopt is for a pod that lacks nothing, so that it can join the mesh later.
const adopt Remedy = "adopt"

// A sighting is a pod, and what the node knows of it.
type sighting struct {
	pod      *corev1.Pod
	attached bool // The plugin has announced it, or it has been adopted.
	ambient  bool // Labels put it in the mesh.
	treated  bool
}

func plan(s sighting, configured Remedy) Remedy {
	switch {
	case !model.IsWorkload(s.pod) || s.pod.Status.PodIP == "" || s.pod.DeletionTimestamp != nil || s.pod.Annotations[corev1.MirrorPodAnnotationKey] != "":
		return None
	case heldBack(s.pod) || s.ambient && !s.attached:
		if s.treated {
			return None
		}
		return configured
	case s.attached || inject.Has(s.pod): // Attaching a sidecar's pod would repair it.
		return None
	}
	return adopt
}

// heldBack reports whether a pod's validation container has found no rules, and not passed since.
func heldBack(pod *corev1.Pod) bool {
	return inject.AwaitsCapture(pod) && slices.ContainsFunc(pod.Status.InitContainerStatuses, func(c corev1.ContainerStatus) bool {
		last := c.State.Terminated
		if last == nil {
			last = c.LastTerminationState.Terminated
		}
		return c.Name == inject.ValidationContainer && last != nil && last.ExitCode == inject.ValidationFailed
	})
}
