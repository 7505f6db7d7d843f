package kinds

import (
	"cmp"
	"slices"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"cluster.local/proa/internal/api/check"
	"cluster.local/proa/internal/api/podspec"
)

type autoscaler = autoscalingv2.HorizontalPodAutoscaler

func horizontalPodAutoscalers() row {
	return kind[*autoscaler]{
		Plural: "horizontalpodautoscalers", Short: []string{"hpa"}, Categories: []string{"all"}, Status: true,
		Default:  defaultAutoscaler,
		Validate: validateAutoscaler,
		ValidateStatus: func(f check.Field, a, _ *autoscaler) {
			check.NotNegative(f.At("status"), map[string]int32{"currentReplicas": a.Status.CurrentReplicas, "desiredReplicas": a.Status.DesiredReplicas})
		},
		Columns: autoscalerColumns(),
	}
}

func cpuMetric(percent int32) autoscalingv2.MetricSpec {
	return autoscalingv2.MetricSpec{Type: autoscalingv2.ResourceMetricSourceType, Resource: &autoscalingv2.ResourceMetricSource{
		Name: corev1.ResourceCPU, Target: autoscalingv2.MetricTarget{Type: autoscalingv2.UtilizationMetricType, AverageUtilization: &percent},
	}}
}

func defaultAutoscaler(a *autoscaler) {
	a.Spec.MinReplicas = cmp.Or(a.Spec.MinReplicas, new(int32(1)))
	if len(a.Spec.Metrics) == 0 {
		a.Spec.Metrics = []autoscalingv2.MetricSpec{cpuMetric(80)}
	}
	if b := a.Spec.Behavior; b != nil {
		double := autoscalingv2.HPAScalingPolicy{Type: autoscalingv2.PercentScalingPolicy, Value: 100, PeriodSeconds: 15}
		b.ScaleUp = defaultScaling(b.ScaleUp, autoscalingv2.HPAScalingPolicy{Type: autoscalingv2.PodsScalingPolicy, Value: 4, PeriodSeconds: 15}, double)
		b.ScaleUp.StabilizationWindowSeconds = cmp.Or(b.ScaleUp.StabilizationWindowSeconds, new(int32))
		b.ScaleDown = defaultScaling(b.ScaleDown, double)
	}
}

func defaultScaling(rules *autoscalingv2.HPAScalingRules, policies ...autoscalingv2.HPAScalingPolicy) *autoscalingv2.HPAScalingRules {
	rules = cmp.Or(rules, &autoscalingv2.HPAScalingRules{})
	rules.SelectPolicy = cmp.Or(rules.SelectPolicy, new(autoscalingv2.MaxChangePolicySelect))
	if rules.Policies == nil {
		rules.Policies = policies
	}
	return rules
}

func validateAutoscaler(f check.Field, a *autoscaler) {
	f, spec := f.At("spec"), &a.Spec
	check.AtLeast(f.At("minReplicas"), spec.MinReplicas, 0)
	check.AtLeast(f.At("maxReplicas"), &spec.MaxReplicas, max(*spec.MinReplicas, 1))
	target := spec.ScaleTargetRef
	validateObjectReference(f.At("scaleTargetRef"), target)
	if gv, err := schema.ParseGroupVersion(target.APIVersion); err == nil && gv.Group == "" && target.Kind != "ReplicationController" {
		f.At("scaleTargetRef", "apiVersion").Invalid(target.APIVersion, "apiVersion must specify API group")
	}
	for at, metric := range check.Each(f.At("metrics"), spec.Metrics) {
		validateMetric(at, metric)
	}
	outside := func(m autoscalingv2.MetricSpec) bool { return m.Object != nil || m.External != nil }
	if *spec.MinReplicas == 0 && !slices.ContainsFunc(spec.Metrics, outside) {
		f.At("metrics").Forbidden("must specify at least one Object or External metric to support scaling to zero replicas")
	}
	if b := spec.Behavior; b != nil {
		validateScaling(f.At("behavior", "scaleUp"), b.ScaleUp)
		validateScaling(f.At("behavior", "scaleDown"), b.ScaleDown)
	}
}

func validateObjectReference(f check.Field, ref autoscalingv2.CrossVersionObjectReference) {
	f.At("kind").Must(ref.Kind, check.PathSegment)
	f.At("name").Must(ref.Name, check.PathSegment)
	if _, err := schema.ParseGroupVersion(ref.APIVersion); err != nil {
		f.At("apiVersion").Invalid(ref.APIVersion, err.Error())
	}
}

func validateScaling(f check.Field, rules *autoscalingv2.HPAScalingRules) {
	check.Between(f.At("stabilizationWindowSeconds"), rules.StabilizationWindowSeconds, 0, 3600)
	check.NilOrOneOf(f.At("selectPolicy"), rules.SelectPolicy, autoscalingv2.DisabledPolicySelect, autoscalingv2.MaxChangePolicySelect, autoscalingv2.MinChangePolicySelect)
	f.At("tolerance").Quantity(rules.Tolerance)
	check.NotEmpty(f.At("policies"), rules.Policies)
	for at, policy := range check.Each(f.At("policies"), rules.Policies) {
		check.OneOf(at.At("type"), policy.Type, autoscalingv2.PercentScalingPolicy, autoscalingv2.PodsScalingPolicy)
		check.AtLeast(at.At("value"), &policy.Value, 1)
		check.Between(at.At("periodSeconds"), &policy.PeriodSeconds, 1, 1800)
	}
}

func validateMetric(f check.Field, m *autoscalingv2.MetricSpec) {
	members := map[autoscalingv2.MetricSourceType]string{
		"ContainerResource": "containerResource", "External": "external", "Object": "object", "Pods": "pods", "Resource": "resource",
	}
	chosen := check.Chosen(m)
	if check.OneOf(f.At("type"), m.Type, "ContainerResource", "External", "Object", "Pods", "Resource") {
		f.At(members[m.Type]).SetIf(slices.Contains(chosen, members[m.Type]), true, "type is "+string(m.Type))
	}
	for _, name := range chosen {
		if len(chosen) > 1 && name != members[m.Type] {
			f.At(name).Forbidden("must populate the given metric source only")
		}
	}
	switch {
	case m.Object != nil:
		validateObjectReference(f.At("object", "describedObject"), m.Object.DescribedObject)
		validateNamedMetric(f.At("object"), m.Object.Metric, m.Object.Target)
		if m.Object.Target.Value == nil && m.Object.Target.AverageValue == nil {
			f.At("object", "target", "averageValue").Required("must set either a target value or averageValue")
		}
	case m.External != nil:
		validateNamedMetric(f.At("external"), m.External.Metric, m.External.Target)
		eitherTarget(f.At("external", "target"), "averageValue", m.External.Target.AverageValue != nil, "value", m.External.Target.Value != nil)
	case m.Pods != nil:
		validateNamedMetric(f.At("pods"), m.Pods.Metric, m.Pods.Target)
		f.At("pods", "target", "averageValue").SetIf(m.Pods.Target.AverageValue != nil, true, "type is Pods")
	case m.Resource != nil:
		validateResourceMetric(f.At("resource"), m.Resource.Name, m.Resource.Target)
	case m.ContainerResource != nil:
		validateResourceMetric(f.At("containerResource"), m.ContainerResource.Name, m.ContainerResource.Target)
		f.At("containerResource", "name").May(string(m.ContainerResource.Name), podspec.ContainerResource)
		f.At("containerResource", "container").Must(m.ContainerResource.Container, check.DNSLabel)
	}
}

func validateNamedMetric(f check.Field, metric autoscalingv2.MetricIdentifier, target autoscalingv2.MetricTarget) {
	f.At("metric", "name").Must(metric.Name, check.PathSegment)
	validateTarget(f.At("target"), target)
}

func validateResourceMetric(f check.Field, name corev1.ResourceName, target autoscalingv2.MetricTarget) {
	f.At("name").Present(string(name))
	validateTarget(f.At("target"), target)
	eitherTarget(f.At("target"), "averageUtilization", target.AverageUtilization != nil, "averageValue", target.AverageValue != nil)
}

func eitherTarget(f check.Field, first string, hasFirst bool, second string, hasSecond bool) {
	if hasFirst && hasSecond {
		f.At(second).Forbidden("may not set both " + first + " and " + second)
	} else if !hasFirst && !hasSecond {
		f.At(first).Required("must set either " + first + " or " + second)
	}
}

func validateTarget(f check.Field, t autoscalingv2.MetricTarget) {
	check.OneOf(f.At("type"), t.Type, autoscalingv2.AverageValueMetricType, autoscalingv2.UtilizationMetricType, autoscalingv2.ValueMetricType)
	f.At("value").Positive(t.Value)
	f.At("averageValue").Positive(t.AverageValue)
	check.AtLeast(f.At("averageUtilization"), t.AverageUtilization, 1)
}
