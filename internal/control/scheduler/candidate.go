package scheduler

import (
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
)

// A candidate is a waiting pod, ready to be tried on each host.
type candidate struct {
	*resident
	needs     []need
	required  nodeaffinity.RequiredNodeAffinity
	preferred *nodeaffinity.PreferredSchedulingTerms
	company   *company
	spreads   []*spread
	orders    []Order
}

type need struct {
	name   corev1.ResourceName
	amount int64
}

func newCandidate(pod *corev1.Pod, hosts []*host, namespace func(string) labels.Set) *candidate {
	c := &candidate{resident: newResident(pod), required: nodeaffinity.GetRequiredNodeAffinity(pod)}
	for name, amount := range c.requests {
		if amount > 0 {
			c.needs = append(c.needs, need{name, amount})
		}
	}
	if a := pod.Spec.Affinity; a != nil && a.NodeAffinity != nil {
		c.preferred, _ = nodeaffinity.NewPreferredSchedulingTerms(a.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	c.company = newCompany(c.resident, namespace)
	for _, constraint := range pod.Spec.TopologySpreadConstraints {
		c.spreads = append(c.spreads, c.newSpread(constraint, hosts))
	}
	for _, h := range hosts {
		// A pod with no wishes about others is concerned only with those that have some.
		others := h.opinionated
		if len(c.terms)+len(c.spreads) > 0 {
			others = h.residents
		}
		for _, other := range others {
			c.count(h, other, 1)
		}
	}
	return c
}

func (c *candidate) count(h *host, other *resident, n int) {
	c.company.count(h, other, n)
	for _, s := range c.spreads {
		s.count(h, other, n)
	}
}

// refusals says why the pod cannot run on a host, in upstream's words.
func (c *candidate) refusals(h *host) []string {
	reasons := c.misfits(h)
	if len(reasons) == 0 {
		if reason := c.unsupplied(h); reason != "" {
			return []string{reason}
		}
	}
	return reasons
}

// misfits are the refusals that no supplier is asked for.
func (c *candidate) misfits(h *host) (reasons []string) {
	if reason := c.unsuitable(h); reason != "" {
		return []string{reason}
	}
	if slices.ContainsFunc(c.ports, h.portTaken) {
		return []string{"node(s) didn't have free ports for the requested pod ports"}
	}
	for _, n := range c.needs {
		switch {
		case n.amount <= h.free[n.name], c.covered(h, n.name):
		case n.name == corev1.ResourcePods:
			reasons = append(reasons, "Too many pods")
		default:
			reasons = append(reasons, "Insufficient "+string(n.name))
		}
	}
	for i := 0; len(reasons) == 0 && i < len(c.spreads); i++ {
		if reason := c.spreads[i].refusal(h); reason != "" {
			return []string{reason}
		}
	}
	if reason := c.company.refusal(h); len(reasons) == 0 && reason != "" {
		return []string{reason}
	}
	return reasons
}

// unsuitable is the refusal that no removal of pods would change.
func (c *candidate) unsuitable(h *host) string {
	switch {
	case h.Spec.Unschedulable && !c.tolerates(corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}):
		return "node(s) were unschedulable"
	case !c.toleratesAll(h), !h.ready && !c.tolerates(corev1.Taint{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule}):
		return "node(s) had untolerated taint(s)"
	case !c.selects(h):
		return "node(s) didn't match Pod's node affinity/selector"
	}
	return ""
}

func (c *candidate) selects(h *host) bool {
	matches, _ := c.required.Match(h.Node)
	return matches
}

func (c *candidate) toleratesAll(h *host) bool {
	return !slices.ContainsFunc(h.Spec.Taints, func(taint corev1.Taint) bool {
		return taint.Effect != corev1.TaintEffectPreferNoSchedule && !c.tolerates(taint)
	})
}

func (c *candidate) tolerates(taint corev1.Taint) bool {
	return slices.ContainsFunc(c.Spec.Tolerations, func(t corev1.Toleration) bool { return t.ToleratesTaint(klog.Background(), &taint, false) })
}

// scores rates the hosts that have room for the pod. Each wish is scaled from the
// worst host to the best and weighted as upstream weights it; the share of the
// node that would stay free counts least.
func (c *candidate) scores(hosts []*host) []float64 {
	scores, raw := make([]float64, len(hosts)), make([]float64, len(hosts))
	for _, wish := range []struct {
		weight float64
		rate   func(*host) float64
	}{{3, c.untainted}, {2, c.nodeLiking}, {2, c.podLiking}, {2, c.roominess}} {
		low, high := math.Inf(1), math.Inf(-1)
		for i, h := range hosts {
			raw[i] = wish.rate(h)
			low, high = min(low, raw[i]), max(high, raw[i])
		}
		for i := 0; i < len(hosts) && high > low; i++ {
			scores[i] += wish.weight * (raw[i] - low) / (high - low)
		}
	}
	weighed := [...]corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourcePods}
	for _, name := range weighed {
		asked := c.requests[name]
		for i, h := range hosts {
			scores[i] += float64(h.free[name]-asked) / float64(max(h.total[name], 1)) / float64(len(weighed))
		}
	}
	return scores
}

func (c *candidate) untainted(h *host) (rate float64) {
	for _, taint := range h.Spec.Taints {
		if !c.tolerates(taint) {
			rate--
		}
	}
	return rate
}

func (c *candidate) nodeLiking(h *host) float64 {
	if c.preferred == nil {
		return 0
	}
	return float64(c.preferred.Score(h.Node))
}

func (c *candidate) podLiking(h *host) float64 { return float64(c.company.sum(c.company.liking, h)) }

// roominess follows the pod's own soft constraints. Without any, and without a
// stronger wish, it keeps the pods of one controller apart.
func (c *candidate) roominess(h *host) (rate float64) {
	for _, s := range c.spreads {
		rate -= s.crowding(h)
	}
	if len(c.spreads) == 0 && c.owner != "" && c.Spec.Affinity == nil {
		rate -= float64(h.siblings[c.owner])
	}
	return rate
}
