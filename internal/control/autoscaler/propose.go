package autoscaler

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"cluster.local/proa/internal/podstate"
)

// warmUp is how long after its start a pod's use of CPU counts only while it is Ready.
const warmUp = 5 * time.Minute

// A proposer turns readings into numbers of replicas.
type proposer struct {
	pods     []*corev1.Pod
	current  int32
	up, down float64 // the tolerances
	now      time.Time
}

func (p proposer) tolerates(ratio float64) bool { return ratio >= 1-p.down && ratio <= 1+p.up }

// propose returns the size that one metric asks for, its status, and its name in events.
func (p proposer) propose(spec autoscalingv2.MetricSpec, r reading) (replicas int32, status autoscalingv2.MetricStatus, name string, err error) {
	status.Type = spec.Type
	switch {
	case r.err != nil:
		err = r.err
	case spec.Resource != nil:
		m := spec.Resource
		status.Resource, name = &autoscalingv2.ResourceMetricStatus{Name: m.Name}, string(m.Name)+" resource"
		replicas, status.Resource.Current, err = p.perPod(r, m.Target, m.Name, "")
	case spec.ContainerResource != nil:
		m := spec.ContainerResource
		status.ContainerResource, name = &autoscalingv2.ContainerResourceMetricStatus{Name: m.Name, Container: m.Container}, string(m.Name)+" container resource"
		replicas, status.ContainerResource.Current, err = p.perPod(r, m.Target, m.Name, m.Container)
	case spec.Pods != nil:
		status.Pods, name = &autoscalingv2.PodsMetricStatus{Metric: spec.Pods.Metric}, "pods metric "+spec.Pods.Metric.Name
		replicas, status.Pods.Current, err = p.perPod(r, spec.Pods.Target, "", "")
	case spec.Object != nil:
		m := spec.Object
		status.Object, name = &autoscalingv2.ObjectMetricStatus{Metric: m.Metric, DescribedObject: m.DescribedObject}, m.DescribedObject.Kind+" metric "+m.Metric.Name
		replicas, status.Object.Current = p.overall(r.total, m.Target)
	case spec.External != nil:
		status.External, name = &autoscalingv2.ExternalMetricStatus{Metric: spec.External.Metric}, "external metric "+spec.External.Metric.Name
		replicas, status.External.Current = p.overall(r.total, spec.External.Target)
	}
	return replicas, status, name, err
}

func milli(n int64) *resource.Quantity { return resource.NewMilliQuantity(n, resource.DecimalSI) }

// ceiling forgives the error of floating point, so that an exact fit adds no replica.
func ceiling(replicas float64) int32 { return int32(min(math.Ceil(replicas-1e-9), math.MaxInt32)) }

// overall follows a metric that has one value for the whole workload.
func (p proposer) overall(total int64, target autoscalingv2.MetricTarget) (int32, autoscalingv2.MetricValueStatus) {
	var wanted, ratio float64
	status := autoscalingv2.MetricValueStatus{Value: milli(total)}
	if target.AverageValue != nil && (target.Type == autoscalingv2.AverageValueMetricType || target.Value == nil) {
		wanted = float64(total) / float64(target.AverageValue.MilliValue())
		ratio, status = wanted/float64(p.current), autoscalingv2.MetricValueStatus{AverageValue: milli(total / int64(max(p.current, 1)))}
	} else if target.Value != nil {
		ready := slices.DeleteFunc(slices.Clone(p.pods), func(pod *corev1.Pod) bool { _, ok := podstate.ReadySince(pod); return !ok })
		ratio = float64(total) / float64(target.Value.MilliValue())
		wanted = ratio * float64(max(len(ready), 1))
	}
	if p.current > 0 && p.tolerates(ratio) {
		return p.current, status
	}
	return ceiling(wanted), status
}

// A tally adds up some pods: what they use, request, and would use if on target.
type tally struct {
	pods                  int
	used, request, target float64
}

func (t tally) plus(other tally) tally {
	return tally{t.pods + other.pods, t.used + other.used, t.request + other.request, t.target + other.target}
}

// perPod follows a metric that each pod has. Pods that are not ready, or have no
// value, are assumed to be whatever speaks against a change.
func (p proposer) perPod(r reading, target autoscalingv2.MetricTarget, of corev1.ResourceName, container string) (int32, autoscalingv2.MetricValueStatus, error) {
	var status autoscalingv2.MetricValueStatus
	measured, unready, missing, err := p.sort(r, target, of, container)
	if err == nil && measured.pods == 0 {
		err = errors.New("did not receive metrics for targeted pods (pods might be unready)")
	}
	if err != nil {
		return 0, status, err
	}
	if status.AverageValue = milli(int64(measured.used) / int64(measured.pods)); measured.request > 0 {
		status.AverageUtilization = new(int32(100 * measured.used / measured.request))
	}
	ratio, all := measured.used/measured.target, measured.plus(missing)
	if ratio > 1 {
		all = all.plus(unready)
	} else {
		all.used += max(missing.target, missing.request)
	}
	cautious := all.used / all.target
	replicas := ceiling(cautious * float64(all.pods))
	if p.tolerates(cautious) || (cautious > 1) != (ratio > 1) || (replicas > p.current) != (cautious > 1) {
		return p.current, status, nil
	}
	return replicas, status, nil
}

func (p proposer) sort(r reading, target autoscalingv2.MetricTarget, of corev1.ResourceName, container string) (measured, unready, missing tally, err error) {
	for _, pod := range p.pods {
		if pod.DeletionTimestamp != nil || podstate.Finished(pod) {
			continue
		}
		one := tally{pods: 1}
		if target.AverageUtilization != nil {
			if one.request, err = requested(pod, of, container); err != nil {
				return
			}
			one.target = one.request * float64(*target.AverageUtilization) / 100
		} else if target.AverageValue != nil {
			one.target = float64(target.AverageValue.MilliValue())
		}
		switch s, ok := r.byPod[pod.Name]; {
		case pod.Status.Phase == corev1.PodPending, ok && of == corev1.ResourceCPU && p.warmingUp(pod, s):
			unready = unready.plus(one)
		case !ok:
			missing = missing.plus(one)
		default:
			one.used = float64(s.value)
			measured = measured.plus(one)
		}
	}
	return measured, unready, missing, nil
}

// warmingUp tells whether a sample shows the pod's start rather than its work.
func (p proposer) warmingUp(pod *corev1.Pod, s sample) bool {
	c, started := podstate.Condition(&pod.Status, corev1.PodReady), pod.Status.StartTime
	if c == nil || started == nil {
		return true
	}
	if p.now.Before(started.Add(warmUp)) {
		return c.Status != corev1.ConditionTrue || s.from.Before(c.LastTransitionTime.Time)
	}
	return c.Status != corev1.ConditionTrue && c.LastTransitionTime.Sub(started.Time) < 30*time.Second // it never was Ready
}

func requested(pod *corev1.Pod, of corev1.ResourceName, container string) (total float64, err error) {
	if whole := pod.Spec.Resources; whole != nil && container == "" {
		if amount, ok := whole.Requests[of]; ok && !amount.IsZero() {
			return float64(amount.MilliValue()), nil
		}
	}
	for i, c := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		if i >= len(pod.Spec.Containers) && c.RestartPolicy == nil || container != "" && container != c.Name {
			continue
		}
		amount, ok := c.Resources.Requests[of]
		if !ok {
			return 0, fmt.Errorf("missing request for %s in container %s of Pod %s", of, c.Name, pod.Name)
		}
		total += float64(amount.MilliValue())
	}
	if total == 0 {
		return 0, fmt.Errorf("missing request for %s in Pod %s", of, pod.Name)
	}
	return total, nil
}
