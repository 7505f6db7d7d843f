package statefulset

import (
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"cluster.local/proa/internal/control/history"
	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/owner"
	"cluster.local/proa/internal/control/workload"
	"cluster.local/proa/internal/semantic"
)

var kind = appsv1.SchemeGroupVersion.WithKind("StatefulSet")

// observed is what a plan sees besides the set.
type observed struct {
	pods      []*corev1.Pod
	podTaken  func(name string) bool // by any pod of the namespace
	revisions history.Stored
	claim     func(name string) *corev1.PersistentVolumeClaim // nil if there is none
}

// A roster is a StatefulSet with its pods.
type roster struct {
	*appsv1.StatefulSet
	observed
	members         map[int]*corev1.Pod // by ordinal
	first, end      int                 // the ordinals that are wanted: first <= n < end
	current, update *appsv1.ControllerRevision
	clock           *workload.Clock
}

func plan(set *appsv1.StatefulSet, seen observed, now time.Time) []loop.Action {
	pods, actions := owner.Claim(set, kind, set.Spec.Selector, slices.DeleteFunc(slices.Clone(seen.pods), func(pod *corev1.Pod) bool {
		name, _, numbered := splitOrdinal(pod.Name)
		return !numbered || name != set.Name
	}))
	if len(actions) > 0 {
		return actions
	}
	revisions, actions := history.Plan(history.Parent{Object: set, Kind: kind, Selector: set.Spec.Selector, Template: &set.Spec.Template}, seen.revisions)
	if revisions == nil {
		return actions
	}
	r := newRoster(set, seen, pods, revisions, now)

	status := r.status()
	if !semantic.Equal(status, set.Status) {
		updated := set.DeepCopy()
		updated.Status = status
		actions = append(actions, loop.UpdateStatus(updated))
	}
	// Claims learn their fate before any pod is deleted.
	actions = append(actions, r.assignClaims()...)
	steps := r.relabel()
	if len(steps) == 0 {
		steps = r.steps()
	}
	used := map[string]bool{status.CurrentRevision: true}
	for _, pod := range pods {
		used[revisionOf(pod)] = true
	}
	pruning := revisions.Prune(set.Spec.RevisionHistoryLimit, func(revision *appsv1.ControllerRevision) bool { return used[revision.Name] })
	return slices.Concat(r.clock.Wake(), actions, steps, pruning)
}

func newRoster(set *appsv1.StatefulSet, seen observed, pods []*corev1.Pod, revisions history.History, now time.Time) roster {
	r := roster{
		StatefulSet: set, observed: seen, members: make(map[int]*corev1.Pod, len(pods)),
		current: revisions.Latest(), update: revisions.Latest(), clock: &workload.Clock{Now: now},
	}
	if set.Spec.Ordinals != nil {
		r.first = int(set.Spec.Ordinals.Start)
	}
	r.end = r.first + int(*set.Spec.Replicas)
	for _, pod := range pods {
		_, ordinal, _ := splitOrdinal(pod.Name)
		r.members[ordinal] = pod
	}
	for _, revision := range revisions {
		if revision.Name == set.Status.CurrentRevision && history.Template(revision) != nil {
			r.current = revision
		}
	}
	return r
}

func (r roster) wanted(ordinal int) bool { return r.first <= ordinal && ordinal < r.end }

func (r roster) available(pod *corev1.Pod) bool {
	return pod != nil && r.clock.Available(pod, r.Spec.MinReadySeconds)
}

func revisionOf(pod *corev1.Pod) string { return pod.Labels[appsv1.StatefulSetRevisionLabel] }

func (r roster) status() appsv1.StatefulSetStatus {
	status := appsv1.StatefulSetStatus{
		ObservedGeneration: r.Generation, Replicas: int32(len(r.members)), Conditions: r.Status.Conditions,
		CurrentRevision: r.current.Name, UpdateRevision: r.update.Name, CollisionCount: r.Status.CollisionCount,
	}
	for _, pod := range r.members {
		if workload.Ready(pod) {
			status.ReadyReplicas++
		}
		if r.available(pod) {
			status.AvailableReplicas++
		}
		if pod.DeletionTimestamp == nil && revisionOf(pod) == r.current.Name {
			status.CurrentReplicas++
		}
		if pod.DeletionTimestamp == nil && revisionOf(pod) == r.update.Name {
			status.UpdatedReplicas++
		}
	}
	if want := *r.Spec.Replicas; status.Replicas == want && status.UpdatedReplicas == want && status.ReadyReplicas == want {
		status.CurrentRevision, status.CurrentReplicas = status.UpdateRevision, status.UpdatedReplicas
	}
	return status
}
