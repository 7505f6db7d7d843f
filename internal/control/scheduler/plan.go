package scheduler

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/podstate"
)

func plan(pods []*corev1.Pod, nodes []*corev1.Node, now time.Time) []loop.Action {
	hosts := newHosts(nodes, pods)
	queue := slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return !waiting(pod) })
	slices.SortFunc(queue, func(a, b *corev1.Pod) int {
		return cmp.Or(
			cmp.Compare(corev1helpers.PodPriority(b), corev1helpers.PodPriority(a)),
			a.CreationTimestamp.Compare(b.CreationTimestamp.Time),
			cmp.Compare(a.Name, b.Name),
		)
	})
	var bindings, refusals []loop.Action
	for _, pod := range queue {
		best, why := choose(pod, hosts)
		if best == nil {
			refusals = append(refusals, unschedulable(pod, why, now)...)
			continue
		}
		best.add(pod)
		bindings = append(bindings, loop.Bind(pod, best.Name).Reporting(loop.Event{
			About: pod, Reason: "Scheduled", Message: fmt.Sprintf("Successfully assigned %s/%s to %s", pod.Namespace, pod.Name, best.Name),
		}))
	}
	return append(bindings, refusals...)
}

// choose returns the best host for the pod, or else why there is none.
func choose(pod *corev1.Pod, hosts []*host) (best *host, why string) {
	wanted := requestsOf(pod)
	refused := map[string]int{}
	var bestScore float64
	for _, h := range hosts {
		reasons := h.refuses(pod, wanted)
		for _, reason := range reasons {
			refused[reason]++
		}
		if len(reasons) > 0 {
			continue
		}
		if score := h.score(pod, wanted); best == nil || score > bestScore {
			best, bestScore = h, score
		}
	}
	if best != nil {
		return best, ""
	}
	if len(hosts) == 0 {
		return nil, "no nodes available to schedule pods"
	}
	var counts []string
	for reason, n := range refused {
		counts = append(counts, fmt.Sprintf("%d %s", n, reason))
	}
	slices.Sort(counts)
	return nil, fmt.Sprintf("0/%d nodes are available: %s.", len(hosts), strings.Join(counts, ", "))
}

// unschedulable puts the reason in the pod's status, unless it is there already.
func unschedulable(pod *corev1.Pod, why string, now time.Time) []loop.Action {
	if c := podstate.Condition(&pod.Status, corev1.PodScheduled); c != nil && c.Message == why {
		return nil
	}
	updated := pod.DeepCopy()
	updated.Status.Conditions = append(
		slices.DeleteFunc(updated.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodScheduled }),
		corev1.PodCondition{
			Type: corev1.PodScheduled, Status: corev1.ConditionFalse,
			Reason: corev1.PodReasonUnschedulable, Message: why, LastTransitionTime: metav1.NewTime(now),
		})
	return []loop.Action{loop.UpdateStatus(updated).Reporting(loop.Event{
		About: pod, Type: corev1.EventTypeWarning, Reason: "FailedScheduling", Message: why,
	})}
}
