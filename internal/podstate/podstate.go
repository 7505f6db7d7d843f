// Package podstate answers the questions that controllers, the scheduler and
// the node all ask of a pod.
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

// Over tells whether nothing of the pod runs, or ever will. One that was deleted
// before it reached a node has nobody to give it a final phase.
func Over(pod *corev1.Pod) bool {
	return Finished(pod) || pod.DeletionTimestamp != nil && pod.Spec.NodeName == ""
}

// Placed tells whether the pod has a node, and has not finished there.
func Placed(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" && !Finished(pod) }

// WithCondition returns a copy of the pod that has the condition.
func WithCondition(pod *corev1.Pod, c corev1.PodCondition, now time.Time) *corev1.Pod {
	changed := pod.DeepCopy()
	c.LastTransitionTime.Time = now
	if old := Condition(&changed.Status, c.Type); old == nil {
		changed.Status.Conditions = append(changed.Status.Conditions, c)
	} else if old.Status != c.Status {
		*old = c
	} else {
		old.Reason, old.Message = c.Reason, c.Message
	}
	return changed
}

// Doomed returns a copy of the pod that says why it is about to be deleted, or
// nil if the pod says so already.
func Doomed(pod *corev1.Pod, reason, message string, now time.Time) *corev1.Pod {
	if c := Condition(&pod.Status, corev1.DisruptionTarget); c != nil && c.Status == corev1.ConditionTrue {
		return nil
	}
	return WithCondition(pod, corev1.PodCondition{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: reason, Message: message}, now)
}

// NodeCondition returns a node's condition of the given type, or nil.
func NodeCondition(node *corev1.Node, kind corev1.NodeConditionType) *corev1.NodeCondition {
	for i := range node.Status.Conditions {
		if node.Status.Conditions[i].Type == kind {
			return &node.Status.Conditions[i]
		}
	}
	return nil
}

// NodeReady tells whether a node says that it can run pods.
func NodeReady(node *corev1.Node) bool {
	c := NodeCondition(node, corev1.NodeReady)
	return c != nil && c.Status == corev1.ConditionTrue
}
