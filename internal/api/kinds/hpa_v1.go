package kinds

import (
	"encoding/json"
	"maps"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	apiresource "k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// Version 1 has a field only for CPU utilisation. The rest travels as JSON in
// annotations with this prefix, so that an old client's update loses nothing.
const autoscalerAnnotation = "autoscaling.alpha.kubernetes.io/"

func horizontalPodAutoscalersV1() row {
	return view[*autoscalingv1.HorizontalPodAutoscaler, *autoscaler]{Show: autoscalerToV1, Store: autoscalerFromV1}
}

func autoscalerToV1(a *autoscaler) *autoscalingv1.HorizontalPodAutoscaler {
	spec, status := &a.Spec, &a.Status
	old := &autoscalingv1.HorizontalPodAutoscaler{
		ObjectMeta: a.ObjectMeta,
		Spec: autoscalingv1.HorizontalPodAutoscalerSpec{
			ScaleTargetRef: autoscalingv1.CrossVersionObjectReference(spec.ScaleTargetRef), MinReplicas: spec.MinReplicas, MaxReplicas: spec.MaxReplicas,
		},
		Status: autoscalingv1.HorizontalPodAutoscalerStatus{
			ObservedGeneration: status.ObservedGeneration, LastScaleTime: status.LastScaleTime,
			CurrentReplicas: status.CurrentReplicas, DesiredReplicas: status.DesiredReplicas,
		},
	}
	old.Annotations = maps.Clone(a.Annotations)
	var others []autoscalingv1.MetricSpec
	for _, m := range spec.Metrics {
		if r := m.Resource; r != nil && r.Name == corev1.ResourceCPU && r.Target.AverageUtilization != nil && old.Spec.TargetCPUUtilizationPercentage == nil {
			old.Spec.TargetCPUUtilizationPercentage = r.Target.AverageUtilization
		} else {
			others = append(others, metricToV1(m))
		}
	}
	var current []autoscalingv1.MetricStatus
	for _, m := range status.CurrentMetrics {
		if r := m.Resource; r != nil && r.Name == corev1.ResourceCPU && r.Current.AverageUtilization != nil {
			old.Status.CurrentCPUUtilizationPercentage = r.Current.AverageUtilization
		}
		current = append(current, readingToV1(m))
	}
	stash(&old.ObjectMeta, "metrics", others, len(others) > 0)
	stash(&old.ObjectMeta, "current-metrics", current, len(current) > 0)
	stash(&old.ObjectMeta, "behavior", spec.Behavior, spec.Behavior != nil)
	stash(&old.ObjectMeta, "conditions", status.Conditions, len(status.Conditions) > 0)
	return old
}

func autoscalerFromV1(old *autoscalingv1.HorizontalPodAutoscaler) *autoscaler {
	spec, status := &old.Spec, &old.Status
	a := &autoscaler{
		ObjectMeta: old.ObjectMeta,
		Spec: autoscalingv2.HorizontalPodAutoscalerSpec{
			ScaleTargetRef: autoscalingv2.CrossVersionObjectReference(spec.ScaleTargetRef), MinReplicas: spec.MinReplicas, MaxReplicas: spec.MaxReplicas,
		},
		Status: autoscalingv2.HorizontalPodAutoscalerStatus{
			ObservedGeneration: status.ObservedGeneration, LastScaleTime: status.LastScaleTime,
			CurrentReplicas: status.CurrentReplicas, DesiredReplicas: status.DesiredReplicas,
		},
	}
	a.Annotations = maps.Clone(old.Annotations)
	a.Spec.Behavior = unstash[*autoscalingv2.HorizontalPodAutoscalerBehavior](a, "behavior")
	a.Status.Conditions = unstash[[]autoscalingv2.HorizontalPodAutoscalerCondition](a, "conditions")
	for _, m := range unstash[[]autoscalingv1.MetricSpec](a, "metrics") {
		a.Spec.Metrics = append(a.Spec.Metrics, metricFromV1(m))
	}
	if percent := spec.TargetCPUUtilizationPercentage; percent != nil {
		a.Spec.Metrics = append(a.Spec.Metrics, cpuMetric(*percent))
	}
	for _, m := range unstash[[]autoscalingv1.MetricStatus](a, "current-metrics") {
		a.Status.CurrentMetrics = append(a.Status.CurrentMetrics, readingFromV1(m))
	}
	if percent := status.CurrentCPUUtilizationPercentage; percent != nil && len(a.Status.CurrentMetrics) == 0 {
		a.Status.CurrentMetrics = []autoscalingv2.MetricStatus{{Type: autoscalingv2.ResourceMetricSourceType, Resource: &autoscalingv2.ResourceMetricStatus{
			Name: corev1.ResourceCPU, Current: autoscalingv2.MetricValueStatus{AverageUtilization: percent},
		}}}
	}
	defaultAutoscaler(a)
	return a
}

func stash[T any](meta *metav1.ObjectMeta, name string, value T, set bool) {
	delete(meta.Annotations, autoscalerAnnotation+name)
	if text, err := json.Marshal(value); set && err == nil {
		metav1.SetMetaDataAnnotation(meta, autoscalerAnnotation+name, string(text))
	}
}

// unstash takes a value out of the annotations. One that cannot be read counts as absent.
func unstash[T any](a *autoscaler, name string) T {
	var value, none T
	err := json.Unmarshal([]byte(a.Annotations[autoscalerAnnotation+name]), &value)
	delete(a.Annotations, autoscalerAnnotation+name)
	if err != nil {
		return none
	}
	return value
}

func orZero(q *apiresource.Quantity) apiresource.Quantity {
	return ptr.Deref(q, apiresource.Quantity{})
}

func metricToV1(m autoscalingv2.MetricSpec) autoscalingv1.MetricSpec {
	out := autoscalingv1.MetricSpec{Type: autoscalingv1.MetricSourceType(m.Type)}
	if s := m.Object; s != nil {
		out.Object = &autoscalingv1.ObjectMetricSource{
			Target: autoscalingv1.CrossVersionObjectReference(s.DescribedObject), MetricName: s.Metric.Name, Selector: s.Metric.Selector,
			TargetValue: orZero(s.Target.Value), AverageValue: s.Target.AverageValue,
		}
	}
	if s := m.Pods; s != nil {
		out.Pods = &autoscalingv1.PodsMetricSource{MetricName: s.Metric.Name, Selector: s.Metric.Selector, TargetAverageValue: orZero(s.Target.AverageValue)}
	}
	if s := m.Resource; s != nil {
		out.Resource = &autoscalingv1.ResourceMetricSource{Name: s.Name, TargetAverageUtilization: s.Target.AverageUtilization, TargetAverageValue: s.Target.AverageValue}
	}
	if s := m.ContainerResource; s != nil {
		out.ContainerResource = &autoscalingv1.ContainerResourceMetricSource{
			Name: s.Name, Container: s.Container, TargetAverageUtilization: s.Target.AverageUtilization, TargetAverageValue: s.Target.AverageValue,
		}
	}
	if s := m.External; s != nil {
		out.External = &autoscalingv1.ExternalMetricSource{
			MetricName: s.Metric.Name, MetricSelector: s.Metric.Selector, TargetValue: s.Target.Value, TargetAverageValue: s.Target.AverageValue,
		}
	}
	return out
}

// targetOf infers the type of a target from what is set.
func targetOf(utilization *int32, average, value *apiresource.Quantity) autoscalingv2.MetricTarget {
	switch {
	case utilization != nil:
		return autoscalingv2.MetricTarget{Type: autoscalingv2.UtilizationMetricType, AverageUtilization: utilization}
	case average != nil:
		return autoscalingv2.MetricTarget{Type: autoscalingv2.AverageValueMetricType, AverageValue: average}
	}
	return autoscalingv2.MetricTarget{Type: autoscalingv2.ValueMetricType, Value: value}
}

func metricNamed(name string, selector *metav1.LabelSelector) autoscalingv2.MetricIdentifier {
	return autoscalingv2.MetricIdentifier{Name: name, Selector: selector}
}

func metricFromV1(m autoscalingv1.MetricSpec) autoscalingv2.MetricSpec {
	out := autoscalingv2.MetricSpec{Type: autoscalingv2.MetricSourceType(m.Type)}
	if s := m.Object; s != nil {
		out.Object = &autoscalingv2.ObjectMetricSource{
			DescribedObject: autoscalingv2.CrossVersionObjectReference(s.Target), Metric: metricNamed(s.MetricName, s.Selector),
			Target: targetOf(nil, s.AverageValue, &s.TargetValue),
		}
	}
	if s := m.Pods; s != nil {
		out.Pods = &autoscalingv2.PodsMetricSource{Metric: metricNamed(s.MetricName, s.Selector), Target: targetOf(nil, &s.TargetAverageValue, nil)}
	}
	if s := m.Resource; s != nil {
		out.Resource = &autoscalingv2.ResourceMetricSource{Name: s.Name, Target: targetOf(s.TargetAverageUtilization, s.TargetAverageValue, nil)}
	}
	if s := m.ContainerResource; s != nil {
		out.ContainerResource = &autoscalingv2.ContainerResourceMetricSource{
			Name: s.Name, Container: s.Container, Target: targetOf(s.TargetAverageUtilization, s.TargetAverageValue, nil),
		}
	}
	if s := m.External; s != nil {
		out.External = &autoscalingv2.ExternalMetricSource{Metric: metricNamed(s.MetricName, s.MetricSelector), Target: targetOf(nil, s.TargetAverageValue, s.TargetValue)}
	}
	return out
}

func readingToV1(m autoscalingv2.MetricStatus) autoscalingv1.MetricStatus {
	out, now := autoscalingv1.MetricStatus{Type: autoscalingv1.MetricSourceType(m.Type)}, currentValue(m)
	if s := m.Object; s != nil {
		out.Object = &autoscalingv1.ObjectMetricStatus{
			Target: autoscalingv1.CrossVersionObjectReference(s.DescribedObject), MetricName: s.Metric.Name, Selector: s.Metric.Selector,
			CurrentValue: orZero(now.Value), AverageValue: now.AverageValue,
		}
	}
	if s := m.Pods; s != nil {
		out.Pods = &autoscalingv1.PodsMetricStatus{MetricName: s.Metric.Name, Selector: s.Metric.Selector, CurrentAverageValue: orZero(now.AverageValue)}
	}
	if s := m.Resource; s != nil {
		out.Resource = &autoscalingv1.ResourceMetricStatus{Name: s.Name, CurrentAverageUtilization: now.AverageUtilization, CurrentAverageValue: orZero(now.AverageValue)}
	}
	if s := m.ContainerResource; s != nil {
		out.ContainerResource = &autoscalingv1.ContainerResourceMetricStatus{
			Name: s.Name, Container: s.Container, CurrentAverageUtilization: now.AverageUtilization, CurrentAverageValue: orZero(now.AverageValue),
		}
	}
	if s := m.External; s != nil {
		out.External = &autoscalingv1.ExternalMetricStatus{
			MetricName: s.Metric.Name, MetricSelector: s.Metric.Selector, CurrentValue: orZero(now.Value), CurrentAverageValue: now.AverageValue,
		}
	}
	return out
}

func readingFromV1(m autoscalingv1.MetricStatus) autoscalingv2.MetricStatus {
	type reading = autoscalingv2.MetricValueStatus
	out := autoscalingv2.MetricStatus{Type: autoscalingv2.MetricSourceType(m.Type)}
	if s := m.Object; s != nil {
		out.Object = &autoscalingv2.ObjectMetricStatus{
			DescribedObject: autoscalingv2.CrossVersionObjectReference(s.Target), Metric: metricNamed(s.MetricName, s.Selector),
			Current: reading{Value: &s.CurrentValue, AverageValue: s.AverageValue},
		}
	}
	if s := m.Pods; s != nil {
		out.Pods = &autoscalingv2.PodsMetricStatus{Metric: metricNamed(s.MetricName, s.Selector), Current: reading{AverageValue: &s.CurrentAverageValue}}
	}
	if s := m.Resource; s != nil {
		out.Resource = &autoscalingv2.ResourceMetricStatus{Name: s.Name, Current: reading{AverageUtilization: s.CurrentAverageUtilization, AverageValue: &s.CurrentAverageValue}}
	}
	if s := m.ContainerResource; s != nil {
		out.ContainerResource = &autoscalingv2.ContainerResourceMetricStatus{
			Name: s.Name, Container: s.Container, Current: reading{AverageUtilization: s.CurrentAverageUtilization, AverageValue: &s.CurrentAverageValue},
		}
	}
	if s := m.External; s != nil {
		out.External = &autoscalingv2.ExternalMetricStatus{
			Metric: metricNamed(s.MetricName, s.MetricSelector), Current: reading{Value: &s.CurrentValue, AverageValue: s.CurrentAverageValue},
		}
	}
	return out
}
