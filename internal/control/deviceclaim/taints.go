package deviceclaim

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/podstate"
)

// taintPace lets a flood of changes to claims share one look at all devices.
const taintPace = 100 * time.Millisecond

// Taints returns the controller that evicts the pods whose devices have a
// NoExecute taint. It has one key, since a rule may concern any claim.
func Taints(shared informers.SharedInformerFactory) loop.Controller {
	api, pods := shared.Resource().V1(), shared.Core().V1().Pods()
	all := func() []loop.Key { return []loop.Key{{Name: "taints"}} }
	return loop.Controller{
		Name: "device-taint-eviction-controller",
		Watches: []loop.Watch{
			loop.OnAny[*claim](api.ResourceClaims().Informer(), all),
			loop.OnAny[*resourcev1.ResourceSlice](api.ResourceSlices().Informer(), all),
			loop.OnAny[*resourcev1.DeviceTaintRule](api.DeviceTaintRules().Informer(), all),
			loop.On(pods.Informer(), func(pod *corev1.Pod) []loop.Key {
				if !HasClaims(pod) && pod.Status.ExtendedResourceClaimStatus == nil {
					return nil
				}
				return all()
			}),
		},
		Plan: func(_ context.Context, pass loop.Pass) ([]loop.Action, error) {
			// Caches do not fail.
			offered, _ := api.ResourceSlices().Lister().List(labels.Everything())
			rules, _ := api.DeviceTaintRules().Lister().List(labels.Everything())
			own, rest := expelling(offered), loop.RestUntil(pass.Now.Add(taintPace))
			if len(own)+len(rules) == 0 {
				return []loop.Action{rest}, nil
			}
			claims, _ := api.ResourceClaims().Lister().List(labels.Everything())
			return append(planEvictions(users{claims, pods.Lister()}, own, rules, pass.Now), rest), nil
		},
	}
}

type device struct{ driver, pool, name string }

func selects(rule *resourcev1.DeviceTaintRule, d device) bool {
	s := rule.Spec.DeviceSelector
	return s != nil && d == device{ptr.Deref(s.Driver, d.driver), ptr.Deref(s.Pool, d.pool), ptr.Deref(s.Device, d.name)}
}

// withRules returns the slice, or a copy whose devices also have the rules' taints.
func withRules(slice *resourcev1.ResourceSlice, rules []*resourcev1.DeviceTaintRule) *resourcev1.ResourceSlice {
	tainted := slice
	for _, rule := range rules {
		for i := range slice.Spec.Devices {
			if !selects(rule, device{slice.Spec.Driver, slice.Spec.Pool.Name, slice.Spec.Devices[i].Name}) {
				continue
			}
			if tainted == slice {
				tainted = slice.DeepCopy()
			}
			tainted.Spec.Devices[i].Taints = append(tainted.Spec.Devices[i].Taints, rule.Spec.Taint)
		}
	}
	return tainted
}

// expelling returns the NoExecute taints that drivers have published.
func expelling(offered []*resourcev1.ResourceSlice) map[device][]resourcev1.DeviceTaint {
	taints := map[device][]resourcev1.DeviceTaint{}
	for _, slice := range offered {
		for i := range slice.Spec.Devices {
			for _, taint := range slice.Spec.Devices[i].Taints {
				if d := (device{slice.Spec.Driver, slice.Spec.Pool.Name, slice.Spec.Devices[i].Name}); taint.Effect == resourcev1.DeviceTaintEffectNoExecute {
					taints[d] = append(taints[d], taint)
				}
			}
		}
	}
	return taints
}

// users leads from devices to the pods that have them.
type users struct {
	claims []*claim
	pods   corelisters.PodLister
}

// expelled returns when each pod must go for some taints, taking them all for NoExecute.
func (u users) expelled(taintsOf func(device) []resourcev1.DeviceTaint) map[*corev1.Pod]time.Time {
	due := map[*corev1.Pod]time.Time{}
	for _, c := range u.claims {
		at, ends := endOf(c, taintsOf)
		for i := 0; ends && i < len(c.Status.ReservedFor); i++ {
			user := c.Status.ReservedFor[i]
			pod, err := u.pods.Pods(c.Namespace).Get(user.Name)
			if err == nil && pod.UID == user.UID && pod.Spec.NodeName != "" && pod.DeletionTimestamp == nil && !podstate.Finished(pod) {
				noLaterThan(due, pod, at)
			}
		}
	}
	return due
}

func noLaterThan(due map[*corev1.Pod]time.Time, pod *corev1.Pod, at time.Time) {
	if earlier, ok := due[pod]; !ok || at.Before(earlier) {
		due[pod] = at
	}
}

// endOf returns when a claim stops tolerating the first of the taints of its devices.
func endOf(c *claim, taintsOf func(device) []resourcev1.DeviceTaint) (at time.Time, ends bool) {
	var times []time.Time
	for _, result := range ptr.Deref(c.Status.Allocation, resourcev1.AllocationResult{}).Devices.Results {
		for _, taint := range taintsOf(device{result.Driver, result.Pool, result.Device}) {
			if grace, limited := tolerance(result.Tolerations, taint); limited {
				times = append(times, ptr.Deref(taint.TimeAdded, metav1.Time{}).Add(grace))
			}
		}
	}
	if len(times) == 0 {
		return at, false
	}
	return slices.MinFunc(times, time.Time.Compare), true
}

func tolerance(tolerations []resourcev1.DeviceToleration, taint resourcev1.DeviceTaint) (grace time.Duration, limited bool) {
	const century = 100 * 365 * 24 * 3600 // more would overflow
	taint.Effect = resourcev1.DeviceTaintEffectNoExecute
	for _, t := range tolerations {
		if !resourceclaim.ToleratesTaint(t, taint) {
			continue
		}
		if t.TolerationSeconds == nil {
			return 0, false
		}
		grace = max(grace, time.Duration(min(max(*t.TolerationSeconds, 0), century))*time.Second)
	}
	return grace, true
}

func planEvictions(u users, own map[device][]resourcev1.DeviceTaint, rules []*resourcev1.DeviceTaintRule, now time.Time) (actions []loop.Action) {
	due := u.expelled(func(d device) []resourcev1.DeviceTaint { return own[d] })
	var reports []loop.Action
	for _, rule := range rules {
		concerned := u.expelled(func(d device) []resourcev1.DeviceTaint {
			if !selects(rule, d) {
				return nil
			}
			return []resourcev1.DeviceTaint{rule.Spec.Taint}
		})
		for pod, at := range concerned {
			if rule.Spec.Taint.Effect == resourcev1.DeviceTaintEffectNoExecute {
				noLaterThan(due, pod, at)
			}
		}
		reports = append(reports, reportOn(rule, len(concerned), now)...)
	}
	for _, pod := range slices.SortedFunc(maps.Keys(due), func(a, b *corev1.Pod) int { return cmp.Compare(a.UID, b.UID) }) {
		if now.Before(due[pod]) {
			actions = append(actions, loop.WakeAt(due[pod]))
		} else if marked := podstate.Doomed(pod, "DeletionByDeviceTaintManager", "Device Taint manager: deleting due to NoExecute taint", now); marked != nil {
			actions = append(actions, loop.UpdateStatus(marked))
		} else {
			actions = append(actions, loop.Delete(pod).Reporting(loop.Event{About: pod, Reason: "DeviceTaintManagerEviction", Message: "Marking for deletion"}))
		}
	}
	return append(actions, reports...)
}

// reportOn keeps a rule's condition current. One that evicts nothing is told once what NoExecute would do.
func reportOn(rule *resourcev1.DeviceTaintRule, pods int, now time.Time) []loop.Action {
	condition := metav1.Condition{
		Type: resourcev1.DeviceTaintConditionEvictionInProgress, Status: metav1.ConditionFalse, ObservedGeneration: rule.Generation,
		LastTransitionTime: metav1.NewTime(now), Reason: "Completed", Message: "No pod is left to evict.",
	}
	switch old := meta.FindStatusCondition(rule.Status.Conditions, condition.Type); {
	case rule.Spec.Taint.Effect != resourcev1.DeviceTaintEffectNoExecute:
		if old != nil && old.ObservedGeneration == rule.Generation {
			return nil
		}
		condition.Reason, condition.Message = "NoEffect", fmt.Sprintf("The effect NoExecute would evict %d pod(s).", pods)
	case pods > 0:
		condition.Status, condition.Reason, condition.Message = metav1.ConditionTrue, "PodsPendingEviction", fmt.Sprintf("%d pod(s) are still to be evicted.", pods)
	}
	if rule = rule.DeepCopy(); !meta.SetStatusCondition(&rule.Status.Conditions, condition) {
		return nil
	}
	return []loop.Action{loop.UpdateStatus(rule)}
}
