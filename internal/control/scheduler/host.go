package scheduler

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"cluster.local/proa/internal/podstate"
)

// A host is a node, with what its pods have left of it.
type host struct {
	*corev1.Node
	free corev1.ResourceList
}

// newHosts returns the nodes in order of name, less the requests of their pods.
func newHosts(nodes []*corev1.Node, pods []*corev1.Pod) []*host {
	var hosts []*host
	byName := map[string]*host{}
	for _, node := range nodes {
		h := &host{Node: node, free: corev1.ResourceList{}}
		for name, amount := range node.Status.Allocatable {
			h.free[name] = amount.DeepCopy()
		}
		hosts, byName[node.Name] = append(hosts, h), h
	}
	for _, pod := range pods {
		if h := byName[pod.Spec.NodeName]; h != nil && !podstate.Finished(pod) {
			h.add(pod)
		}
	}
	slices.SortFunc(hosts, func(a, b *host) int { return cmp.Compare(a.Name, b.Name) })
	return hosts
}

func requestsOf(pod *corev1.Pod) corev1.ResourceList {
	requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	requests[corev1.ResourcePods] = *resource.NewQuantity(1, resource.DecimalSI)
	return requests
}

func (h *host) add(pod *corev1.Pod) {
	for name, amount := range requestsOf(pod) {
		left := h.free[name]
		left.Sub(amount)
		h.free[name] = left
	}
}

// refuses returns why the pod cannot run here, in upstream's words.
func (h *host) refuses(pod *corev1.Pod, wanted corev1.ResourceList) (reasons []string) {
	if h.Spec.Unschedulable && !tolerates(pod, corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}) {
		return []string{"node(s) were unschedulable"}
	}
	if !h.ready() {
		return []string{"node(s) were not ready"}
	}
	for _, taint := range h.Spec.Taints {
		if taint.Effect != corev1.TaintEffectPreferNoSchedule && !tolerates(pod, taint) {
			return []string{"node(s) had untolerated taint(s)"}
		}
	}
	if matches, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(h.Node); !matches {
		return []string{"node(s) didn't match Pod's node affinity/selector"}
	}
	for name, amount := range wanted {
		switch {
		case amount.IsZero() || amount.Cmp(h.free[name]) <= 0:
		case name == corev1.ResourcePods:
			reasons = append(reasons, "Too many pods")
		default:
			reasons = append(reasons, "Insufficient "+string(name))
		}
	}
	return reasons
}

func (h *host) ready() bool {
	return slices.ContainsFunc(h.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

func tolerates(pod *corev1.Pod, taint corev1.Taint) bool {
	return slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
		return t.ToleratesTaint(klog.Background(), &taint, false)
	})
}

// score ranks the hosts that accept a pod: by its preferences first, and among
// equals by the share of the node that would stay free, which is below 1.
func (h *host) score(pod *corev1.Pod, wanted corev1.ResourceList) (score float64) {
	if a := pod.Spec.Affinity; a != nil && a.NodeAffinity != nil {
		if terms, err := nodeaffinity.NewPreferredSchedulingTerms(a.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution); err == nil {
			score += float64(terms.Score(h.Node))
		}
	}
	for _, taint := range h.Spec.Taints {
		if !tolerates(pod, taint) {
			score -= 100 // as much as the strongest preference
		}
	}
	weighed := []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourcePods}
	for _, name := range weighed {
		if all, free, asked := h.Status.Allocatable[name], h.free[name], wanted[name]; !all.IsZero() {
			score += (free.AsApproximateFloat64() - asked.AsApproximateFloat64()) / all.AsApproximateFloat64() / float64(len(weighed))
		}
	}
	return score
}
