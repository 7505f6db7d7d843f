package deployment

import (
	"math"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
)

// sizes returns the next size of each of r.all().
func (r rollout) sizes() []int32 {
	var sizes []int32
	for _, set := range r.all() {
		sizes = append(sizes, *set.Spec.Replicas)
	}
	switch {
	case len(sizes) == 0:
	case r.rescaled():
		r.spread(sizes)
	case r.Spec.Paused:
		r.hold(sizes)
	case r.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType:
		r.recreate(sizes)
	default:
		r.roll(sizes)
	}
	return sizes
}

// hold follows spec.replicas without advancing the rollout.
func (r rollout) hold(sizes []int32) {
	switch used := inUse(sizes); len(used) {
	case 0:
		sizes[len(sizes)-1] = *r.Spec.Replicas
	case 1:
		sizes[used[0]] = *r.Spec.Replicas
	}
}

// recreate starts no new pod until the last old one has gone.
func (r rollout) recreate(sizes []int32) {
	clear(sizes[:len(r.old)])
	lingering := slices.ContainsFunc(r.old, func(set *appsv1.ReplicaSet) bool {
		return *set.Spec.Replicas > 0 || !observed(set) ||
			set.Status.Replicas+ptr.Deref(set.Status.TerminatingReplicas, 0) > 0
	})
	if !lingering {
		sizes[len(r.old)] = *r.Spec.Replicas
	}
}

// roll grows the current ReplicaSet into the surge, and shrinks the old ones by
// what can be spared.
func (r rollout) roll(sizes []int32) {
	want, current := *r.Spec.Replicas, len(r.old)
	_, unavailable := bounds(r.Deployment)
	sizes[current] = min(want, sizes[current]+r.room())

	// Old pods must cover the part of the minimum that new ones do not. Those
	// that are not available go first, as they cover nothing yet.
	needed := max(want-unavailable-min(r.current.Status.AvailableReplicas, sizes[current]), 0)
	old := sizes[:current]
	for i, set := range r.old {
		old[i] -= clamp(sum(old)-needed, max(old[i]-set.Status.AvailableReplicas, 0))
	}
	for i := range old {
		old[i] -= clamp(sum(old)-needed, old[i])
	}
}

// room returns how many more pods may be started. A ReplicaSet that was told to
// shrink takes up its old room until it says that it has.
func (r rollout) room() int32 {
	room := r.ceiling()
	for _, set := range r.all() {
		if set != r.current && !observed(set) {
			return 0
		}
		room = max(room-max(*set.Spec.Replicas, set.Status.Replicas), 0)
	}
	return room
}

// ceiling is the most pods that the ReplicaSets may ask for together.
func (r rollout) ceiling() int32 {
	surge, _ := bounds(r.Deployment)
	return *r.Spec.Replicas + surge
}

func observed(set *appsv1.ReplicaSet) bool { return set.Status.ObservedGeneration >= set.Generation }

// bounds resolves maxSurge and maxUnavailable to numbers of pods.
func bounds(d *appsv1.Deployment) (surge, unavailable int32) {
	rolling, want := d.Spec.Strategy.RollingUpdate, int(*d.Spec.Replicas)
	if rolling == nil {
		return 0, 0
	}
	up, _ := intstr.GetScaledValueFromIntOrPercent(rolling.MaxSurge, want, true)
	down, _ := intstr.GetScaledValueFromIntOrPercent(rolling.MaxUnavailable, want, false)
	if up == 0 && down == 0 {
		down = 1 // both were rounded away, and the rollout must be able to move
	}
	return int32(min(up, math.MaxInt32-want)), int32(min(down, want))
}

func sum(sizes []int32) (total int32) {
	for _, size := range sizes {
		total += size
	}
	return total
}

// clamp brings n into the range from 0 to limit.
func clamp(n, limit int32) int32 { return min(max(n, 0), limit) }
