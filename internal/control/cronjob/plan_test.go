package cronjob

import (
	"fmt"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"cluster.local/proa/internal/control/job"
	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/looptest"
)

// newCron returns a CronJob that is an hour old, and was last due two minutes ago.
func newCron() *batchv1.CronJob {
	cron := &batchv1.CronJob{ObjectMeta: looptest.Meta("c"), Spec: batchv1.CronJobSpec{Schedule: "8-58/10 * * * *", TimeZone: new("UTC")}}
	cron.Spec.JobTemplate.Spec = batchv1.JobSpec{Selector: looptest.Selector(), Template: looptest.Template("v1")}
	cron.Spec.JobTemplate.Spec.Template.Spec.RestartPolicy = corev1.RestartPolicyNever
	return cron
}

func run(name string, outcome batchv1.JobConditionType) *batchv1.Job {
	return &batchv1.Job{
		ObjectMeta: looptest.Meta(name),
		Status:     batchv1.JobStatus{Conditions: []batchv1.JobCondition{{Type: outcome, Status: corev1.ConditionTrue}}},
	}
}

func TestPlan(t *testing.T) {
	type jobs = []*batchv1.Job
	due := looptest.Ago(2 * time.Minute)
	name := fmt.Sprint("c-", due.Unix()/60)
	manual := run("manual", "")
	manual.Annotations = map[string]string{manualAnnotation: "manual"}
	forbid := func(c *batchv1.CronJob) { c.Spec.ConcurrencyPolicy = batchv1.ForbidConcurrent }
	replace := func(c *batchv1.CronJob) { c.Spec.ConcurrencyPolicy = batchv1.ReplaceConcurrent }
	ran := func(c *batchv1.CronJob) { c.Status.LastScheduleTime = &due }
	deadline := func(seconds int64) func(*batchv1.CronJob) {
		return func(c *batchv1.CronJob) { c.Spec.StartingDeadlineSeconds = &seconds }
	}
	for title, c := range map[string]struct {
		change    func(*batchv1.CronJob)
		jobs      jobs
		want      string
		scheduled bool
	}{
		"makes up for the latest run only": {deadline(120), jobs{run("a", "")}, "Wake 8m0s, Create " + name, true},
		"misses its deadline":              {deadline(119), nil, "Wake 8m0s, Report MissSchedule", false},
		"has run already":                  {ran, nil, "Wake 8m0s", true},
		"was cut short":                    {replace, jobs{run(name, "")}, "Wake 8m0s", true},
		"forbids":                          {forbid, jobs{run("a", "")}, "Wake 8m0s, Report JobAlreadyActive", false},
		"but not for a manual run":         {forbid, jobs{manual, run("a", "Failed")}, "Wake 8m0s, Create " + name, true},
		"replaces":                         {replace, jobs{run("a", ""), manual}, "Wake 8m0s, Delete a, Create " + name, true},
		"is suspended":                     {func(c *batchv1.CronJob) { c.Spec.Suspend = new(true) }, nil, "", false},
		"has an unknown zone":              {func(c *batchv1.CronJob) { c.Spec.TimeZone = new("Mars/Olympus") }, nil, "Report UnparseableSchedule", false},
		"trims its history": {ran, jobs{
			run("d", "Complete"), run("c", "Complete"), run("b", "Complete"), run("a", "Complete"), run("y", "Failed"), run("x", "Failed"),
		}, "Wake 8m0s, Delete a, Delete x", true},
	} {
		t.Run(title, func(t *testing.T) {
			cron := newCron()
			c.change(cron)
			taken := func(name string) bool { return len(c.jobs) > 0 && c.jobs[0].Name == name }
			actions := plan(cron, c.jobs, taken, looptest.Now)
			looptest.Expect(t, actions, c.want)
			if written := looptest.Written[*batchv1.CronJob](actions, loop.VerbUpdate); written != nil {
				cron = written[0]
			}
			if last := cron.Status.LastScheduleTime; last.Equal(&due) != c.scheduled {
				t.Errorf("last scheduled at %v", last)
			}
		})
	}
}

func TestNoRunStartsTwiceOrOverlaps(t *testing.T) {
	looptest.Explore(t, func(t *testing.T, w *looptest.World) {
		cron := newCron()
		cron.Spec.Schedule, cron.Spec.SuccessfulJobsHistoryLimit = "0 * * * *", new(w.Rand.Int32N(2))
		cron.Spec.ConcurrencyPolicy = []batchv1.ConcurrencyPolicy{batchv1.ForbidConcurrent, batchv1.ReplaceConcurrent}[w.Rand.IntN(2)]
		w.Create(cron)
		started := map[string]bool{}
		w.OnWrite = func(before, after loop.Object) {
			if _, isJob := after.(*batchv1.Job); !isJob || before != nil {
				return
			}
			running := looptest.Count(looptest.List[*batchv1.Job](w), func(j *batchv1.Job) bool { return job.End(j) == nil })
			if started[after.GetName()] || running > 1 {
				t.Fatalf("%s makes %d running, after %v", after.GetName(), running, started)
			}
			started[after.GetName()] = true
		}
		for range 6 {
			w.Sleep(time.Hour)
			w.Churn(w.Rand.IntN(40))
		}
		w.Settle(20 * time.Minute)
		status := looptest.Get(w, cron).Status
		if !status.LastScheduleTime.Time.Equal(w.Now.Truncate(time.Hour)) || len(status.Active) > 0 || status.LastSuccessfulTime == nil {
			t.Errorf("at %s the status is %+v", w.Now, status)
		}
	}, New, job.New)
}
