package deployment

import (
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
	case r.Spec.Paused:
		r.hold(sizes)
	case r.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType:
		r.recreate(sizes)
	default:
		r.roll(sizes)
	}
	return sizes
}

// hold follows changes of spec.replicas without advancing the rollout.
func (r rollout) hold(sizes []int32) {
	newest, inUse := len(sizes)-1, 0
	for i, size := range sizes {
		if size > 0 {
			newest = i
			inUse++
		}
	}
	limit := *r.Spec.Replicas
	if surge, _ := bounds(r.Deployment); inUse > 1 && limit > 0 {
		limit += surge
	}
	sizes[newest] += max(*r.Spec.Replicas-sum(sizes), 0)
	for i := range sizes {
		sizes[i] -= clamp(sum(sizes)-limit, sizes[i])
	}
}

// recreate starts no new pod until the last old one has gone.
func (r rollout) recreate(sizes []int32) {
	clear(sizes[:len(r.old)])
	lingering := slices.ContainsFunc(r.old, func(set *appsv1.ReplicaSet) bool {
		return *set.Spec.Replicas > 0 || set.Status.ObservedGeneration < set.Generation ||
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
	surge, unavailable := bounds(r.Deployment)
	sizes[current] = min(want, sizes[current]+max(want+surge-sum(sizes), 0))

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
	return int32(min(up, want)), int32(min(down, want))
}

func sum(sizes []int32) (total int32) {
	for _, size := range sizes {
		total += size
	}
	return total
}

// clamp brings n into the range from 0 to limit.
func clamp(n, limit int32) int32 { return min(max(n, 0), limit) }
