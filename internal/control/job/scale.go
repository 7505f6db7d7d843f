package job

import (
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/workload"
	"cluster.local/proa/internal/podstate"
)

// scale brings the number of active pods to what the Job should have now.
func (r *run) scale(lastSuccess func() time.Time) []loop.Action {
	if holding(r.Job, batchv1.JobFailureTarget) != nil {
		return workload.Delete(r.Job, r.active...) // they are still tracked, and will count as failed
	}
	kept, surplus := r.sortOut()
	// A pod that is not needed has not failed. It is released first, so that it is never counted.
	var finalizers []loop.Action
	var released []*corev1.Pod
	for _, pod := range surplus {
		if Tracked(pod) {
			finalizers = append(finalizers, untrack(pod))
		} else {
			released = append(released, pod)
		}
	}
	for _, pod := range kept {
		if !Tracked(pod) { // adopted, or needed after all
			finalizers = append(finalizers, track(pod))
		}
	}
	missing := r.wanted() - len(r.active)
	if r.awaitsEnds() {
		missing -= int(*r.Status.Terminating)
	}
	return slices.Concat(finalizers, workload.Delete(r.Job, released...), r.start(min(missing, workload.Burst), lastSuccess))
}

// wanted returns how many pods should be active.
func (r *run) wanted() int {
	parallelism := int(ptr.Deref(r.Spec.Parallelism, 1))
	switch {
	case r.suspended() || r.verdict() != nil:
		return 0
	case r.Spec.Completions != nil:
		return max(min(parallelism, r.completions()-r.totalSucceeded()-r.failed.size()), 0)
	case r.totalSucceeded() > 0:
		return min(parallelism, len(r.active)) // the queue is empty, so let those that run finish
	}
	return parallelism
}

// sortOut divides the active pods into those to keep and those to stop.
func (r *run) sortOut() (kept, surplus []*corev1.Pod) {
	wanted, taken := r.wanted(), map[int]bool{}
	for _, pod := range slices.Backward(workload.ByExpendability(r.active, 0, r.clock.Now)) {
		index, open := r.openIndex(pod)
		if len(kept) == wanted || r.indexed() && (!open || taken[index]) {
			surplus = append(surplus, pod)
			continue
		}
		kept, taken[index] = append(kept, pod), true
	}
	return kept, surplus
}

// start makes up to n pods, for the lowest indexes that have none.
func (r *run) start(n int, lastSuccess func() time.Time) (actions []loop.Action) {
	if n <= 0 || !r.perIndex() && r.backingOff(lastSuccess) {
		return nil
	}
	if !r.indexed() {
		for range n {
			actions = append(actions, workload.Create(r.Job, r.newPod()))
		}
		return actions
	}
	for index := range r.completed.union(r.failed).gaps(r.completions()) {
		if last := r.failures[index]; r.busy[index] || last != nil && !r.clock.Reached(endOf(last).Add(backOff(attempt(last)))) {
			continue
		}
		if actions = append(actions, workload.Create(r.Job, r.newIndexedPod(index))); len(actions) == n {
			break
		}
	}
	return actions
}

// busyIndexes returns the indexes for which no new pod may be started.
func (r *run) busyIndexes() map[int]bool {
	busy := map[int]bool{}
	for _, pod := range r.pods {
		if index, open := r.openIndex(pod); open && (workload.Active(pod) || r.awaitsEnds() && !podstate.Over(pod)) {
			busy[index] = true
		}
	}
	return busy
}
