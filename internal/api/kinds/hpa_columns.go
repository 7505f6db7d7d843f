package kinds

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	apiresource "k8s.io/apimachinery/pkg/api/resource"
)

func autoscalerColumns() []column[*autoscaler] {
	return columns(
		text("Reference", func(a *autoscaler) string { return a.Spec.ScaleTargetRef.Kind + "/" + a.Spec.ScaleTargetRef.Name }),
		text("Targets", autoscalerTargets),
		text("MinPods", func(a *autoscaler) string { return strconv.Itoa(int(*a.Spec.MinReplicas)) }),
		number("MaxPods", func(a *autoscaler) int32 { return a.Spec.MaxReplicas }),
		number("Replicas", func(a *autoscaler) int32 { return a.Status.CurrentReplicas }))
}

func autoscalerTargets(a *autoscaler) string {
	const shown = 2
	var parts []string
	for i, spec := range a.Spec.Metrics[:min(shown, len(a.Spec.Metrics))] {
		var current autoscalingv2.MetricValueStatus
		if i < len(a.Status.CurrentMetrics) {
			current = currentValue(a.Status.CurrentMetrics[i])
		}
		parts = append(parts, progress(spec, current))
	}
	if hidden := len(a.Spec.Metrics) - shown; hidden > 0 {
		return fmt.Sprintf("%s + %d more...", strings.Join(parts, ", "), hidden)
	}
	return strings.Join(parts, ", ")
}

func currentValue(s autoscalingv2.MetricStatus) autoscalingv2.MetricValueStatus {
	switch {
	case s.Object != nil:
		return s.Object.Current
	case s.Pods != nil:
		return s.Pods.Current
	case s.Resource != nil:
		return s.Resource.Current
	case s.ContainerResource != nil:
		return s.ContainerResource.Current
	}
	return cmp.Or(s.External, &autoscalingv2.ExternalMetricStatus{}).Current
}

// progress shows a metric's value beside its target.
func progress(m autoscalingv2.MetricSpec, current autoscalingv2.MetricValueStatus) string {
	var target autoscalingv2.MetricTarget
	var prefix, averaged string
	switch {
	case m.Object != nil:
		target, averaged = m.Object.Target, " (avg)"
	case m.External != nil:
		target, averaged = m.External.Target, " (avg)"
	case m.Pods != nil:
		target = m.Pods.Target
	case m.Resource != nil:
		target, prefix = m.Resource.Target, string(m.Resource.Name)+": "
	case m.ContainerResource != nil:
		target, prefix = m.ContainerResource.Target, string(m.ContainerResource.Name)+": "
	}
	switch {
	case target.AverageValue != nil:
		return prefix + quantityOr(current.AverageValue, unknown) + "/" + target.AverageValue.String() + averaged
	case target.AverageUtilization != nil && current.AverageUtilization != nil:
		return fmt.Sprintf("%s%d%%/%d%%", prefix, *current.AverageUtilization, *target.AverageUtilization)
	case target.AverageUtilization != nil:
		return fmt.Sprintf("%s%s/%d%%", prefix, unknown, *target.AverageUtilization)
	}
	return quantityOr(current.Value, unknown) + "/" + quantityOr(target.Value, unknown)
}

func quantityOr(q *apiresource.Quantity, otherwise string) string {
	if q == nil {
		return otherwise
	}
	return q.String()
}
