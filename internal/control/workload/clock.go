package workload

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/podstate"
)

// A Clock answers a plan's questions about time, and remembers the first moment
// at which one of its answers would change.
type Clock struct {
	Now  time.Time
	next time.Time
}

// Reached tells whether a time has come.
func (c *Clock) Reached(at time.Time) bool {
	if !c.Now.Before(at) {
		return true
	}
	if c.next.IsZero() || at.Before(c.next) {
		c.next = at
	}
	return false
}

// Available tells whether a pod has been Ready for long enough.
func (c *Clock) Available(pod *corev1.Pod, minReadySeconds int32) bool {
	since, ready := podstate.ReadySince(pod)
	return ready && Active(pod) && (minReadySeconds == 0 || c.Reached(since.Add(time.Duration(minReadySeconds)*time.Second)))
}

// Spent tells whether a pod that should have kept running has ended, and it is
// time to delete it so that another can take its place.
func (c *Clock) Spent(pod *corev1.Pod) bool {
	return podstate.Finished(pod) && pod.DeletionTimestamp == nil && c.Reached(pod.CreationTimestamp.Add(shortestLife))
}

// Wake returns the action, if one is needed, that plans again when an answer changes.
func (c *Clock) Wake() []loop.Action {
	if c.next.IsZero() {
		return nil
	}
	return []loop.Action{loop.WakeAt(c.next)}
}
