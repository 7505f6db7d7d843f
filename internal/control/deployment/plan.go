package deployment

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/owner"
	"cluster.local/proa/internal/semantic"
)

var kind = appsv1.SchemeGroupVersion.WithKind("Deployment")

// A rollout is a Deployment with its ReplicaSets.
type rollout struct {
	*appsv1.Deployment
	current *appsv1.ReplicaSet   // has the Deployment's template; nil if none does yet
	old     []*appsv1.ReplicaSet // the others, lowest revision first
}

// plan takes the rollout one step on. taken tells whether any ReplicaSet of the
// namespace has a name.
func plan(d *appsv1.Deployment, candidates []*appsv1.ReplicaSet, taken func(name string) bool, failure error, now time.Time) []loop.Action {
	sets, actions := owner.Claim(d, kind, d.Spec.Selector, candidates)
	if len(actions) > 0 || d.DeletionTimestamp != nil {
		return actions
	}
	r := newRollout(d, sets)
	updated := d.DeepCopy()
	if r.current == nil && !d.Spec.Paused {
		r.current = r.newReplicaSet()
		if taken(r.current.Name) {
			updated.Status.CollisionCount = ptr.To(ptr.Deref(d.Status.CollisionCount, 0) + 1)
			return []loop.Action{loop.UpdateStatus(updated)}
		}
		if failure != nil && r.last(appsv1.DeploymentProgressing).Reason != reasonRefused {
			updated.Status.Conditions = r.refused(failure, now)
			return append([]loop.Action{loop.UpdateStatus(updated)}, r.scale()...)
		}
	}
	actions = r.scale()

	var deadline time.Time
	updated.Status, deadline = r.status(now)
	if r.current != nil {
		// A write to a Deployment's status may also change its annotations.
		metav1.SetMetaDataAnnotation(&updated.ObjectMeta, revisionAnnotation, r.currentRevision())
	}
	if !semantic.Equal(updated, d) {
		actions = append(actions, loop.UpdateStatus(updated))
	}
	if !deadline.IsZero() {
		actions = append(actions, loop.WakeAt(deadline))
	}
	if complete(d, &updated.Status) || d.Spec.Paused {
		actions = append(actions, r.pruneHistory()...)
	}
	return actions
}

func newRollout(d *appsv1.Deployment, sets []*appsv1.ReplicaSet) rollout {
	r := rollout{Deployment: d, old: slices.Clone(sets)}
	slices.SortFunc(r.old, func(a, b *appsv1.ReplicaSet) int {
		return cmp.Or(cmp.Compare(revision(a), revision(b)), cmp.Compare(a.Name, b.Name))
	})
	if i := slices.IndexFunc(r.old, r.hasTemplate); i >= 0 {
		r.current = r.old[i]
		r.old = slices.Delete(r.old, i, i+1)
	}
	return r
}

// all returns every ReplicaSet, the current one last.
func (r rollout) all() []*appsv1.ReplicaSet {
	if r.current == nil {
		return r.old
	}
	return append(slices.Clone(r.old), r.current)
}

// scale returns the writes that bring each ReplicaSet to its next size.
func (r rollout) scale() (actions []loop.Action) {
	sizes := r.sizes()
	for i, set := range r.all() {
		changed := set.DeepCopy()
		changed.Spec.Replicas = &sizes[i]
		if set == r.current {
			r.stamp(changed)
		}
		if sizes[i] > 0 || sizes[i] != *set.Spec.Replicas || set.UID == "" {
			r.stampScale(changed)
		}
		action := loop.Update(changed)
		if set.UID == "" {
			action = loop.Create(changed)
		} else if semantic.Equal(changed, set) {
			continue
		}
		if from, to := *set.Spec.Replicas, sizes[i]; from != to {
			direction := "up"
			if to < from {
				direction = "down"
			}
			action = action.Reporting(loop.Event{
				About: r.Deployment, Reason: "ScalingReplicaSet",
				Message: fmt.Sprintf("Scaled %s replica set %s from %d to %d", direction, set.Name, from, to),
			})
		}
		actions = append(actions, action)
	}
	return actions
}

func (r rollout) pruneHistory() (actions []loop.Action) {
	kept := slices.DeleteFunc(slices.Clone(r.old), func(set *appsv1.ReplicaSet) bool { return set.DeletionTimestamp != nil })
	excess := len(kept) - int(ptr.Deref(r.Spec.RevisionHistoryLimit, 10))
	for _, set := range kept[:max(excess, 0)] {
		if *set.Spec.Replicas == 0 && set.Status.Replicas == 0 && observed(set) {
			actions = append(actions, loop.Delete(set))
		}
	}
	return actions
}
