package deployment

import (
	"fmt"
	"math"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// Reasons of the Progressing condition. kubectl and other clients match on them.
const (
	reasonProgressing = "ReplicaSetUpdated"
	reasonComplete    = "NewReplicaSetAvailable"
	reasonTimedOut    = "ProgressDeadlineExceeded"
	reasonRefused     = "ReplicaSetCreateError"
	reasonPaused      = "DeploymentPaused"
)

// status adds up the ReplicaSets, and says when the rollout runs out of time if
// it makes no more progress.
func (r rollout) status(now time.Time) (status appsv1.DeploymentStatus, deadline time.Time) {
	status = appsv1.DeploymentStatus{
		ObservedGeneration: r.Generation, CollisionCount: r.Status.CollisionCount, TerminatingReplicas: ptr.To[int32](0),
	}
	var asked int32
	var failure []appsv1.ReplicaSetCondition
	for _, set := range r.all() {
		asked += *set.Spec.Replicas
		status.Replicas += set.Status.Replicas
		status.ReadyReplicas += set.Status.ReadyReplicas
		status.AvailableReplicas += set.Status.AvailableReplicas
		*status.TerminatingReplicas += ptr.Deref(set.Status.TerminatingReplicas, 0)
		for _, c := range set.Status.Conditions {
			if c.Type == appsv1.ReplicaSetReplicaFailure {
				failure = append(failure, c)
			}
		}
	}
	status.UnavailableReplicas = max(asked-status.AvailableReplicas, 0)
	if r.current != nil {
		status.UpdatedReplicas = r.current.Status.Replicas
	}

	status.Conditions = append(status.Conditions, r.available(&status, now))
	if limit := ptr.Deref(r.Spec.ProgressDeadlineSeconds, math.MaxInt32); limit != math.MaxInt32 {
		var progressing appsv1.DeploymentCondition
		progressing, deadline = r.progressing(&status, time.Duration(limit)*time.Second, now)
		status.Conditions = append(status.Conditions, progressing)
	}
	if len(failure) > 0 {
		status.Conditions = append(status.Conditions,
			r.condition(appsv1.DeploymentReplicaFailure, corev1.ConditionTrue, failure[0].Reason, failure[0].Message, now))
	}
	for _, c := range r.Status.Conditions {
		if c.Type != appsv1.DeploymentAvailable && c.Type != appsv1.DeploymentProgressing && c.Type != appsv1.DeploymentReplicaFailure {
			status.Conditions = append(status.Conditions, c) // someone else's
		}
	}
	return status, deadline
}

func complete(d *appsv1.Deployment, status *appsv1.DeploymentStatus) bool {
	want := *d.Spec.Replicas
	return status.UpdatedReplicas == want && status.Replicas == want && status.AvailableReplicas == want
}

func (r rollout) available(status *appsv1.DeploymentStatus, now time.Time) appsv1.DeploymentCondition {
	if _, unavailable := bounds(r.Deployment); status.AvailableReplicas < *r.Spec.Replicas-unavailable {
		return r.condition(appsv1.DeploymentAvailable, corev1.ConditionFalse, "MinimumReplicasUnavailable", "Deployment does not have minimum availability.", now)
	}
	return r.condition(appsv1.DeploymentAvailable, corev1.ConditionTrue, "MinimumReplicasAvailable", "Deployment has minimum availability.", now)
}

func (r rollout) progressing(status *appsv1.DeploymentStatus, limit time.Duration, now time.Time) (c appsv1.DeploymentCondition, deadline time.Time) {
	if r.Spec.Paused {
		return r.condition(appsv1.DeploymentProgressing, corev1.ConditionUnknown, reasonPaused, "Deployment is paused", now), time.Time{}
	}
	say := func(holds corev1.ConditionStatus, reason, what string) appsv1.DeploymentCondition {
		return r.condition(appsv1.DeploymentProgressing, holds, reason, fmt.Sprintf("ReplicaSet %q %s.", r.current.Name, what), now)
	}
	last := r.last(appsv1.DeploymentProgressing)
	begun := r.Annotations[revisionAnnotation] != r.currentRevision() || last.Reason == "" || last.Reason == reasonPaused || last.Reason == reasonRefused
	switch {
	case complete(r.Deployment, status), last.Reason == reasonComplete && !begun && status.Replicas == status.UpdatedReplicas:
		// Pods that fail after a rollout has ended are no fault of the rollout.
		return say(corev1.ConditionTrue, reasonComplete, "has successfully progressed"), time.Time{}
	case begun || advanced(&r.Status, status):
		c = say(corev1.ConditionTrue, reasonProgressing, "is progressing")
		c.LastUpdateTime = metav1.NewTime(now).Rfc3339Copy()
		return c, c.LastUpdateTime.Add(limit)
	case last.Reason == reasonTimedOut || !now.Before(last.LastUpdateTime.Add(limit)):
		return say(corev1.ConditionFalse, reasonTimedOut, "has timed out progressing"), time.Time{}
	default:
		return last, last.LastUpdateTime.Add(limit)
	}
}

// refused returns the conditions of a rollout whose ReplicaSet the API would not store.
func (r rollout) refused(failure error, now time.Time) []appsv1.DeploymentCondition {
	others := slices.DeleteFunc(slices.Clone(r.Status.Conditions), func(c appsv1.DeploymentCondition) bool { return c.Type == appsv1.DeploymentProgressing })
	return append(others, r.condition(appsv1.DeploymentProgressing, corev1.ConditionFalse, reasonRefused, "Failed to create new replica set: "+failure.Error(), now))
}

func advanced(before, after *appsv1.DeploymentStatus) bool {
	return after.UpdatedReplicas > before.UpdatedReplicas ||
		after.Replicas-after.UpdatedReplicas < before.Replicas-before.UpdatedReplicas ||
		after.ReadyReplicas > before.ReadyReplicas || after.AvailableReplicas > before.AvailableReplicas
}

// last returns the stored condition of a type, or the zero value.
func (r rollout) last(kind appsv1.DeploymentConditionType) appsv1.DeploymentCondition {
	if i := slices.IndexFunc(r.Status.Conditions, func(c appsv1.DeploymentCondition) bool { return c.Type == kind }); i >= 0 {
		return r.Status.Conditions[i]
	}
	return appsv1.DeploymentCondition{}
}

// condition builds a condition whose times move only when it changes.
func (r rollout) condition(kind appsv1.DeploymentConditionType, holds corev1.ConditionStatus, reason, message string, now time.Time) appsv1.DeploymentCondition {
	c := r.last(kind)
	if c.Status != holds {
		c.LastTransitionTime = metav1.NewTime(now)
	}
	if c.Status != holds || c.Reason != reason || c.Message != message {
		c.LastUpdateTime = metav1.NewTime(now)
	}
	c.Type, c.Status, c.Reason, c.Message = kind, holds, reason, message
	return c
}
