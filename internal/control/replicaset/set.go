package replicaset

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/semantic"
)

var (
	replicaSetKind  = appsv1.SchemeGroupVersion.WithKind("ReplicaSet")
	replicationKind = corev1.SchemeGroupVersion.WithKind("ReplicationController")
)

// A set is an object of either kind, in a ReplicaSet's terms.
type set struct {
	loop.Object
	kind       schema.GroupVersionKind
	spec       *appsv1.ReplicaSetSpec
	conditions []appsv1.ReplicaSetCondition
	// report returns the write that stores a status, if it is a new one.
	report func(appsv1.ReplicaSetStatus) []loop.Action
}

func fromReplicaSet(rs *appsv1.ReplicaSet) set {
	report := func(status appsv1.ReplicaSetStatus) []loop.Action {
		if semantic.Equal(status, rs.Status) {
			return nil
		}
		updated := rs.DeepCopy()
		updated.Status = status
		return []loop.Action{loop.UpdateStatus(updated)}
	}
	return set{Object: rs, kind: replicaSetKind, spec: &rs.Spec, conditions: rs.Status.Conditions, report: report}
}

func fromReplicationController(rc *corev1.ReplicationController) set {
	s := set{Object: rc, kind: replicationKind, spec: &appsv1.ReplicaSetSpec{
		Replicas: rc.Spec.Replicas, MinReadySeconds: rc.Spec.MinReadySeconds,
		Selector: &metav1.LabelSelector{MatchLabels: rc.Spec.Selector},
		Template: ptr.Deref(rc.Spec.Template, corev1.PodTemplateSpec{}),
	}}
	for _, c := range rc.Status.Conditions {
		s.conditions = append(s.conditions, appsv1.ReplicaSetCondition{
			Type: appsv1.ReplicaSetConditionType(c.Type), Status: c.Status,
			LastTransitionTime: c.LastTransitionTime, Reason: c.Reason, Message: c.Message,
		})
	}
	s.report = func(from appsv1.ReplicaSetStatus) []loop.Action {
		status := replicationStatus(from)
		if semantic.Equal(status, rc.Status) {
			return nil
		}
		updated := rc.DeepCopy()
		updated.Status = status
		return []loop.Action{loop.UpdateStatus(updated)}
	}
	return s
}

func replicationStatus(from appsv1.ReplicaSetStatus) corev1.ReplicationControllerStatus {
	status := corev1.ReplicationControllerStatus{
		ObservedGeneration: from.ObservedGeneration, Replicas: from.Replicas, FullyLabeledReplicas: from.FullyLabeledReplicas,
		ReadyReplicas: from.ReadyReplicas, AvailableReplicas: from.AvailableReplicas,
	}
	for _, c := range from.Conditions {
		status.Conditions = append(status.Conditions, corev1.ReplicationControllerCondition{
			Type: corev1.ReplicationControllerConditionType(c.Type), Status: c.Status,
			LastTransitionTime: c.LastTransitionTime, Reason: c.Reason, Message: c.Message,
		})
	}
	return status
}
