package kinds

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/api/check"
	"cluster.local/proa/internal/api/podspec"
)

// A workload points at what the kinds that keep a number of pods running have
// in common.
type workload struct {
	replicas        **int32
	observed        int32
	minReadySeconds int32
	selector        *metav1.LabelSelector
	template        *corev1.PodTemplateSpec
}

func (w workload) setDefaults() {
	if *w.replicas == nil {
		*w.replicas = new(int32(1))
	}
	podspec.Default(&w.template.Spec)
}

func (w workload) validate(spec check.Field) {
	w.validateNumbers(spec)
	if validateSelector(spec, w.selector, w.template.Labels) {
		validateLastingTemplate(spec.At("template"), w.template)
	}
}

func (w workload) validateNumbers(spec check.Field) {
	check.AtLeast(spec.At("replicas"), *w.replicas, 0)
	check.AtLeast(spec.At("minReadySeconds"), &w.minReadySeconds, 0)
}

const selectorMismatch = "`selector` does not match template `labels`"

// validateSelector reports whether a workload's selector is well formed.
func validateSelector(spec check.Field, selector *metav1.LabelSelector, podLabels map[string]string) bool {
	spec.At("selector").Selector(selector)
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	switch {
	case err != nil:
		spec.At("selector").Invalid(selector, "invalid label selector")
		return false
	case selector == nil:
		spec.At("selector").Required("")
	case parsed.Empty():
		spec.At("selector").Invalid(selector, "empty selector is invalid for a workload")
	}
	if misses(selector, podLabels) {
		spec.At("template", "metadata", "labels").Invalid(podLabels, selectorMismatch)
	}
	return true
}

// misses reports whether a selector is well formed and does not match.
func misses(selector *metav1.LabelSelector, set map[string]string) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && !parsed.Matches(labels.Set(set))
}

// validateLastingTemplate checks the template of pods that are kept running.
func validateLastingTemplate(f check.Field, template *corev1.PodTemplateSpec) {
	podspec.ValidateTemplate(f, template)
	check.OneOf(f.At("spec", "restartPolicy"), template.Spec.RestartPolicy, corev1.RestartPolicyAlways)
	if template.Spec.ActiveDeadlineSeconds != nil {
		f.At("spec", "activeDeadlineSeconds").Forbidden("activeDeadlineSeconds is not supported for pods that are kept running")
	}
}

// amount checks a count or a percentage, and returns its number.
func amount(f check.Field, value *intstr.IntOrString) int {
	if value.Type == intstr.String {
		f.Is(value.StrVal, validation.IsValidPercent)
	} else {
		check.AtLeast(f, &value.IntVal, 0)
	}
	n, _ := intstr.GetScaledValueFromIntOrPercent(value, 100, false) // The check above reports a bad percentage.
	return n
}

// portion is an amount that cannot exceed the whole.
func portion(f check.Field, value *intstr.IntOrString) int {
	n := amount(f, value)
	if value.Type == intstr.String && n > 100 {
		f.Invalid(value, "must not be greater than 100%")
	}
	return n
}

func validateCollisions(status check.Field, count, old *int32) {
	check.AtLeast(status.At("collisionCount"), new(ptr.Deref(count, 0)), ptr.Deref(old, 0))
}

// validateCounts checks the numbers of a status, none of which can exceed the
// number of replicas.
func validateCounts(status check.Field, replicas int32, subsets map[string]int32) {
	check.AtLeast(status.At("replicas"), &replicas, 0)
	for name, count := range subsets {
		check.Between(status.At(name), &count, 0, replicas)
	}
}

func containerColumns[T object](template func(T) *corev1.PodTemplateSpec) []column[T] {
	each := func(title string, word func(corev1.Container) string) column[T] {
		return text(title, func(obj T) string { return joinEach(template(obj).Spec.Containers, word) }).wide()
	}
	return []column[T]{
		each("Containers", func(c corev1.Container) string { return c.Name }),
		each("Images", func(c corev1.Container) string { return c.Image }),
	}
}

func workloadColumns[T object](view func(T) workload, own ...column[T]) []column[T] {
	own = append(own, containerColumns(func(obj T) *corev1.PodTemplateSpec { return view(obj).template })...)
	return columns(append(own, text("Selector", func(obj T) string { return metav1.FormatLabelSelector(view(obj).selector) }).wide())...)
}
