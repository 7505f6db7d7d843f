package kinds

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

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
	check.AtLeast(spec.At("replicas"), *w.replicas, 0)
	check.AtLeast(spec.At("minReadySeconds"), &w.minReadySeconds, 0)
	spec.At("selector").Selector(w.selector)
	selector, err := metav1.LabelSelectorAsSelector(w.selector)
	switch {
	case err != nil:
		spec.At("selector").Invalid(w.selector, "invalid label selector")
		return
	case w.selector == nil:
		spec.At("selector").Required("")
	case selector.Empty():
		spec.At("selector").Invalid(w.selector, "empty selector is invalid for a workload")
	}
	if !selector.Matches(labels.Set(w.template.Labels)) {
		spec.At("template", "metadata", "labels").Invalid(w.template.Labels, "`selector` does not match template `labels`")
	}
	podspec.ValidateTemplate(spec.At("template"), w.template)
	check.OneOf(spec.At("template", "spec", "restartPolicy"), w.template.Spec.RestartPolicy, corev1.RestartPolicyAlways)
	if w.template.Spec.ActiveDeadlineSeconds != nil {
		spec.At("template", "spec", "activeDeadlineSeconds").Forbidden("activeDeadlineSeconds is not supported for pods that are kept running")
	}
}

// validateCounts checks the numbers of a status, none of which can exceed the
// number of replicas.
func validateCounts(status check.Field, replicas int32, subsets map[string]int32) {
	check.AtLeast(status.At("replicas"), &replicas, 0)
	for name, count := range subsets {
		check.Between(status.At(name), &count, 0, replicas)
	}
}

func workloadColumns[T object](view func(T) workload, own ...column[T]) []column[T] {
	containers := func(title string, word func(corev1.Container) string) column[T] {
		return text(title, func(obj T) string { return joinEach(view(obj).template.Spec.Containers, word) }).wide()
	}
	return columns(append(own,
		containers("Containers", func(c corev1.Container) string { return c.Name }),
		containers("Images", func(c corev1.Container) string { return c.Image }),
		text("Selector", func(obj T) string { return metav1.FormatLabelSelector(view(obj).selector) }).wide())...)
}
