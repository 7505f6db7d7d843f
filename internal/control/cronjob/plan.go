package cronjob

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/control/job"
	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/semantic"
)

// manualAnnotation marks a Job from `kubectl create job --from`, which is no run of the schedule.
const manualAnnotation = "cronjob.kubernetes.io/instantiate"

var kind = batchv1.SchemeGroupVersion.WithKind("CronJob")

// A ledger is a copy of a CronJob, whose status one plan brings up to date, with
// its Jobs, oldest first.
type ledger struct {
	*batchv1.CronJob
	active, complete, failed []*batchv1.Job
}

// plan starts the run that is due. taken tells whether any Job of the namespace has a name.
func plan(cron *batchv1.CronJob, jobs []*batchv1.Job, taken func(name string) bool, now time.Time) []loop.Action {
	if cron.DeletionTimestamp != nil {
		return nil
	}
	l := newLedger(cron, jobs)
	actions := l.run(taken, now)
	if !semantic.Equal(l.Status, cron.Status) {
		actions = append(actions, loop.UpdateStatus(l.CronJob))
	}
	return slices.Concat(actions,
		l.trim(l.complete, ptr.Deref(cron.Spec.SuccessfulJobsHistoryLimit, 3)),
		l.trim(l.failed, ptr.Deref(cron.Spec.FailedJobsHistoryLimit, 1)))
}

func newLedger(cron *batchv1.CronJob, jobs []*batchv1.Job) *ledger {
	l := &ledger{CronJob: cron.DeepCopy()}
	l.Status.Active = nil
	oldestFirst := func(a, b *batchv1.Job) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	}
	for _, j := range slices.SortedFunc(slices.Values(jobs), oldestFirst) {
		switch end := job.End(j); {
		case j.DeletionTimestamp != nil:
		case end == nil && j.Annotations[manualAnnotation] == "":
			l.active = append(l.active, j)
			l.Status.Active = append(l.Status.Active, corev1.ObjectReference{
				APIVersion: batchv1.SchemeGroupVersion.String(), Kind: "Job", Namespace: j.Namespace, Name: j.Name, UID: j.UID,
			})
		case end == nil:
		case end.Type == batchv1.JobComplete:
			l.complete = append(l.complete, j)
		default:
			l.failed = append(l.failed, j)
		}
		if done, last := j.Status.CompletionTime, l.Status.LastSuccessfulTime; done != nil && (last == nil || last.Before(done)) {
			l.Status.LastSuccessfulTime = done
		}
	}
	return l
}

func (l *ledger) run(taken func(name string) bool, now time.Time) (actions []loop.Action) {
	if ptr.Deref(l.Spec.Suspend, false) {
		return nil
	}
	s, err := parseSchedule(l.Spec.Schedule, l.Spec.TimeZone)
	if err != nil {
		return []loop.Action{l.report(corev1.EventTypeWarning, "UnparseableSchedule", "Cannot follow the schedule: "+err.Error())}
	}
	since := ptr.Deref(l.Status.LastScheduleTime, l.CreationTimestamp).Time
	due := s.latest(since, now)
	if next := s.next(slices.MaxFunc([]time.Time{since, due}, time.Time.Compare)); !next.IsZero() {
		actions = append(actions, loop.WakeAt(next))
	}
	if due.IsZero() {
		return actions
	}
	switch run, deadline := l.newJob(due.In(s.zone)), l.Spec.StartingDeadlineSeconds; {
	case taken(run.Name): // started by a plan that was cut short
	case deadline != nil && int64(now.Sub(due)/time.Second) > *deadline:
		return append(actions, l.report(corev1.EventTypeWarning, "MissSchedule", "Missed scheduled time to start a job: "+due.UTC().Format(time.RFC1123Z)))
	case l.Spec.ConcurrencyPolicy == batchv1.ForbidConcurrent && len(l.active) > 0:
		return append(actions, l.report(corev1.EventTypeNormal, "JobAlreadyActive", "Not starting job because prior execution is running and concurrency policy is Forbid"))
	default:
		if l.Spec.ConcurrencyPolicy == batchv1.ReplaceConcurrent {
			actions = append(actions, l.trim(l.active, 0)...)
		}
		actions = append(actions, loop.Create(run).Reporting(loop.Event{About: l.CronJob, Reason: "SuccessfulCreate", Message: "Created job ", Named: true}))
	}
	l.Status.LastScheduleTime = new(metav1.NewTime(due))
	return actions
}

func (l *ledger) newJob(due time.Time) *batchv1.Job {
	template := &l.Spec.JobTemplate
	j := &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:       l.Namespace,
			Name:            fmt.Sprintf("%s-%d", l.Name, due.Unix()/60),
			Labels:          maps.Clone(template.Labels),
			Annotations:     maps.Clone(template.Annotations),
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(l, kind)},
		},
		Spec: *template.Spec.DeepCopy(),
	}
	metav1.SetMetaDataAnnotation(&j.ObjectMeta, batchv1.CronJobScheduledTimestampAnnotation, due.Format(time.RFC3339))
	return j
}

// trim deletes all but the newest of some Jobs, with their pods.
func (l *ledger) trim(jobs []*batchv1.Job, keep int32) (actions []loop.Action) {
	for _, j := range jobs[:max(len(jobs)-int(max(keep, 0)), 0)] {
		action := loop.Delete(j).Reporting(loop.Event{About: l.CronJob, Reason: "SuccessfulDelete", Message: "Deleted job ", Named: true})
		action.Propagation = metav1.DeletePropagationBackground
		actions = append(actions, action)
	}
	return actions
}

func (l *ledger) report(severity, reason, message string) loop.Action {
	return loop.Report(loop.Event{About: l.CronJob, Type: severity, Reason: reason, Message: message})
}
