package kinds

import (
	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/api/check"
	"cluster.local/proa/internal/semantic"
)

// validateJobStatus holds every controller of Jobs to the same account of one:
// counts never go back, and an outcome is final.
func validateJobStatus(f check.Field, j, old *batchv1.Job) {
	f, s, was := f.At("status"), &j.Status, &old.Status
	check.NotNegative(f, map[string]int32{"active": s.Active, "ready": ptr.Deref(s.Ready, 0), "terminating": ptr.Deref(s.Terminating, 0)})
	check.AtLeast(f.At("failed"), &s.Failed, was.Failed)
	if isIndexed(&j.Spec) {
		// Fewer completions take back the indexes above them.
		check.AtLeast(f.At("succeeded"), &s.Succeeded, 0)
		if s.CompletedIndexes != was.CompletedIndexes {
			countIndexes(f.At("completedIndexes"), s.CompletedIndexes, *j.Spec.Completions)
		}
		if !ptr.Equal(s.FailedIndexes, was.FailedIndexes) {
			countIndexes(f.At("failedIndexes"), ptr.Deref(s.FailedIndexes, ""), *j.Spec.Completions)
		}
	} else {
		check.AtLeast(f.At("succeeded"), &s.Succeeded, was.Succeeded)
		f.Forbid("requires indexed completion mode", map[string]bool{"completedIndexes": s.CompletedIndexes != ""})
	}
	f.Forbid("requires backoffLimitPerIndex", map[string]bool{"failedIndexes": s.FailedIndexes != nil && j.Spec.BackoffLimitPerIndex == nil})
	uncounted, seen := ptr.Deref(s.UncountedTerminatedPods, batchv1.UncountedTerminatedPods{}), check.Seen[types.UID]{}
	for name, list := range map[string][]types.UID{"succeeded": uncounted.Succeeded, "failed": uncounted.Failed} {
		for at, uid := range check.Each(f.At("uncountedTerminatedPods", name), list) {
			at.Present(string(*uid))
			seen.Once(at, *uid)
		}
	}
	if was.CompletionTime != nil {
		check.Immutable(f.At("completionTime"), s.CompletionTime, was.CompletionTime)
	}
	if was.StartTime != nil && !*j.Spec.Suspend && !jobIs(old, batchv1.JobSuspended) {
		check.Immutable(f.At("startTime"), s.StartTime, was.StartTime)
	}
	if !semantic.Equal(s, was) {
		validateJobOutcome(f, j, old)
	}
}

func validateJobOutcome(f check.Field, j, old *batchv1.Job) {
	s, conditions := &j.Status, f.At("conditions")
	for _, final := range []batchv1.JobConditionType{batchv1.JobComplete, batchv1.JobFailed, batchv1.JobFailureTarget, batchv1.JobSuccessCriteriaMet} {
		if jobIs(old, final) && !jobIs(j, final) {
			conditions.Invalid(s.Conditions, "cannot disable the terminal "+string(final)+"=True condition")
		}
	}
	complete, failed := jobIs(j, batchv1.JobComplete), jobIs(j, batchv1.JobFailed)
	succeeding, failing := jobIs(j, batchv1.JobSuccessCriteriaMet), jobIs(j, batchv1.JobFailureTarget)
	switch {
	case (complete || succeeding) && (failed || failing):
		conditions.Invalid(s.Conditions, "a Job cannot both succeed and fail")
	case complete && !succeeding:
		conditions.Invalid(s.Conditions, "cannot set Complete=True condition without the SuccessCriteriaMet=true condition")
	case failed && !failing:
		conditions.Invalid(s.Conditions, "cannot set Failed=True condition without the FailureTarget=true condition")
	}
	switch {
	case complete != (s.CompletionTime != nil):
		f.At("completionTime").Invalid(s.CompletionTime, "must be set if and only if the Job is complete")
	case s.CompletionTime.Before(s.StartTime):
		f.At("completionTime").Invalid(s.CompletionTime, "must be equal to or after `startTime`")
	}
	if ptr.Deref(s.Ready, 0) > s.Active {
		f.At("ready").Invalid(*s.Ready, "cannot set more ready pods than active")
	}
	if complete || failed {
		uncounted := ptr.Deref(s.UncountedTerminatedPods, batchv1.UncountedTerminatedPods{})
		f.Forbid("must be empty for a finished Job", map[string]bool{
			"active": s.Active > 0, "terminating": ptr.Deref(s.Terminating, 0) > 0,
			"uncountedTerminatedPods": len(uncounted.Succeeded)+len(uncounted.Failed) > 0,
		})
		if s.StartTime == nil && !*j.Spec.Suspend {
			f.At("startTime").Required("startTime is required for a finished Job")
		}
	}
}
