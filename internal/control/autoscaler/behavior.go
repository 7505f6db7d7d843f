package autoscaler

import (
	"math"
	"slices"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	"k8s.io/utils/ptr"
)

// longestMemory is the longest window or period that the API allows.
const longestMemory = time.Hour

// history is what an autoscaler has recommended, and the sizes that it has seen.
type history struct{ recommended, sizes []moment }

type moment struct {
	at       time.Time
	replicas int32
}

// with returns the history with one more pass, less what is too old to matter.
func (h history) with(current, recommended int32, now time.Time) history {
	recent := func(moments []moment, more moment) []moment {
		return append(slices.DeleteFunc(slices.Clone(moments), func(m moment) bool { return now.Sub(m.at) > longestMemory }), more)
	}
	if h.sizes == nil {
		h.recommended = []moment{{now, current}}
	}
	return history{recent(h.recommended, moment{now, recommended}), recent(h.sizes, moment{now, current})}
}

// rules are one direction of a behavior, with its defaults filled in.
type rules struct {
	window    time.Duration
	policies  []autoscalingv2.HPAScalingPolicy
	selection autoscalingv2.ScalingPolicySelect
	tolerance float64
}

func rulesOf(behavior *autoscalingv2.HorizontalPodAutoscalerBehavior) (up, down rules) {
	all := autoscalingv2.HPAScalingPolicy{Type: autoscalingv2.PercentScalingPolicy, Value: 100, PeriodSeconds: 15}
	four := autoscalingv2.HPAScalingPolicy{Type: autoscalingv2.PodsScalingPolicy, Value: 4, PeriodSeconds: 15}
	fill := func(set *autoscalingv2.HPAScalingRules, window int32, policies ...autoscalingv2.HPAScalingPolicy) rules {
		given := ptr.Deref(set, autoscalingv2.HPAScalingRules{})
		r := rules{
			time.Duration(ptr.Deref(given.StabilizationWindowSeconds, window)) * time.Second, policies,
			ptr.Deref(given.SelectPolicy, autoscalingv2.MaxChangePolicySelect), 0.1,
		}
		if len(given.Policies) > 0 {
			r.policies = given.Policies
		}
		if given.Tolerance != nil {
			r.tolerance = given.Tolerance.AsApproximateFloat64()
		}
		return r
	}
	given := ptr.Deref(behavior, autoscalingv2.HorizontalPodAutoscalerBehavior{})
	return fill(given.ScaleUp, 0, all, four), fill(given.ScaleDown, 300, all)
}

// stabilize moves only as far as every recommendation in the window agrees. An
// old recommendation can hold a change back, and can never cause one.
func (h history) stabilize(current int32, up, down rules, now time.Time) int32 {
	least, most := int32(math.MaxInt32), int32(0)
	for _, m := range h.recommended {
		age := now.Sub(m.at)
		if age < up.window || m == h.recommended[len(h.recommended)-1] {
			least = min(least, m.replicas)
		}
		if age < down.window || m == h.recommended[len(h.recommended)-1] {
			most = max(most, m.replicas)
		}
	}
	return min(max(current, least), most)
}

// reach returns how far the policies let the size go from where each one's period
// began. direction is 1 for up and -1 for down.
func (h history) reach(r rules, current int32, direction float64, now time.Time) int32 {
	if r.selection == autoscalingv2.DisabledPolicySelect {
		return current
	}
	var steps []float64
	for _, policy := range r.policies {
		// The size that a pass saw is the size before that pass changed it.
		i := slices.IndexFunc(h.sizes, func(m moment) bool { return now.Sub(m.at) < time.Duration(policy.PeriodSeconds)*time.Second })
		start, allowance := float64(h.sizes[i].replicas), float64(policy.Value)
		if policy.Type == autoscalingv2.PercentScalingPolicy {
			allowance = math.Ceil(start * allowance / 100)
		}
		steps = append(steps, max(allowance-direction*(float64(current)-start), 0))
	}
	step := slices.Max(steps)
	if r.selection == autoscalingv2.MinChangePolicySelect {
		step = slices.Min(steps)
	}
	return int32(min(max(float64(current)+direction*step, 0), math.MaxInt32))
}
