// Package podstate answers the questions that controllers, the scheduler and
// the node all ask of a pod's status.
package podstate

import (
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Condition returns the condition of the given type, or nil.
func Condition(status *corev1.PodStatus, kind corev1.PodConditionType) *corev1.PodCondition {
	for i := range status.Conditions {
		if status.Conditions[i].Type == kind {
			return &status.Conditions[i]
		}
	}
	return nil
}

// ReadySince tells whether the pod is Ready, and when it became so.
func ReadySince(pod *corev1.Pod) (since time.Time, ready bool) {
	c := Condition(&pod.Status, corev1.PodReady)
	if c == nil || c.Status != corev1.ConditionTrue {
		return time.Time{}, false
	}
	return c.LastTransitionTime.Time, true
}

// Finished tells whether the pod has ended for good.
func Finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}
