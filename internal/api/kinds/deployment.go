package kinds

import (
	"cmp"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"cluster.local/proa/internal/api/check"
	"cluster.local/proa/internal/api/podspec"
)

func deployments() row {
	return kind[*appsv1.Deployment]{
		Plural: "deployments", Short: []string{"deploy"}, Categories: []string{"all"}, Status: true,
		// Annotations count, because they are copied to the ReplicaSets.
		Generation: func(d *appsv1.Deployment) any { return []any{&d.Spec, d.Annotations} },
		Default:    defaultDeployment,
		OnStatus:   func(d, old *appsv1.Deployment) { d.Labels = old.Labels },
		Validate:   validateDeployment,
		ValidateUpdate: func(f check.Field, d, old *appsv1.Deployment) {
			check.Immutable(f.At("spec", "selector"), d.Spec.Selector, old.Spec.Selector)
		},
		ValidateStatus: func(f check.Field, d, _ *appsv1.Deployment) {
			s := d.Status
			validateCounts(f.At("status"), s.Replicas, map[string]int32{
				"updatedReplicas": s.UpdatedReplicas, "readyReplicas": s.ReadyReplicas, "availableReplicas": s.AvailableReplicas,
			})
		},
		Warn: func(d *appsv1.Deployment) []string {
			return podspec.Warnings("spec.template.spec", &d.Spec.Template.Spec)
		},
		Columns: workloadColumns(deploymentWorkload,
			text("Ready", func(d *appsv1.Deployment) string {
				return fmt.Sprintf("%d/%d", d.Status.ReadyReplicas, *d.Spec.Replicas)
			}),
			number("Up-to-date", func(d *appsv1.Deployment) int32 { return d.Status.UpdatedReplicas }),
			number("Available", func(d *appsv1.Deployment) int32 { return d.Status.AvailableReplicas })),
		Extend: scalable(deploymentWorkload),
	}
}

func deploymentWorkload(d *appsv1.Deployment) workload {
	return workload{&d.Spec.Replicas, d.Status.Replicas, d.Spec.MinReadySeconds, d.Spec.Selector, &d.Spec.Template}
}

func defaultDeployment(d *appsv1.Deployment) {
	deploymentWorkload(d).setDefaults()
	spec := &d.Spec
	spec.RevisionHistoryLimit = cmp.Or(spec.RevisionHistoryLimit, new(int32(10)))
	spec.ProgressDeadlineSeconds = cmp.Or(spec.ProgressDeadlineSeconds, new(int32(600)))
	spec.Strategy.Type = cmp.Or(spec.Strategy.Type, appsv1.RollingUpdateDeploymentStrategyType)
	if spec.Strategy.Type == appsv1.RollingUpdateDeploymentStrategyType {
		rolling := cmp.Or(spec.Strategy.RollingUpdate, &appsv1.RollingUpdateDeployment{})
		rolling.MaxUnavailable = cmp.Or(rolling.MaxUnavailable, new(intstr.FromString("25%")))
		rolling.MaxSurge = cmp.Or(rolling.MaxSurge, new(intstr.FromString("25%")))
		spec.Strategy.RollingUpdate = rolling
	}
}

func validateDeployment(f check.Field, d *appsv1.Deployment) {
	f, spec := f.At("spec"), &d.Spec
	deploymentWorkload(d).validate(f)
	check.AtLeast(f.At("revisionHistoryLimit"), spec.RevisionHistoryLimit, 0)
	if deadline := spec.ProgressDeadlineSeconds; deadline != nil && (*deadline < 0 || *deadline <= spec.MinReadySeconds) {
		f.At("progressDeadlineSeconds").Invalid(*deadline, "must be greater than minReadySeconds")
	}
	check.OneOf(f.At("strategy"), spec.Strategy.Type, appsv1.RecreateDeploymentStrategyType, appsv1.RollingUpdateDeploymentStrategyType)
	rolling, at := spec.Strategy.RollingUpdate, f.At("strategy", "rollingUpdate")
	switch spec.Strategy.Type {
	case appsv1.RecreateDeploymentStrategyType:
		if rolling != nil {
			at.Forbidden("may not be specified when strategy `type` is 'Recreate'")
		}
	case appsv1.RollingUpdateDeploymentStrategyType:
		unavailable, surge := portion(at.At("maxUnavailable"), rolling.MaxUnavailable), amount(at.At("maxSurge"), rolling.MaxSurge)
		if unavailable == 0 && surge == 0 {
			at.At("maxUnavailable").Invalid(rolling.MaxUnavailable, "may not be 0 when `maxSurge` is 0")
		}
	}
}
