package why

import (
	"fmt"
	"strings"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func (q *inquiry) autoscaler(hpa *autoscalingv2.HorizontalPodAutoscaler) error {
	to := hpa.Spec.ScaleTargetRef
	q.step("horizontalpodautoscaler", hpa.Name, fmt.Sprintf("scales %s: has %d of at most %d", ref(to.Kind, to.Name), hpa.Status.CurrentReplicas, hpa.Spec.MaxReplicas))
	group, _, _ := strings.Cut(to.APIVersion, "/")
	mapping, err := q.mapping(strings.TrimSuffix(to.Kind+"."+group, ".v1"))
	if err != nil {
		return q.conclude("its target cannot be found: "+err.Error(), "Correct the kind and apiVersion of scaleTargetRef.")
	}
	target, err := q.dynamic.Resource(mapping.Resource).Namespace(hpa.Namespace).Get(q.ctx, to.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return q.conclude("its target "+ref(to.Kind, to.Name)+" does not exist", "Create it, or correct scaleTargetRef.")
	} else if err != nil {
		return err
	}
	for _, c := range hpa.Status.Conditions {
		switch {
		case c.Type == autoscalingv2.ScalingLimited && c.Status == corev1.ConditionTrue && c.Reason == "TooManyReplicas":
			return q.conclude(fmt.Sprintf("the load calls for more than maxReplicas, %d", hpa.Spec.MaxReplicas), "Raise maxReplicas, or the target.")
		case (c.Type == autoscalingv2.AbleToScale || c.Type == autoscalingv2.ScalingActive) && c.Status == corev1.ConditionFalse:
			return q.unmeasured(hpa, c, target)
		}
	}
	if len(hpa.Status.Conditions) == 0 {
		return q.conclude("it has not been evaluated yet", "Ask again in a moment.")
	}
	return q.well("it has its metrics, and is scaling")
}

func (q *inquiry) unmeasured(hpa *autoscalingv2.HorizontalPodAutoscaler, c autoscalingv2.HorizontalPodAutoscalerCondition, target *unstructured.Unstructured) error {
	cause := fmt.Sprintf("it cannot scale (%s): %s", c.Reason, c.Message)
	var names []string
	for _, metric := range hpa.Spec.Metrics {
		if c.Reason == "FailedGet"+string(metric.Type)+"Metric" {
			names = append(names, metricName(metric))
		}
	}
	if len(names) > 0 {
		cause = fmt.Sprintf("it cannot read the metric %s: %s", strings.Join(names, " or "), c.Message)
	}
	switch {
	case strings.Contains(c.Message, "missing request"):
		return q.conclude(cause, "A utilization is a share of the request. Set resources.requests on every container of the target.")
	case c.Reason == "FailedGetPodsMetric", c.Reason == "FailedGetObjectMetric", c.Reason == "FailedGetExternalMetric":
		return q.conclude(cause, "Install an adapter that serves this metric, or correct its name. `kubectl get apiservices` shows the adapters.")
	case c.Reason == "ScalingDisabled":
		return q.conclude(cause, "Scale the target to one replica.")
	}
	aside := *q // Pods that do not run have no metrics.
	if err := aside.object(target); err != nil || !aside.Healthy {
		*q = aside
		return err
	}
	return q.conclude(cause, "Check that "+q.kubectl("top pods")+" has figures for the target's pods.")
}

func metricName(m autoscalingv2.MetricSpec) string {
	switch {
	case m.Resource != nil:
		return string(m.Resource.Name)
	case m.ContainerResource != nil:
		return string(m.ContainerResource.Name)
	case m.Pods != nil:
		return m.Pods.Metric.Name
	case m.Object != nil:
		return m.Object.Metric.Name
	case m.External != nil:
		return m.External.Metric.Name
	}
	return string(m.Type)
}
