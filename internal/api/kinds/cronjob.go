package kinds

import (
	"cmp"
	"strings"
	"time"
	_ "time/tzdata" // A time zone must not depend on the machine's files.

	"github.com/robfig/cron/v3"
	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/api/check"
	"cluster.local/proa/internal/api/podspec"
)

func cronJobs() row {
	return kind[*batchv1.CronJob]{
		Plural: "cronjobs", Short: []string{"cj"}, Categories: []string{"all"}, Status: true,
		Generation: func(c *batchv1.CronJob) any { return &c.Spec },
		Default:    defaultCronJob,
		Validate:   validateCronJob,
		// Its Jobs' names are 11 longer, and must fit in a label.
		ValidateCreate: func(f check.Field, c *batchv1.CronJob) { f.At("metadata", "name").MaxLength(c.Name, 52) },
		Warn: func(c *batchv1.CronJob) []string {
			return podspec.Warnings("spec.jobTemplate.spec.template.spec", &c.Spec.JobTemplate.Spec.Template.Spec)
		},
		Columns: workloadColumns(func(c *batchv1.CronJob) workload { return jobWorkload(&c.Spec.JobTemplate.Spec) },
			text("Schedule", func(c *batchv1.CronJob) string { return c.Spec.Schedule }),
			text("Timezone", func(c *batchv1.CronJob) string { return orNone(ptr.Deref(c.Spec.TimeZone, "")) }),
			text("Suspend", func(c *batchv1.CronJob) string {
				if *c.Spec.Suspend {
					return "True"
				}
				return "False"
			}),
			number("Active", func(c *batchv1.CronJob) int { return len(c.Status.Active) }),
			text("Last Schedule", func(c *batchv1.CronJob) string {
				if c.Status.LastScheduleTime == nil {
					return orNone("")
				}
				return age(c.Status.LastScheduleTime.Time)
			})),
	}
}

func defaultCronJob(c *batchv1.CronJob) {
	spec := &c.Spec
	defaultJobTemplate(&spec.JobTemplate.Spec)
	spec.ConcurrencyPolicy = cmp.Or(spec.ConcurrencyPolicy, batchv1.AllowConcurrent)
	spec.Suspend = cmp.Or(spec.Suspend, new(false))
	spec.SuccessfulJobsHistoryLimit = cmp.Or(spec.SuccessfulJobsHistoryLimit, new(int32(3)))
	spec.FailedJobsHistoryLimit = cmp.Or(spec.FailedJobsHistoryLimit, new(int32(1)))
}

func validateCronJob(f check.Field, c *batchv1.CronJob) {
	f, spec := f.At("spec"), &c.Spec
	f.At("schedule").Must(spec.Schedule, cronSchedule)
	if spec.TimeZone != nil {
		f.At("timeZone").Is(*spec.TimeZone, timeZone)
	}
	check.AtLeast(f.At("startingDeadlineSeconds"), spec.StartingDeadlineSeconds, 0)
	check.AtLeast(f.At("successfulJobsHistoryLimit"), spec.SuccessfulJobsHistoryLimit, 0)
	check.AtLeast(f.At("failedJobsHistoryLimit"), spec.FailedJobsHistoryLimit, 0)
	check.OneOf(f.At("concurrencyPolicy"), spec.ConcurrencyPolicy, batchv1.AllowConcurrent, batchv1.ForbidConcurrent, batchv1.ReplaceConcurrent)
	job := &spec.JobTemplate.Spec
	validateJobSpec(f.At("jobTemplate", "spec"), job)
	f.At("jobTemplate", "spec").Forbid("each Job's selector is generated", map[string]bool{
		"selector": job.Selector != nil, "manualSelector": ptr.Deref(job.ManualSelector, false),
	})
}

func cronSchedule(schedule string) []string {
	if strings.Contains(schedule, "TZ") {
		return []string{"cannot use TZ or CRON_TZ in schedule, use timeZone field instead"}
	}
	_, err := cron.ParseStandard(schedule)
	return check.Problem(err)
}

func timeZone(name string) []string {
	if name == "" || strings.EqualFold(name, "Local") {
		return []string{"must be an explicit time zone of the IANA database, such as Etc/UTC"}
	}
	_, err := time.LoadLocation(name)
	return check.Problem(err)
}
