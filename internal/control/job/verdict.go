package job

import (
	"fmt"
	"math"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/control/loop"
)

// End returns a finished Job's Complete or Failed condition, and otherwise nil.
func End(job *batchv1.Job) *batchv1.JobCondition {
	return holding(job, batchv1.JobComplete, batchv1.JobFailed)
}

// verdict returns the condition that has decided the Job's outcome, or nil.
func (r *run) verdict() *batchv1.JobCondition {
	return holding(r.Job, batchv1.JobSuccessCriteriaMet, batchv1.JobFailureTarget)
}

func holding(job *batchv1.Job, types ...batchv1.JobConditionType) *batchv1.JobCondition {
	for i, c := range job.Status.Conditions {
		if c.Status == corev1.ConditionTrue && slices.Contains(types, c.Type) {
			return &job.Status.Conditions[i]
		}
	}
	return nil
}

func (r *run) setCondition(kind batchv1.JobConditionType, holds corev1.ConditionStatus, reason, message string) {
	others := slices.DeleteFunc(r.Status.Conditions, func(c batchv1.JobCondition) bool { return c.Type == kind })
	r.Status.Conditions = append(others, batchv1.JobCondition{
		Type: kind, Status: holds, Reason: reason, Message: message, LastProbeTime: *r.now(), LastTransitionTime: *r.now(),
	})
}

// now is the time as the API will store it.
func (r *run) now() *metav1.Time { return new(metav1.NewTime(r.clock.Now).Rfc3339Copy()) }

func (r *run) report(severity, reason, message string) {
	r.events = append(r.events, loop.Report(loop.Event{About: r.Job, Type: severity, Reason: reason, Message: message}))
}

// followSuspension keeps startTime, from which the deadline runs, at the moment
// when the Job last began to run.
func (r *run) followSuspension() {
	if r.verdict() != nil {
		return
	}
	switch was := holding(r.Job, batchv1.JobSuspended) != nil; {
	case r.suspended() && !was:
		r.setCondition(batchv1.JobSuspended, corev1.ConditionTrue, "JobSuspended", "Job suspended")
		r.report(corev1.EventTypeNormal, "Suspended", "Job suspended")
		r.Status.StartTime = nil
	case !r.suspended() && was:
		r.setCondition(batchv1.JobSuspended, corev1.ConditionFalse, "JobResumed", "Job resumed")
		r.report(corev1.EventTypeNormal, "Resumed", "Job resumed")
	}
	if !r.suspended() && r.Status.StartTime == nil {
		r.Status.StartTime = r.now()
	}
}

// judge decides the outcome once it is certain. Failure is looked for first.
func (r *run) judge() {
	if r.verdict() != nil {
		return
	}
	if reason, message := r.failure(); reason != "" {
		r.setCondition(batchv1.JobFailureTarget, corev1.ConditionTrue, reason, message)
	} else if reason, message := r.success(); reason != "" {
		r.setCondition(batchv1.JobSuccessCriteriaMet, corev1.ConditionTrue, reason, message)
	}
}

func (r *run) failure() (reason, message string) {
	for _, pod := range r.pods {
		if Tracked(pod) && r.lost(pod) {
			if action, why := r.ruleFor(pod); action == batchv1.PodFailurePolicyActionFailJob {
				return batchv1.JobReasonPodFailurePolicy, why
			}
		}
	}
	switch limit := int(ptr.Deref(r.Spec.BackoffLimit, 6)); {
	case r.totalFailed() > limit || r.restarts() >= max(limit, 1):
		return batchv1.JobReasonBackoffLimitExceeded, "Job has reached the specified backoff limit"
	case r.overdue():
		return batchv1.JobReasonDeadlineExceeded, "Job was active longer than specified deadline"
	case r.failed.size() > int(ptr.Deref(r.Spec.MaxFailedIndexes, math.MaxInt32)):
		return batchv1.JobReasonMaxFailedIndexesExceeded, "Job has exceeded the specified maximal number of failed indexes"
	case len(r.failed) > 0 && r.failed.size()+r.completed.size() >= r.completions():
		return batchv1.JobReasonFailedIndexes, "Job has failed indexes"
	}
	return "", ""
}

// restarts counts the retries that nodes have made inside the active pods.
func (r *run) restarts() (n int) {
	if r.Spec.Template.Spec.RestartPolicy != corev1.RestartPolicyOnFailure {
		return 0
	}
	for _, pod := range r.active {
		for _, c := range containerStatuses(pod) {
			n += int(c.RestartCount)
		}
	}
	return n
}

func (r *run) overdue() bool {
	if r.Spec.ActiveDeadlineSeconds == nil || r.suspended() {
		return false
	}
	seconds := min(*r.Spec.ActiveDeadlineSeconds, int64(math.MaxInt64/time.Second))
	return r.clock.Reached(r.Status.StartTime.Add(time.Duration(seconds) * time.Second))
}

func (r *run) success() (reason, message string) {
	for i, rule := range ptr.Deref(r.Spec.SuccessPolicy, batchv1.SuccessPolicy{}).Rules {
		have, need := r.completed.size(), 0
		if rule.SucceededIndexes != nil {
			named := parseIndexes(*rule.SucceededIndexes)
			have, need = have+named.size()-r.completed.union(named).size(), named.size()
		}
		if have > 0 && have >= int(ptr.Deref(rule.SucceededCount, int32(need))) {
			return batchv1.JobReasonSuccessPolicy, fmt.Sprintf("Matched rules at index %d", i)
		}
	}
	// Without completions, one success says that the work is done, and the other pods are waited for.
	if len(r.active) == 0 && r.totalSucceeded() >= int(ptr.Deref(r.Spec.Completions, 1)) {
		return batchv1.JobReasonCompletionsReached, "Reached expected number of succeeded pods"
	}
	return "", ""
}

// finish ends a Job that has its verdict, once every pod has stopped and been counted.
func (r *run) finish() {
	verdict := r.verdict()
	if verdict == nil || r.Status.Active > 0 || *r.Status.Terminating > 0 {
		return
	}
	if r.Status.StartTime == nil {
		r.Status.StartTime = r.now()
	}
	reason, message := verdict.Reason, verdict.Message
	if verdict.Type == batchv1.JobFailureTarget {
		r.setCondition(batchv1.JobFailed, corev1.ConditionTrue, reason, message)
		r.report(corev1.EventTypeWarning, reason, message)
		return
	}
	r.setCondition(batchv1.JobComplete, corev1.ConditionTrue, reason, message)
	r.Status.CompletionTime = r.now()
	r.report(corev1.EventTypeNormal, "Completed", "Job completed")
}
