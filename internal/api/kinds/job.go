package kinds

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/api/check"
	"cluster.local/proa/internal/api/podspec"
)

func jobs() row {
	return kind[*batchv1.Job]{
		Plural: "jobs", Categories: []string{"all"}, Status: true, Orphans: true,
		Generation:     func(j *batchv1.Job) any { return &j.Spec },
		Default:        defaultJob,
		OnCreate:       generateJobSelector,
		Validate:       validateJob,
		ValidateCreate: validateGeneratedSelector,
		ValidateUpdate: validateJobUpdate,
		ValidateStatus: validateJobStatus,
		Fields: func(j *batchv1.Job) fields.Set {
			return fields.Set{"status.successful": strconv.Itoa(int(j.Status.Succeeded))}
		},
		Warn: func(j *batchv1.Job) []string { return podspec.Warnings("spec.template.spec", &j.Spec.Template.Spec) },
		Columns: workloadColumns(func(j *batchv1.Job) workload { return jobWorkload(&j.Spec) },
			text("Status", jobState), text("Completions", jobCompletions), text("Duration", jobDuration)),
	}
}

func jobWorkload(spec *batchv1.JobSpec) workload {
	return workload{selector: spec.Selector, template: &spec.Template}
}

func defaultJob(j *batchv1.Job) {
	spec := &j.Spec
	defaultJobTemplate(spec)
	if spec.Parallelism == nil {
		spec.Parallelism, spec.Completions = new(int32(1)), cmp.Or(spec.Completions, new(int32(1)))
	}
	if spec.BackoffLimitPerIndex != nil {
		spec.BackoffLimit = cmp.Or(spec.BackoffLimit, new(int32(math.MaxInt32)))
	}
	spec.BackoffLimit = cmp.Or(spec.BackoffLimit, new(int32(6)))
	if spec.PodFailurePolicy != nil {
		spec.PodReplacementPolicy = cmp.Or(spec.PodReplacementPolicy, new(batchv1.Failed))
	}
	spec.PodReplacementPolicy = cmp.Or(spec.PodReplacementPolicy, new(batchv1.TerminatingOrFailed))
	spec.CompletionMode = cmp.Or(spec.CompletionMode, new(batchv1.NonIndexedCompletion))
	spec.Suspend = cmp.Or(spec.Suspend, new(false))
	spec.ManualSelector = cmp.Or(spec.ManualSelector, new(false))
	if len(j.Labels) == 0 {
		// The map is shared, so that the Job also gets the labels generated for its pods.
		j.Labels = spec.Template.Labels
	}
}

// jobLabels are the labels that mark a Job's pods, unless it selects them by hand.
func jobLabels(j *batchv1.Job) map[string]string {
	return map[string]string{
		batchv1.JobNameLabel: j.Name, "job-name": j.Name,
		batchv1.ControllerUidLabel: string(j.UID), "controller-uid": string(j.UID),
	}
}

func generateJobSelector(j *batchv1.Job) {
	spec := &j.Spec
	if *spec.ManualSelector {
		return
	}
	spec.Template.Labels = withMissing(spec.Template.Labels, jobLabels(j))
	spec.Selector = cmp.Or(spec.Selector, &metav1.LabelSelector{})
	spec.Selector.MatchLabels = withMissing(spec.Selector.MatchLabels, map[string]string{batchv1.ControllerUidLabel: string(j.UID)})
}

// withMissing adds to a map the entries whose keys it lacks.
func withMissing[M ~map[K]V, K comparable, V any](own, more M) M {
	if own == nil {
		return maps.Clone(more)
	}
	for key, value := range more {
		if _, ok := own[key]; !ok {
			own[key] = value
		}
	}
	return own
}

func validateJob(f check.Field, j *batchv1.Job) {
	spec := &j.Spec
	validateJobSpec(f.At("spec"), spec)
	if spec.Selector == nil {
		f.At("spec", "selector").Required("")
	}
	f.At("spec", "selector").Selector(spec.Selector)
	if misses(spec.Selector, spec.Template.Labels) {
		f.At("spec", "template", "metadata", "labels").Invalid(spec.Template.Labels, selectorMismatch)
	}
	if completions := ptr.Deref(spec.Completions, 0); isIndexed(spec) && completions > 0 {
		if host := fmt.Sprintf("%s-%d", j.Name, completions-1); len(check.DNSLabel(host)) > 0 {
			f.At("metadata", "name").Invalid(j.Name, "will not be able to create pod with invalid DNS label: "+host)
		}
	}
}

func validateGeneratedSelector(f check.Field, j *batchv1.Job) {
	if *j.Spec.ManualSelector {
		return
	}
	for key, want := range jobLabels(j) {
		if got := j.Spec.Template.Labels[key]; got != want {
			f.At("spec", "template", "metadata", "labels").Key(key).Invalid(got, "must be '"+want+"'")
		}
	}
	if misses(j.Spec.Selector, jobLabels(j)) {
		f.At("spec", "selector").Invalid(j.Spec.Selector, "`selector` not auto-generated")
	}
}

func validateJobUpdate(f check.Field, j, old *batchv1.Job) {
	f, spec, was := f.At("spec"), &j.Spec, &old.Spec
	switch {
	case !isIndexed(spec):
		check.Immutable(f.At("completions"), spec.Completions, was.Completions)
	case !ptr.Equal(spec.Completions, was.Completions) && !ptr.Equal(spec.Completions, spec.Parallelism):
		f.At("completions").Invalid(spec.Completions, "can only be modified in tandem with spec.parallelism")
	}
	check.Immutable(f.At("selector"), spec.Selector, was.Selector)
	check.Immutable(f.At("completionMode"), spec.CompletionMode, was.CompletionMode)
	check.Immutable(f.At("podFailurePolicy"), spec.PodFailurePolicy, was.PodFailurePolicy)
	check.Immutable(f.At("successPolicy"), spec.SuccessPolicy, was.SuccessPolicy)
	check.Immutable(f.At("backoffLimitPerIndex"), spec.BackoffLimitPerIndex, was.BackoffLimitPerIndex)
	check.Immutable(f.At("managedBy"), spec.ManagedBy, was.ManagedBy)
	if *was.Suspend && old.Status.Active == 0 && (old.Status.StartTime == nil || jobIs(old, batchv1.JobSuspended)) {
		check.Immutable(f.At("template"), withoutPlacement(&spec.Template), withoutPlacement(&was.Template))
	} else {
		check.Immutable(f.At("template"), &spec.Template, &was.Template)
	}
}

// withoutPlacement leaves out what a queue may change while a Job is suspended.
func withoutPlacement(template *corev1.PodTemplateSpec) *corev1.PodTemplateSpec {
	template = template.DeepCopy()
	template.Labels, template.Annotations = nil, nil
	spec := &template.Spec
	spec.NodeSelector, spec.Tolerations, spec.SchedulingGates = nil, nil, nil
	spec.Affinity = cmp.Or(spec.Affinity, &corev1.Affinity{})
	spec.Affinity.NodeAffinity = nil
	for c := range podspec.Containers(spec) {
		c.Resources = corev1.ResourceRequirements{}
	}
	return template
}

func jobIs(j *batchv1.Job, state batchv1.JobConditionType) bool {
	return slices.ContainsFunc(j.Status.Conditions, func(c batchv1.JobCondition) bool {
		return c.Type == state && c.Status == corev1.ConditionTrue
	})
}

func jobState(j *batchv1.Job) string {
	states := []batchv1.JobConditionType{batchv1.JobComplete, batchv1.JobFailed, batchv1.JobSuspended, batchv1.JobFailureTarget, batchv1.JobSuccessCriteriaMet}
	switch i := slices.IndexFunc(states, func(state batchv1.JobConditionType) bool { return jobIs(j, state) }); {
	case i < 0:
		return phaseOf(j, "Running")
	case i < 2:
		return string(states[i])
	default:
		return phaseOf(j, states[i])
	}
}

func jobCompletions(j *batchv1.Job) string {
	if parallelism := ptr.Deref(j.Spec.Parallelism, 0); j.Spec.Completions == nil && parallelism > 1 {
		return fmt.Sprintf("%d/1 of %d", j.Status.Succeeded, parallelism)
	}
	return fmt.Sprintf("%d/%d", j.Status.Succeeded, ptr.Deref(j.Spec.Completions, 1))
}

func jobDuration(j *batchv1.Job) string {
	if j.Status.StartTime == nil {
		return ""
	}
	end := ptr.Deref(j.Status.CompletionTime, metav1.NewTime(time.Now()))
	return duration.HumanDuration(end.Sub(j.Status.StartTime.Time))
}
