package replicaset

import (
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/owner"
	"cluster.local/proa/internal/control/workload"
	"cluster.local/proa/internal/podstate"
)

func plan(s set, candidates []*corev1.Pod, failure error, now time.Time) []loop.Action {
	pods, actions := owner.Claim(s.Object, s.kind, s.spec.Selector, slices.DeleteFunc(slices.Clone(candidates), podstate.Finished))
	if len(actions) > 0 {
		return actions
	}
	active := slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })
	missing := int(*s.spec.Replicas) - len(active)

	clock := workload.Clock{Now: now}
	status := s.count(active, &clock)
	status.TerminatingReplicas = new(int32(len(pods) - len(active)))
	status.Conditions = conditions(s.conditions, missing, failure, now)
	actions = append(s.report(status), clock.Wake()...)
	if s.GetDeletionTimestamp() != nil {
		return actions
	}

	for range min(missing, workload.Burst) {
		actions = append(actions, workload.Create(s.Object, workload.NewPod(s, s.kind, &s.spec.Template)))
	}
	if missing < 0 {
		actions = append(actions, workload.Delete(s.Object, workload.ByExpendability(active, s.spec.MinReadySeconds, now)[:-missing]...)...)
	}
	return actions
}

func (s set) count(active []*corev1.Pod, clock *workload.Clock) appsv1.ReplicaSetStatus {
	status := appsv1.ReplicaSetStatus{ObservedGeneration: s.GetGeneration(), Replicas: int32(len(active))}
	template := labels.SelectorFromValidatedSet(s.spec.Template.Labels)
	for _, pod := range active {
		if template.Matches(labels.Set(pod.Labels)) {
			status.FullyLabeledReplicas++
		}
		if workload.Ready(pod) {
			status.ReadyReplicas++
		}
		if clock.Available(pod, s.spec.MinReadySeconds) {
			status.AvailableReplicas++
		}
	}
	return status
}

// conditions reports a failure to scale, and leaves other conditions alone. The
// first message stands while the failure lasts, since later ones differ only in
// a generated name.
func conditions(current []appsv1.ReplicaSetCondition, missing int, failure error, now time.Time) []appsv1.ReplicaSetCondition {
	isFailure := func(c appsv1.ReplicaSetCondition) bool { return c.Type == appsv1.ReplicaSetReplicaFailure }
	if failure == nil || missing == 0 {
		return slices.DeleteFunc(slices.Clone(current), isFailure)
	}
	if slices.ContainsFunc(current, isFailure) {
		return current
	}
	reason := "FailedCreate"
	if missing < 0 {
		reason = "FailedDelete"
	}
	return append(slices.Clone(current), appsv1.ReplicaSetCondition{
		Type: appsv1.ReplicaSetReplicaFailure, Status: corev1.ConditionTrue,
		Reason: reason, Message: failure.Error(), LastTransitionTime: metav1.NewTime(now),
	})
}
