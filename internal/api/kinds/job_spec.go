package kinds

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/api/check"
	"cluster.local/proa/internal/api/podspec"
)

// These bound the lists of indexes that a Job's status must hold.
const (
	maxIndexes            = 100_000
	maxIndexesOfLargeJobs = 10_000
)

func isIndexed(spec *batchv1.JobSpec) bool {
	return ptr.Deref(spec.CompletionMode, "") == batchv1.IndexedCompletion
}

// defaultJobTemplate fills in the little that a CronJob's template shares with a Job.
func defaultJobTemplate(spec *batchv1.JobSpec) {
	podspec.Default(&spec.Template.Spec)
	for _, rule := range ptr.Deref(spec.PodFailurePolicy, batchv1.PodFailurePolicy{}).Rules {
		for i := range rule.OnPodConditions {
			rule.OnPodConditions[i].Status = cmp.Or(rule.OnPodConditions[i].Status, corev1.ConditionTrue)
		}
	}
}

// validateJobSpec checks a Job, or a template for one, apart from its selector.
func validateJobSpec(f check.Field, spec *batchv1.JobSpec) {
	check.NotNegative(f, map[string]int32{
		"parallelism": ptr.Deref(spec.Parallelism, 0), "completions": ptr.Deref(spec.Completions, 0),
		"backoffLimit": ptr.Deref(spec.BackoffLimit, 0), "backoffLimitPerIndex": ptr.Deref(spec.BackoffLimitPerIndex, 0),
		"maxFailedIndexes": ptr.Deref(spec.MaxFailedIndexes, 0), "ttlSecondsAfterFinished": ptr.Deref(spec.TTLSecondsAfterFinished, 0),
	})
	check.AtLeast(f.At("activeDeadlineSeconds"), spec.ActiveDeadlineSeconds, 0)
	if spec.ManagedBy != nil {
		f.Add(validation.IsDomainPrefixedPath(f.At("managedBy").Path(), *spec.ManagedBy)...)
		f.At("managedBy").MaxLength(*spec.ManagedBy, 63)
	}
	mode := ptr.Deref(spec.CompletionMode, batchv1.NonIndexedCompletion)
	check.OneOf(f.At("completionMode"), mode, batchv1.NonIndexedCompletion, batchv1.IndexedCompletion)
	if spec.MaxFailedIndexes != nil && spec.BackoffLimitPerIndex == nil {
		f.At("backoffLimitPerIndex").Required("when maxFailedIndexes is specified")
	}
	if plain := mode == batchv1.NonIndexedCompletion; isIndexed(spec) {
		validateIndexedJob(f, spec)
	} else {
		f.Forbid("requires indexed completion mode", map[string]bool{
			"backoffLimitPerIndex": plain && spec.BackoffLimitPerIndex != nil, "maxFailedIndexes": plain && spec.MaxFailedIndexes != nil,
			"successPolicy": spec.SuccessPolicy != nil,
		})
	}

	podspec.ValidateTemplate(f.At("template"), &spec.Template)
	restart := f.At("template", "spec", "restartPolicy")
	if spec.PodFailurePolicy == nil {
		check.OneOf(restart, spec.Template.Spec.RestartPolicy, corev1.RestartPolicyOnFailure, corev1.RestartPolicyNever)
		check.NilOrOneOf(f.At("podReplacementPolicy"), spec.PodReplacementPolicy, batchv1.Failed, batchv1.TerminatingOrFailed)
		return
	}
	check.OneOf(restart, spec.Template.Spec.RestartPolicy, corev1.RestartPolicyNever)
	check.NilOrOneOf(f.At("podReplacementPolicy"), spec.PodReplacementPolicy, batchv1.Failed)
	for at, rule := range check.AtMost(f.At("podFailurePolicy", "rules"), spec.PodFailurePolicy.Rules, 20) {
		validateFailureRule(at, rule, spec)
	}
}

func validateIndexedJob(f check.Field, spec *batchv1.JobSpec) {
	completions := ptr.Deref(spec.Completions, 0)
	if spec.Completions == nil {
		f.At("completions").Required("when completion mode is Indexed")
	}
	most := int32(maxIndexes)
	if completions > maxIndexes && spec.BackoffLimitPerIndex != nil {
		most = maxIndexesOfLargeJobs
		if spec.MaxFailedIndexes == nil {
			f.At("maxFailedIndexes").Required(fmt.Sprintf("must be specified when completions is above %d", maxIndexes))
		}
	}
	check.Between(f.At("parallelism"), spec.Parallelism, 0, most)
	check.Between(f.At("maxFailedIndexes"), spec.MaxFailedIndexes, 0, min(most, ptr.Deref(spec.Completions, most)))
	if spec.SuccessPolicy == nil {
		return
	}
	rules := f.At("successPolicy", "rules")
	check.NotEmpty(rules, spec.SuccessPolicy.Rules)
	for at, rule := range check.AtMost(rules, spec.SuccessPolicy.Rules, 20) {
		if rule.SucceededCount == nil && rule.SucceededIndexes == nil {
			at.Required("at least one of succeededCount or succeededIndexes must be specified")
		}
		possible := completions
		if rule.SucceededIndexes != nil {
			at.At("succeededIndexes").MaxLength(*rule.SucceededIndexes, 64<<10)
			possible = countIndexes(at.At("succeededIndexes"), *rule.SucceededIndexes, completions)
		}
		check.Between(at.At("succeededCount"), rule.SucceededCount, 0, possible)
	}
}

// countIndexes checks a list such as "1,3-5", and returns how many it names.
func countIndexes(f check.Field, list string, completions int32) (count int32) {
	if list == "" {
		return 0
	}
	previous := -1
	for span := range strings.SplitSeq(list, ",") {
		from, to, ranged := strings.Cut(span, "-")
		if !ranged {
			to = from
		}
		first, badFirst := strconv.Atoi(from)
		last, badLast := strconv.Atoi(to)
		if badFirst != nil || badLast != nil || first <= previous || ranged && last <= first || last >= int(completions) {
			f.Invalid(list, fmt.Sprintf("%q is not an index or range that follows the one before and is below %d", span, completions))
			return 0
		}
		previous, count = last, count+int32(last-first+1)
	}
	return count
}

func validateFailureRule(f check.Field, rule *batchv1.PodFailurePolicyRule, spec *batchv1.JobSpec) {
	check.OneOf(f.At("action"), rule.Action, batchv1.PodFailurePolicyActionCount, batchv1.PodFailurePolicyActionFailIndex,
		batchv1.PodFailurePolicyActionFailJob, batchv1.PodFailurePolicyActionIgnore)
	if rule.Action == batchv1.PodFailurePolicyActionFailIndex && spec.BackoffLimitPerIndex == nil {
		f.At("action").Invalid(rule.Action, "requires the backoffLimitPerIndex to be set")
	}
	if (rule.OnExitCodes == nil) == (len(rule.OnPodConditions) == 0) {
		f.Invalid(rule, "must specify exactly one of onExitCodes and onPodConditions")
	}
	for at, pattern := range check.AtMost(f.At("onPodConditions"), rule.OnPodConditions, 20) {
		at.At("type").Is(string(pattern.Type), check.QualifiedName)
		check.OneOf(at.At("status"), pattern.Status, corev1.ConditionFalse, corev1.ConditionTrue, corev1.ConditionUnknown)
	}
	codes := rule.OnExitCodes
	if codes == nil {
		return
	}
	f = f.At("onExitCodes")
	check.OneOf(f.At("operator"), codes.Operator, batchv1.PodFailurePolicyOnExitCodesOpIn, batchv1.PodFailurePolicyOnExitCodesOpNotIn)
	var names []string
	for c := range podspec.Containers(&spec.Template.Spec) {
		names = append(names, c.Name)
	}
	check.NilOrOneOf(f.At("containerName"), codes.ContainerName, names...)
	check.NotEmpty(f.At("values"), codes.Values)
	if !slices.IsSorted(codes.Values) {
		f.At("values").Invalid(codes.Values, "must be ordered")
	}
	seen := check.Seen[int32]{}
	for at, code := range check.AtMost(f.At("values"), codes.Values, 255) {
		seen.Once(at, *code)
		if *code == 0 && codes.Operator == batchv1.PodFailurePolicyOnExitCodesOpIn {
			at.Invalid(0, "must not be 0 for the In operator")
		}
	}
}
