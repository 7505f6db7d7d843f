package replicaset

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/owner"
	"cluster.local/proa/internal/podstate"
)

// burst is the most pods that one plan makes or deletes, so that a huge
// ReplicaSet notices a change of mind.
const burst = 500

var kind = appsv1.SchemeGroupVersion.WithKind("ReplicaSet")

func plan(set *appsv1.ReplicaSet, candidates []*corev1.Pod, failure error, now time.Time) []loop.Action {
	pods, actions := owner.Claim(set, kind, set.Spec.Selector, slices.DeleteFunc(slices.Clone(candidates), podstate.Finished))
	if len(actions) > 0 {
		return actions
	}
	active := slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })

	status, nextAvailable := statusOf(set, active, now)
	status.TerminatingReplicas = ptr.To(int32(len(pods) - len(active)))
	missing := int(*set.Spec.Replicas) - len(active)
	status.Conditions = conditions(set.Status.Conditions, missing, failure, now)
	if !equality.Semantic.DeepEqual(status, set.Status) {
		updated := set.DeepCopy()
		updated.Status = status
		actions = append(actions, loop.UpdateStatus(updated))
	}
	if !nextAvailable.IsZero() {
		actions = append(actions, loop.WakeAt(nextAvailable))
	}
	if set.DeletionTimestamp != nil {
		return actions
	}

	for range min(missing, burst) {
		actions = append(actions, loop.Create(newPod(set)).
			Reporting(loop.Event{About: set, Reason: "SuccessfulCreate", Message: "Created pod: ", Named: true}))
	}
	if missing < 0 {
		slices.SortFunc(active, byExpendability)
		for _, pod := range active[:min(-missing, burst)] {
			actions = append(actions, loop.Delete(pod).
				Reporting(loop.Event{About: set, Reason: "SuccessfulDelete", Message: "Deleted pod: ", Named: true}))
		}
	}
	return actions
}

// statusOf counts the pods, and says when the next Ready one becomes available.
func statusOf(set *appsv1.ReplicaSet, active []*corev1.Pod, now time.Time) (status appsv1.ReplicaSetStatus, next time.Time) {
	status = appsv1.ReplicaSetStatus{ObservedGeneration: set.Generation, Replicas: int32(len(active))}
	template := labels.SelectorFromValidatedSet(set.Spec.Template.Labels)
	for _, pod := range active {
		if template.Matches(labels.Set(pod.Labels)) {
			status.FullyLabeledReplicas++
		}
		since, ready := podstate.ReadySince(pod)
		if !ready {
			continue
		}
		status.ReadyReplicas++
		available := since.Add(time.Duration(set.Spec.MinReadySeconds) * time.Second)
		if set.Spec.MinReadySeconds == 0 || !now.Before(available) {
			status.AvailableReplicas++
		} else if next.IsZero() || available.Before(next) {
			next = available
		}
	}
	return status, next
}

// conditions reports a failure to scale. The first message stands while the
// failure lasts, since later ones differ only in a generated name.
func conditions(current []appsv1.ReplicaSetCondition, missing int, failure error, now time.Time) []appsv1.ReplicaSetCondition {
	if failure == nil || missing == 0 {
		return nil
	}
	if len(current) > 0 {
		return current
	}
	reason := "FailedCreate"
	if missing < 0 {
		reason = "FailedDelete"
	}
	return []appsv1.ReplicaSetCondition{{
		Type: appsv1.ReplicaSetReplicaFailure, Status: corev1.ConditionTrue,
		Reason: reason, Message: failure.Error(), LastTransitionTime: metav1.NewTime(now),
	}}
}

func newPod(set *appsv1.ReplicaSet) *corev1.Pod {
	template := &set.Spec.Template
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:       set.Namespace,
			GenerateName:    set.Name + "-",
			Labels:          maps.Clone(template.Labels),
			Annotations:     maps.Clone(template.Annotations),
			Finalizers:      slices.Clone(template.Finalizers),
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(set, kind)},
		},
		Spec: *template.Spec.DeepCopy(),
	}
}

// byExpendability puts first the pods whose loss matters least.
func byExpendability(a, b *corev1.Pod) int {
	return cmp.Or(
		cmp.Compare(progress(a), progress(b)),
		cmp.Compare(deletionCost(a), deletionCost(b)),
		b.CreationTimestamp.Compare(a.CreationTimestamp.Time),
		cmp.Compare(a.Name, b.Name),
	)
}

// progress counts the steps that a pod has taken towards serving.
func progress(pod *corev1.Pod) (steps int) {
	_, ready := podstate.ReadySince(pod)
	for _, taken := range []bool{pod.Spec.NodeName != "", pod.Status.Phase == corev1.PodRunning, ready} {
		if taken {
			steps++
		}
	}
	return steps
}

func deletionCost(pod *corev1.Pod) int {
	cost, _ := strconv.Atoi(pod.Annotations[corev1.PodDeletionCost])
	return cost
}
