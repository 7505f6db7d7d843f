package kinds

import (
	"cmp"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"cluster.local/proa/internal/api/check"
	"cluster.local/proa/internal/api/podspec"
	"cluster.local/proa/internal/semantic"
)

func daemonSets() row {
	return kind[*appsv1.DaemonSet]{
		Plural: "daemonsets", Short: []string{"ds"}, Categories: []string{"all"}, Status: true,
		Generation: func(d *appsv1.DaemonSet) any { return &d.Spec },
		Default:    defaultDaemonSet,
		OnCreate:   func(d *appsv1.DaemonSet) { setTemplateGeneration(d, max(templateGeneration(d), 1)) },
		OnUpdate:   countTemplateChange,
		OnStatus:   countTemplateChange,
		Validate:   validateDaemonSet,
		ValidateUpdate: func(f check.Field, d, old *appsv1.DaemonSet) {
			check.Immutable(f.At("spec", "selector"), d.Spec.Selector, old.Spec.Selector)
		},
		ValidateStatus: func(f check.Field, d, old *appsv1.DaemonSet) {
			s := d.Status
			check.NotNegative(f.At("status"), map[string]int32{
				"currentNumberScheduled": s.CurrentNumberScheduled, "numberMisscheduled": s.NumberMisscheduled,
				"desiredNumberScheduled": s.DesiredNumberScheduled, "updatedNumberScheduled": s.UpdatedNumberScheduled,
				"numberReady": s.NumberReady, "numberAvailable": s.NumberAvailable, "numberUnavailable": s.NumberUnavailable,
			})
			validateCollisions(f.At("status"), s.CollisionCount, old.Status.CollisionCount)
		},
		Warn: func(d *appsv1.DaemonSet) []string {
			return podspec.Warnings("spec.template.spec", &d.Spec.Template.Spec)
		},
		Columns: workloadColumns(daemonWorkload,
			number("Desired", func(d *appsv1.DaemonSet) int32 { return d.Status.DesiredNumberScheduled }),
			number("Current", func(d *appsv1.DaemonSet) int32 { return d.Status.CurrentNumberScheduled }),
			number("Ready", func(d *appsv1.DaemonSet) int32 { return d.Status.NumberReady }),
			number("Up-to-date", func(d *appsv1.DaemonSet) int32 { return d.Status.UpdatedNumberScheduled }),
			number("Available", func(d *appsv1.DaemonSet) int32 { return d.Status.NumberAvailable }),
			text("Node Selector", func(d *appsv1.DaemonSet) string { return labelList(d.Spec.Template.Spec.NodeSelector) })),
	}
}

// daemonWorkload has a number of replicas that belongs to nothing: nodes decide it.
func daemonWorkload(d *appsv1.DaemonSet) workload {
	return workload{new(*int32), d.Status.CurrentNumberScheduled, d.Spec.MinReadySeconds, d.Spec.Selector, &d.Spec.Template}
}

// templateGeneration is zero if the annotation that holds it is absent or no number.
func templateGeneration(d *appsv1.DaemonSet) int64 {
	generation, _ := strconv.ParseInt(d.Annotations[appsv1.DeprecatedTemplateGeneration], 10, 64)
	return generation
}

func setTemplateGeneration(d *appsv1.DaemonSet, generation int64) {
	metav1.SetMetaDataAnnotation(&d.ObjectMeta, appsv1.DeprecatedTemplateGeneration, strconv.FormatInt(generation, 10))
}

func countTemplateChange(d, old *appsv1.DaemonSet) {
	generation := templateGeneration(old)
	if !semantic.Equal(&d.Spec.Template, &old.Spec.Template) {
		generation++
	}
	setTemplateGeneration(d, generation)
}

func defaultDaemonSet(d *appsv1.DaemonSet) {
	daemonWorkload(d).setDefaults()
	d.Spec.RevisionHistoryLimit = cmp.Or(d.Spec.RevisionHistoryLimit, new(int32(10)))
	update := &d.Spec.UpdateStrategy
	update.Type = cmp.Or(update.Type, appsv1.RollingUpdateDaemonSetStrategyType)
	if update.Type == appsv1.RollingUpdateDaemonSetStrategyType {
		rolling := cmp.Or(update.RollingUpdate, &appsv1.RollingUpdateDaemonSet{})
		rolling.MaxUnavailable = cmp.Or(rolling.MaxUnavailable, new(intstr.FromInt32(1)))
		rolling.MaxSurge = cmp.Or(rolling.MaxSurge, new(intstr.FromInt32(0)))
		update.RollingUpdate = rolling
	}
}

func validateDaemonSet(f check.Field, d *appsv1.DaemonSet) {
	f, update := f.At("spec"), d.Spec.UpdateStrategy
	validateDaemonSelector(f, d.Spec.Selector, d.Spec.Template.Labels)
	validateLastingTemplate(f.At("template"), &d.Spec.Template)
	daemonWorkload(d).validateNumbers(f)
	check.AtLeast(f.At("revisionHistoryLimit"), d.Spec.RevisionHistoryLimit, 0)
	check.OneOf(f.At("updateStrategy"), update.Type, appsv1.RollingUpdateDaemonSetStrategyType, appsv1.OnDeleteDaemonSetStrategyType)
	if update.Type != appsv1.RollingUpdateDaemonSetStrategyType {
		return
	}
	at, rolling := f.At("updateStrategy", "rollingUpdate"), update.RollingUpdate
	switch unavailable, surge := portion(at.At("maxUnavailable"), rolling.MaxUnavailable), portion(at.At("maxSurge"), rolling.MaxSurge); {
	case unavailable != 0 && surge != 0:
		at.At("maxSurge").Invalid(rolling.MaxSurge, "may not be set when maxUnavailable is non-zero")
	case unavailable == 0 && surge == 0:
		at.At("maxUnavailable").Required("cannot be 0 when maxSurge is 0")
	}
}

// validateDaemonSelector blames fewer fields than other workloads do, as Kubernetes does.
func validateDaemonSelector(spec check.Field, selector *metav1.LabelSelector, labels map[string]string) {
	spec.At("selector").Selector(selector)
	if selector != nil && len(selector.MatchLabels)+len(selector.MatchExpressions) == 0 {
		spec.At("selector").Invalid(selector, "empty selector is invalid for a workload")
	}
	if misses(selector, labels) {
		spec.At("template", "metadata", "labels").Invalid(labels, selectorMismatch)
	}
}
