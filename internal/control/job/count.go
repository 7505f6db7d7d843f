package job

import (
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/podstate"
)

// Tracked tells whether a pod is held until its Job has counted it.
func Tracked(pod *corev1.Pod) bool {
	return slices.Contains(pod.Finalizers, batchv1.JobTrackingFinalizer)
}

func track(pod *corev1.Pod) loop.Action {
	changed := pod.DeepCopy()
	changed.Finalizers = append(changed.Finalizers, batchv1.JobTrackingFinalizer)
	return loop.SetMetadata(changed)
}

func untrack(pod *corev1.Pod) loop.Action {
	return loop.RemoveFinalizer(pod, batchv1.JobTrackingFinalizer)
}

func succeeded(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodSucceeded }

// lost tells whether a pod counts as failed. One that is being deleted does so
// at once, unless the Job waits to see how it ends.
func (r *run) lost(pod *corev1.Pod) bool {
	return !succeeded(pod) && (podstate.Over(pod) || pod.DeletionTimestamp != nil && !r.awaitsEnds())
}

func (r *run) awaitsEnds() bool {
	return r.Spec.PodFailurePolicy != nil || ptr.Deref(r.Spec.PodReplacementPolicy, "") == batchv1.Failed
}

// count turns the UIDs of released pods into counts, and notes the pods that
// have ended since the last plan.
func (r *run) count() {
	held := map[types.UID]bool{}
	for _, pod := range r.pods {
		held[pod.UID] = Tracked(pod)
	}
	noted := map[types.UID]bool{}
	settle := func(uids []types.UID, count *int32) (waiting []types.UID) {
		for _, uid := range uids {
			noted[uid] = true
			if held[uid] {
				waiting = append(waiting, uid)
			} else {
				*count++
			}
		}
		return waiting
	}
	was := ptr.Deref(r.Status.UncountedTerminatedPods, batchv1.UncountedTerminatedPods{})
	r.Status.UncountedTerminatedPods = &batchv1.UncountedTerminatedPods{
		Succeeded: settle(was.Succeeded, &r.Status.Succeeded), Failed: settle(was.Failed, &r.Status.Failed),
	}
	for _, pod := range r.pods {
		if Tracked(pod) && !noted[pod.UID] {
			r.note(pod)
		}
	}
	if r.indexed() {
		r.Status.CompletedIndexes, r.Status.Succeeded = r.completed.String(), int32(r.completed.size())
	}
	if r.perIndex() {
		r.Status.FailedIndexes = new(r.failed.String())
	}
}

// note records how a pod ended, if it has. An index is its own receipt, so an
// Indexed Job needs no UIDs for its successes.
func (r *run) note(pod *corev1.Pod) {
	uncounted := r.Status.UncountedTerminatedPods
	index, open := r.openIndex(pod)
	switch {
	case succeeded(pod) && !r.indexed():
		uncounted.Succeeded = append(uncounted.Succeeded, pod.UID)
	case succeeded(pod) && open:
		r.completed = r.completed.with(index)
	case r.lost(pod):
		action := r.actionOn(pod)
		if action != batchv1.PodFailurePolicyActionIgnore {
			uncounted.Failed = append(uncounted.Failed, pod.UID)
		}
		if open && r.verdict() == nil && r.exhausts(pod, action) {
			r.failed = r.failed.with(index)
		}
	}
}

// release lets go of the pods that count has noted.
func (r *run) release() (actions []loop.Action) {
	for _, pod := range r.pods {
		if Tracked(pod) && (succeeded(pod) || r.lost(pod) && !r.awaitsSuccessor(pod)) {
			actions = append(actions, untrack(pod))
		}
	}
	return actions
}

// The totals include the pods that are noted but not yet released.

func (r *run) totalSucceeded() int {
	return int(r.Status.Succeeded) + len(r.Status.UncountedTerminatedPods.Succeeded)
}

func (r *run) totalFailed() int {
	return int(r.Status.Failed) + len(r.Status.UncountedTerminatedPods.Failed)
}
