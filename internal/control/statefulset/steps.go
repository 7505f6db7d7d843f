package statefulset

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/workload"
)

// steps fills the gaps, removes the surplus and replaces outdated pods. An
// ordered set finishes each of these before it begins the next.
func (r roster) steps() []loop.Action {
	filling, whole := r.fill()
	if r.ordered() && !whole {
		return filling
	}
	surplus := r.surplus()
	if r.ordered() && len(surplus) > 0 {
		return r.delete(r.nextToGo(surplus))
	}
	return append(r.delete(append(surplus, r.outdated()...)...), filling...)
}

func (r roster) ordered() bool { return r.Spec.PodManagementPolicy != appsv1.ParallelPodManagement }

// fill makes the missing pods and clears away those that have ended. It also
// tells whether every wanted pod is available.
func (r roster) fill() (actions []loop.Action, whole bool) {
	var spent []*corev1.Pod
	var claims, pods []loop.Action
	whole = true
	for ordinal := r.first; ordinal < r.end && len(pods) < workload.Burst && (whole || !r.ordered()); ordinal++ {
		switch pod := r.members[ordinal]; {
		case r.available(pod):
			continue
		case pod == nil && !r.podTaken(r.podName(ordinal)):
			if missing, usable := r.missingClaims(ordinal); usable {
				claims, pods = append(claims, missing...), append(pods, workload.Create(r.StatefulSet, r.newPod(ordinal)))
			}
		case pod == nil:
		case r.clock.Spent(pod):
			spent = append(spent, pod)
		case pod.Status.Phase == corev1.PodPending && pod.DeletionTimestamp == nil:
			missing, _ := r.missingClaims(ordinal)
			claims = append(claims, missing...)
		}
		whole = false
	}
	return slices.Concat(r.delete(spent...), claims, pods), whole
}

// surplus returns the pods that are no longer wanted, highest ordinal first.
func (r roster) surplus() (pods []*corev1.Pod) {
	var ordinals []int
	for ordinal := range r.members {
		if !r.wanted(ordinal) {
			ordinals = append(ordinals, ordinal)
		}
	}
	slices.Sort(ordinals)
	for _, ordinal := range slices.Backward(ordinals) {
		pods = append(pods, r.members[ordinal])
	}
	return pods
}

// nextToGo returns the highest surplus pod. But if that is unwell and so is
// another, it returns nil: the set is in trouble, and holds still.
func (r roster) nextToGo(surplus []*corev1.Pod) *corev1.Pod {
	unwell := func(pod *corev1.Pod) bool { return !r.available(pod) && workload.Active(pod) }
	if unwell(surplus[0]) && slices.ContainsFunc(surplus[1:], unwell) {
		return nil
	}
	return surplus[0]
}

// outdated returns the pods that a rolling update may replace now, from the
// highest ordinal down to the partition.
func (r roster) outdated() (pods []*corev1.Pod) {
	if r.Spec.UpdateStrategy.Type == appsv1.OnDeleteStatefulSetStrategyType {
		return nil
	}
	spare := r.maxUnavailable() - int(*r.Spec.Replicas)
	var ordinals []int
	for ordinal, pod := range r.members {
		if r.wanted(ordinal) && r.available(pod) {
			spare++
		}
		if r.wanted(ordinal) && !r.heldBack(ordinal) && workload.Active(pod) && revisionOf(pod) != r.update.Name {
			ordinals = append(ordinals, ordinal)
		}
	}
	slices.Sort(ordinals)
	for _, ordinal := range slices.Backward(ordinals) {
		switch pod := r.members[ordinal]; {
		case !workload.Ready(pod):
			pods = append(pods, pod) // it serves nobody
		case spare > 0:
			pods = append(pods, pod)
			spare--
		}
	}
	return pods
}

// heldBack tells whether an ordinal is below the partition.
func (r roster) heldBack(ordinal int) bool {
	rolling := r.Spec.UpdateStrategy.RollingUpdate
	return rolling != nil && ordinal < r.first+int(ptr.Deref(rolling.Partition, 0))
}

func (r roster) maxUnavailable() int {
	rolling := r.Spec.UpdateStrategy.RollingUpdate
	if rolling == nil {
		return 1
	}
	n, _ := intstr.GetScaledValueFromIntOrPercent(rolling.MaxUnavailable, int(*r.Spec.Replicas), true)
	return max(n, 1)
}

// delete deletes those of the pods that are there and not yet leaving.
func (r roster) delete(pods ...*corev1.Pod) []loop.Action {
	return workload.Delete(r.StatefulSet, slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return pod == nil || pod.DeletionTimestamp != nil })...)
}
