package job

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/looptest"
)

type (
	pods    = []*corev1.Pod
	change  = func(*batchv1.Job)
	changes = []change
)

// newJob returns a Job of three completions, two at a time, that started a minute ago.
func newJob(changes ...change) *batchv1.Job {
	job := &batchv1.Job{ObjectMeta: looptest.Meta("j"), Spec: batchv1.JobSpec{
		Completions: new(int32(3)), Parallelism: new(int32(2)), Selector: looptest.Selector(), Template: looptest.Template("v1"),
	}}
	job.Spec.Template.Spec.RestartPolicy, job.Status.StartTime = corev1.RestartPolicyNever, new(looptest.Ago(time.Minute))
	for _, change := range changes {
		change(job)
	}
	return job
}

func indexed(j *batchv1.Job)   { j.Spec.CompletionMode = new(batchv1.IndexedCompletion) }
func suspend(j *batchv1.Job)   { j.Spec.Suspend = new(true) }
func awaitEnds(j *batchv1.Job) { j.Spec.PodReplacementPolicy = new(batchv1.Failed) }
func workQueue(j *batchv1.Job) { j.Spec.Completions = nil }
func foreign(j *batchv1.Job)   { j.Spec.ManagedBy = new("example.com/other") }
func retries(n int32) change   { return func(j *batchv1.Job) { j.Spec.BackoffLimit = &n } }
func deadline(n int64) change  { return func(j *batchv1.Job) { j.Spec.ActiveDeadlineSeconds = &n } }
func ttl(n int32) change       { return func(j *batchv1.Job) { j.Spec.TTLSecondsAfterFinished = &n } }
func successes(n int32) change { return func(j *batchv1.Job) { j.Status.Succeeded = n } }
func done(list string) change {
	return func(j *batchv1.Job) { indexed(j); j.Status.CompletedIndexes = list }
}
func perIndex(n int32) change {
	return func(j *batchv1.Job) { indexed(j); j.Spec.BackoffLimitPerIndex = &n }
}
func maxFailed(n int32) change  { return func(j *batchv1.Job) { j.Spec.MaxFailedIndexes = &n } }
func gaveUp(list string) change { return func(j *batchv1.Job) { j.Status.FailedIndexes = &list } }

func noted(uid types.UID) change {
	return func(j *batchv1.Job) {
		j.Status.UncountedTerminatedPods = &batchv1.UncountedTerminatedPods{Succeeded: []types.UID{uid}}
	}
}

func is(kind batchv1.JobConditionType) change {
	return func(j *batchv1.Job) {
		j.Status.Conditions = append(j.Status.Conditions,
			batchv1.JobCondition{Type: kind, Status: corev1.ConditionTrue, Reason: "Earlier", LastTransitionTime: looptest.Ago(time.Minute)})
	}
}

func onExit(action batchv1.PodFailurePolicyAction, operator batchv1.PodFailurePolicyOnExitCodesOperator, code int32) change {
	return func(j *batchv1.Job) {
		j.Spec.PodFailurePolicy = &batchv1.PodFailurePolicy{Rules: []batchv1.PodFailurePolicyRule{
			{Action: action, OnExitCodes: &batchv1.PodFailurePolicyOnExitCodesRequirement{Operator: operator, Values: []int32{code}}},
		}}
	}
}

func succeedOn(list *string, count *int32) change {
	return func(j *batchv1.Job) {
		j.Spec.SuccessPolicy = &batchv1.SuccessPolicy{Rules: []batchv1.SuccessPolicyRule{{SucceededIndexes: list, SucceededCount: count}}}
	}
}

// pod returns a tracked pod. Its name is its index and then a letter, which for
// "b" says that the index has failed once before.
func pod(name string, states ...string) *corev1.Pod {
	p := looptest.Pod(name, metav1.NewControllerRef(newJob(), kind), states...)
	p.Finalizers = []string{batchv1.JobTrackingFinalizer}
	p.Annotations = map[string]string{indexKey: name[:1], batchv1.JobIndexFailureCountAnnotation: fmt.Sprint(name[1] - 'a')}
	return p
}

func released(name string, states ...string) *corev1.Pod {
	p := pod(name, states...)
	p.Finalizers = nil
	return p
}

func never() time.Time { return time.Time{} }

// summary lists what is not zero in a status, apart from the counts of live pods.
func summary(s batchv1.JobStatus) string {
	uncounted := ptr.Deref(s.UncountedTerminatedPods, batchv1.UncountedTerminatedPods{})
	words := []string{
		fmt.Sprint("succeeded=", s.Succeeded), fmt.Sprint("failed=", s.Failed), fmt.Sprint("noted=", slices.Concat(uncounted.Succeeded, uncounted.Failed)),
		"done[" + s.CompletedIndexes + "]", "gaveUp[" + ptr.Deref(s.FailedIndexes, "") + "]",
	}
	words = slices.DeleteFunc(words, func(w string) bool { return strings.HasSuffix(w, "=0") || strings.HasSuffix(w, "[]") })
	for _, c := range s.Conditions {
		words = append(words, string(c.Type)+":"+c.Reason)
	}
	return strings.Join(words, " ")
}

func TestPlan(t *testing.T) {
	restarted := pod("0a")
	restarted.Status.ContainerStatuses = []corev1.ContainerStatus{{RestartCount: 2}}
	onFailure := func(j *batchv1.Job) { j.Spec.Template.Spec.RestartPolicy = corev1.RestartPolicyOnFailure }
	for name, c := range map[string]struct {
		changes      changes
		pods         pods
		want, status string
	}{
		"starts up to its parallelism": {nil, nil, "Create j-, Create j-", ""},
		"starts only what remains":     {changes{successes(2)}, nil, "Create j-", "succeeded=2"},
		"notes before it releases":     {nil, pods{pod("0a", "succeeded"), pod("1a")}, "SetMetadata 0a, Create j-", "noted=[0a]"},
		"notes only once":              {changes{noted("0a")}, pods{pod("0a", "succeeded"), pod("1a"), pod("2a")}, "SetMetadata 0a", "noted=[0a]"},
		"counts what is released":      {changes{noted("0a")}, pods{pod("1a"), pod("2a")}, "", "succeeded=1"},
		"completes": {changes{successes(2), noted("0a")}, nil, "Report Completed",
			"succeeded=3 SuccessCriteriaMet:CompletionsReached Complete:CompletionsReached"},
		"lets a work queue drain": {changes{workQueue, successes(1)}, pods{pod("1a")}, "", "succeeded=1"},
		"tracks an adopted pod":   {nil, pods{released("0a"), pod("1a")}, "SetMetadata 0a", ""},
		"is left to its manager":  {changes{foreign}, nil, "", ""},

		"backs off":                {nil, pods{pod("0a", "failed")}, "Wake 9s, SetMetadata 0a", "noted=[0a]"},
		"backs off twice as long":  {nil, pods{released("0a", "failed"), released("1a", "failed")}, "Wake 19s", ""},
		"replaces a deleted pod":   {nil, pods{pod("0a", "deleted"), pod("1a")}, "SetMetadata 0a, Create j-", "noted=[0a]"},
		"or waits for it to end":   {changes{awaitEnds}, pods{pod("0a", "deleted"), pod("1a")}, "", ""},
		"gives up":                 {changes{retries(0)}, pods{pod("0a", "failed"), pod("1a")}, "SetMetadata 0a, Delete 1a", "noted=[0a] FailureTarget:BackoffLimitExceeded"},
		"counts restarts":          {changes{retries(2), onFailure}, pods{restarted}, "Delete 0a", "FailureTarget:BackoffLimitExceeded"},
		"fails once pods are gone": {changes{is("FailureTarget")}, nil, "Report Earlier", "FailureTarget:Earlier Failed:Earlier"},
		"and not before":           {changes{is("FailureTarget")}, pods{released("0a", "deleted")}, "", "FailureTarget:Earlier"},
		"fails by rule":            {changes{onExit("FailJob", "In", 1)}, pods{pod("0a", "failed")}, "SetMetadata 0a", "noted=[0a] FailureTarget:PodFailurePolicy"},
		"ignores by rule":          {changes{retries(0), onExit("Ignore", "NotIn", 2)}, pods{pod("0a", "failed")}, "Wake 9s, SetMetadata 0a", ""},
		"counts what no rule fits": {changes{onExit("Ignore", "In", 2)}, pods{pod("0a", "failed")}, "Wake 9s, SetMetadata 0a", "noted=[0a]"},

		"awaits its deadline":       {changes{deadline(90)}, pods{pod("0a"), pod("1a")}, "Wake 30s", ""},
		"meets its deadline":        {changes{deadline(60)}, pods{pod("0a")}, "Delete 0a", "FailureTarget:DeadlineExceeded"},
		"suspending releases first": {changes{suspend, deadline(60)}, pods{pod("0a"), released("1a")}, "Report Suspended, SetMetadata 0a, Delete 1a", "Suspended:JobSuspended"},
		"resuming resets the clock": {changes{is("Suspended"), deadline(30), func(j *batchv1.Job) { j.Status.StartTime = nil }}, nil,
			"Wake 30s, Report Resumed, Create j-, Create j-", "Suspended:JobResumed"},
		"awaits its TTL": {changes{is("Complete"), ttl(100)}, nil, "Wake 40s", "Complete:Earlier"},
		"expires":        {changes{is("Failed"), ttl(60), foreign}, nil, "Delete j", "Failed:Earlier"},

		"takes the lowest open index": {changes{done("0")}, pods{pod("1a")}, "Create j-2-", "succeeded=1 done[0]"},
		"counts an index once":        {changes{done("0")}, pods{pod("0a", "succeeded"), pod("1a"), pod("2a")}, "SetMetadata 0a", "succeeded=1 done[0]"},
		"stops a stray index":         {changes{done("7")}, pods{released("7a"), pod("1a")}, "Delete 7a", ""},
		"holds a failure for an heir": {changes{perIndex(1)}, pods{pod("0a", "failed")}, "Wake 9s, Create j-1-, Create j-2-", "noted=[0a]"},
		"until there is one":          {changes{perIndex(1)}, pods{pod("0a", "failed"), pod("0b"), pod("1a")}, "SetMetadata 0a", "noted=[0a]"},
		"gives up on an index":        {changes{perIndex(1)}, pods{pod("0b", "failed"), pod("1a")}, "SetMetadata 0b, Create j-2-", "noted=[0b] gaveUp[0]"},
		"or does so by rule": {changes{perIndex(5), onExit("FailIndex", "In", 1)}, pods{pod("0a", "failed"), pod("1a"), pod("2a")},
			"SetMetadata 0a", "noted=[0a] gaveUp[0]"},
		"fails after the other indexes": {changes{perIndex(0), done("1,2"), gaveUp("0")}, nil, "Report FailedIndexes",
			"succeeded=2 done[1,2] gaveUp[0] FailureTarget:FailedIndexes Failed:FailedIndexes"},
		"or on too many": {changes{perIndex(0), maxFailed(0), gaveUp("0")}, pods{pod("1a")}, "Delete 1a", "gaveUp[0] FailureTarget:MaxFailedIndexesExceeded"},
		"succeeds by index": {changes{done("0"), succeedOn(new("0"), nil)}, pods{pod("1a")}, "SetMetadata 1a",
			"succeeded=1 done[0] SuccessCriteriaMet:SuccessPolicy"},
		"counts only the named indexes": {changes{done("0"), succeedOn(new("1,2"), new(int32(1)))}, pods{pod("1a"), pod("2a")}, "", "succeeded=1 done[0]"},
	} {
		t.Run(name, func(t *testing.T) {
			job := newJob(c.changes...)
			actions := plan(job, c.pods, never, looptest.Now)
			looptest.Expect(t, actions, c.want)
			if written := looptest.Written[*batchv1.Job](actions, loop.VerbUpdate); written != nil {
				job = written[0]
			}
			if got := summary(job.Status); got != c.status {
				t.Errorf("status %q, want %q", got, c.status)
			}
		})
	}
}

func TestSuccessEndsTheBackOff(t *testing.T) {
	justNow := func() time.Time { return looptest.Now }
	looptest.Expect(t, plan(newJob(), pods{released("0a", "failed")}, justNow, looptest.Now), "Create j-, Create j-")
}

func TestIndexedPodInheritsFailures(t *testing.T) {
	actions := plan(newJob(perIndex(5)), pods{pod("0b", "failed"), pod("1a")}, never, looptest.Now.Add(time.Minute))
	p := looptest.Written[*corev1.Pod](actions, loop.VerbCreate)[0]
	if p.Spec.Hostname != "j-0" || p.Labels[indexKey] != "0" || p.Annotations[batchv1.JobIndexFailureCountAnnotation] != "2" ||
		p.Spec.Containers[0].Env[0].Name != indexVariable || !Tracked(p) {
		t.Errorf("made %v", p)
	}
}

func TestSweep(t *testing.T) {
	for name, c := range map[string]struct {
		job  *batchv1.Job
		want string
	}{
		"running":  {newJob(), ""},
		"foreign":  {newJob(foreign, is("Complete")), ""},
		"gone":     {nil, "SetMetadata 0a"},
		"replaced": {newJob(func(j *batchv1.Job) { j.UID = "namesake" }), "SetMetadata 0a"},
		"finished": {newJob(is("Failed")), "SetMetadata 0a"},
		"deleted":  {newJob(func(j *batchv1.Job) { j.DeletionTimestamp = new(looptest.Ago(0)) }), "SetMetadata 0a"},
	} {
		t.Run(name, func(t *testing.T) { looptest.Expect(t, sweep(pod("0a"), c.job), c.want) })
	}
}

func TestIndexes(t *testing.T) {
	for text, want := range map[string]string{"": "", "0-1": "0,1", "7,1,3,4,5": "1,3-5,7", "1-5,2-3,x,9-8": "1-5"} {
		if got := parseIndexes(text).String(); got != want {
			t.Errorf("%q reads as %q, want %q", text, got, want)
		}
	}
	if got, want := slices.Collect(parseIndexes("1,3-5,7-20").gaps(9)), []int{0, 2, 6}; !slices.Equal(got, want) {
		t.Errorf("gaps %v, want %v", got, want)
	}
}
