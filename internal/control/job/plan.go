package job

import (
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/owner"
	"cluster.local/proa/internal/control/workload"
	"cluster.local/proa/internal/podstate"
	"cluster.local/proa/internal/semantic"
)

var kind = batchv1.SchemeGroupVersion.WithKind("Job")

// A run is a copy of a Job, whose status one plan brings up to date, with the
// Job's pods.
type run struct {
	*batchv1.Job
	pods, active []*corev1.Pod
	// failures holds, for each index, the pod of its last attempt if that failed.
	// It is kept only under backoffLimitPerIndex.
	failures          map[int]*corev1.Pod
	busy              map[int]bool
	completed, failed indexes
	clock             workload.Clock
	events            []loop.Action
}

// plan takes a Job one step on. The candidates may leave out the pods that have
// succeeded and been counted; lastSuccess says when the last of those ended.
func plan(job *batchv1.Job, candidates []*corev1.Pod, lastSuccess func() time.Time, now time.Time) []loop.Action {
	switch end := End(job); {
	case job.DeletionTimestamp != nil:
		return nil
	case end != nil:
		return expire(job, end.LastTransitionTime.Time, now)
	case !managed(job):
		return nil
	}
	pods, actions := owner.Claim(job, kind, job.Spec.Selector, candidates)
	if len(actions) > 0 {
		return actions
	}
	r := newRun(job, pods, now)
	r.followSuspension()
	r.count()
	r.judge()
	releases, scaling := r.release(), r.scale(lastSuccess)
	if len(releases) == 0 {
		r.finish()
	}
	if !semantic.Equal(r.Status, job.Status) {
		actions = append(actions, loop.UpdateStatus(r.Job))
	}
	return slices.Concat(r.clock.Wake(), actions, r.events, releases, scaling)
}

func newRun(job *batchv1.Job, pods []*corev1.Pod, now time.Time) *run {
	r := &run{Job: job.DeepCopy(), pods: pods, clock: workload.Clock{Now: now}}
	slices.SortFunc(pods, func(a, b *corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
	var ready, terminating int32
	for _, pod := range pods {
		switch {
		case workload.Active(pod):
			r.active = append(r.active, pod)
		case !podstate.Over(pod):
			terminating++
		}
		if workload.Ready(pod) {
			ready++
		}
	}
	r.Status.Active, r.Status.Ready, r.Status.Terminating = int32(len(r.active)), &ready, &terminating
	if r.indexed() {
		// An elastic Job may have shrunk.
		r.completed = parseIndexes(job.Status.CompletedIndexes).below(r.completions())
		r.failed = parseIndexes(ptr.Deref(job.Status.FailedIndexes, "")).below(r.completions())
	}
	r.failures, r.busy = r.lastFailures(), r.busyIndexes()
	return r
}

func managed(job *batchv1.Job) bool {
	return ptr.Deref(job.Spec.ManagedBy, batchv1.JobControllerName) == batchv1.JobControllerName
}

func (r *run) indexed() bool {
	return ptr.Deref(r.Spec.CompletionMode, "") == batchv1.IndexedCompletion
}

func (r *run) completions() int { return int(ptr.Deref(r.Spec.Completions, 0)) }

func (r *run) suspended() bool { return ptr.Deref(r.Spec.Suspend, false) }

// expire deletes a finished Job, with its pods, once its TTL has run out.
func expire(job *batchv1.Job, finished, now time.Time) []loop.Action {
	if job.Spec.TTLSecondsAfterFinished == nil {
		return nil
	}
	if expiry := finished.Add(time.Duration(*job.Spec.TTLSecondsAfterFinished) * time.Second); now.Before(expiry) {
		return []loop.Action{loop.WakeAt(expiry)}
	}
	action := loop.Delete(job)
	action.Propagation = metav1.DeletePropagationForeground
	return []loop.Action{action}
}
