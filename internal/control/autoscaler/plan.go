package autoscaler

import (
	"fmt"
	"slices"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/semantic"
)

// A pass builds one plan, and the status that goes with it.
type pass struct {
	*autoscaler // a copy
	now         time.Time
	actions     []loop.Action
}

func plan(hpa *autoscaler, seen observation, past history, now time.Time) ([]loop.Action, history) {
	p := &pass{autoscaler: hpa.DeepCopy(), now: now, actions: []loop.Action{loop.WakeAt(now.Add(period))}}
	p.Status.ObservedGeneration = &p.Generation
	if seen.scaleErr != nil {
		p.fail(autoscalingv2.AbleToScale, "FailedGetScale", seen.scaleErr)
	} else {
		past = p.scale(seen, past)
	}
	if !semantic.Equal(p.Status, hpa.Status) {
		p.actions = append(p.actions, loop.UpdateStatus(p.autoscaler))
	}
	return p.actions, past
}

func (p *pass) scale(seen observation, past history) history {
	current, least, most := seen.scale.Spec.Replicas, ptr.Deref(p.Spec.MinReplicas, 1), p.Spec.MaxReplicas
	p.Status.CurrentReplicas = current
	p.say(autoscalingv2.AbleToScale, true, "ReadyForNewScale", "recommended size matches current size")
	desired, why := min(max(current, least), most), "current number of replicas is outside the allowed range"
	switch {
	case current == 0 && least > 0:
		p.Status.DesiredReplicas = 0
		p.say(autoscalingv2.ScalingActive, false, "ScalingDisabled", "scaling is disabled since the replica count of the target is zero")
		return past
	case seen.selectorErr != nil:
		p.fail(autoscalingv2.ScalingActive, "InvalidSelector", seen.selectorErr)
	case len(seen.rivals) > 0:
		p.fail(autoscalingv2.ScalingActive, "AmbiguousSelector", fmt.Errorf("the same pods are also controlled by the autoscalers %v", seen.rivals))
	case desired == current:
		up, down := rulesOf(p.Spec.Behavior)
		recommended, metric, ok := p.recommend(proposer{seen.pods, current, up.tolerance, down.tolerance, p.now}, seen.readings)
		if !ok {
			return past
		}
		past = past.with(current, recommended, p.now)
		if desired, why = p.restrain(past, current, recommended, up, down), metric+" above target"; desired < current {
			why = "All metrics below target"
		}
	}
	if p.Status.DesiredReplicas = desired; desired != current {
		p.Status.LastScaleTime = new(metav1.NewTime(p.now))
		p.say(autoscalingv2.AbleToScale, true, "SucceededRescale", fmt.Sprintf("the HPA controller was able to update the target scale to %d", desired))
		p.actions = append(p.actions, seen.scale.To(desired).Reporting(loop.Event{
			About: p.autoscaler, Reason: "SuccessfulRescale", Message: fmt.Sprintf("New size: %d; reason: %s", desired, why),
		}))
	}
	return past
}

// recommend takes the largest proposal. While a metric is unknown it may grow
// the target, but not shrink it.
func (p *pass) recommend(proposer proposer, readings []reading) (replicas int32, metric string, ok bool) {
	var failure error
	var failed autoscalingv2.MetricSourceType
	p.Status.CurrentMetrics = nil
	for i, spec := range p.Spec.Metrics {
		proposal, status, name, err := proposer.propose(spec, readings[i])
		if err != nil {
			failure, failed, status = err, spec.Type, autoscalingv2.MetricStatus{}
		} else if !ok || proposal > replicas {
			replicas, metric, ok = proposal, name, true
		}
		p.Status.CurrentMetrics = append(p.Status.CurrentMetrics, status)
	}
	if failure != nil && (!ok || replicas < proposer.current) {
		p.fail(autoscalingv2.ScalingActive, "FailedGet"+string(failed)+"Metric", failure)
		return 0, "", false
	}
	p.say(autoscalingv2.ScalingActive, true, "ValidMetricFound", "the HPA was able to successfully calculate a replica count from "+metric)
	return replicas, metric, ok
}

// restrain applies the stabilisation windows, the policies and the bounds.
func (p *pass) restrain(past history, current, recommended int32, up, down rules) int32 {
	stable := past.stabilize(current, up, down, p.now)
	if stable > recommended {
		p.say(autoscalingv2.AbleToScale, true, "ScaleDownStabilized", "recent recommendations were higher than current one, applying the highest recent recommendation")
	} else if stable < recommended {
		p.say(autoscalingv2.AbleToScale, true, "ScaleUpStabilized", "recent recommendations were lower than current one, applying the lowest recent recommendation")
	}
	least, most := ptr.Deref(p.Spec.MinReplicas, 1), p.Spec.MaxReplicas
	lowest, highest := past.reach(down, current, -1, p.now), past.reach(up, current, 1, p.now)
	switch {
	case stable > most && most <= highest:
		p.say(autoscalingv2.ScalingLimited, true, "TooManyReplicas", "the desired replica count is more than the maximum replica count")
	case stable > highest:
		p.say(autoscalingv2.ScalingLimited, true, "ScaleUpLimit", "the desired replica count is increasing faster than the maximum scale rate")
	case stable < least && least >= lowest:
		p.say(autoscalingv2.ScalingLimited, true, "TooFewReplicas", "the desired replica count is less than the minimum replica count")
	case stable < lowest:
		p.say(autoscalingv2.ScalingLimited, true, "ScaleDownLimit", "the desired replica count is decreasing faster than the maximum scale rate")
	default:
		p.say(autoscalingv2.ScalingLimited, false, "DesiredWithinRange", "the desired count is within the acceptable range")
	}
	return min(max(stable, least, lowest), most, highest)
}

func (p *pass) fail(kind autoscalingv2.HorizontalPodAutoscalerConditionType, reason string, err error) {
	p.say(kind, false, reason, err.Error())
	p.actions = append(p.actions, loop.Report(loop.Event{About: p.autoscaler, Type: corev1.EventTypeWarning, Reason: reason, Message: err.Error()}))
}

func (p *pass) say(kind autoscalingv2.HorizontalPodAutoscalerConditionType, holds bool, reason, message string) {
	conditions := &p.Status.Conditions
	i := slices.IndexFunc(*conditions, func(c autoscalingv2.HorizontalPodAutoscalerCondition) bool { return c.Type == kind })
	if i < 0 {
		i, *conditions = len(*conditions), append(*conditions, autoscalingv2.HorizontalPodAutoscalerCondition{Type: kind})
	}
	c, status := &(*conditions)[i], corev1.ConditionFalse
	if holds {
		status = corev1.ConditionTrue
	}
	if c.Status != status {
		c.LastTransitionTime = metav1.NewTime(p.now)
	}
	c.Status, c.Reason, c.Message = status, reason, message
}
