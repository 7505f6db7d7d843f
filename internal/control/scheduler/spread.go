package scheduler

import (
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
)

// A spread is a topology spread constraint, with the pods that it counts.
type spread struct {
	corev1.TopologySpreadConstraint
	namespace string
	pods      labels.Selector
	self      int // 1 if the candidate itself counts
	eligible  map[*host]bool
	counts    map[string]int // by domain; every eligible one is there
	// least is the smallest count, or -1 when it has to be found again.
	least int
}

func (c *candidate) newSpread(constraint corev1.TopologySpreadConstraint, hosts []*host) *spread {
	s := &spread{
		TopologySpreadConstraint: constraint, namespace: c.Namespace, pods: selectorOf(constraint.LabelSelector),
		eligible: map[*host]bool{}, counts: map[string]int{}, least: -1,
	}
	for _, key := range constraint.MatchLabelKeys {
		if value, ok := c.Labels[key]; ok {
			same, _ := labels.SelectorFromValidatedSet(labels.Set{key: value}).Requirements()
			s.pods = s.pods.Add(same...)
		}
	}
	if s.pods.Matches(labels.Set(c.Labels)) {
		s.self = 1
	}
	const honor, ignore = corev1.NodeInclusionPolicyHonor, corev1.NodeInclusionPolicyIgnore
	for _, h := range hosts {
		unlabelled := slices.ContainsFunc(c.Spec.TopologySpreadConstraints, func(other corev1.TopologySpreadConstraint) bool {
			_, ok := h.Labels[other.TopologyKey]
			return !ok && other.WhenUnsatisfiable == s.WhenUnsatisfiable
		})
		if !unlabelled && (ptr.Deref(s.NodeAffinityPolicy, honor) == ignore || c.selects(h)) && (ptr.Deref(s.NodeTaintsPolicy, ignore) == ignore || c.toleratesAll(h)) {
			s.eligible[h], s.counts[h.Labels[s.TopologyKey]] = true, 0
		}
	}
	return s
}

func (s *spread) count(h *host, other *resident, n int) {
	if other.Namespace == s.namespace && other.DeletionTimestamp == nil && s.eligible[h] && s.pods.Matches(labels.Set(other.Labels)) {
		s.counts[h.Labels[s.TopologyKey]] += n
		s.least = -1
	}
}

func (s *spread) refusal(h *host) string {
	const reason = "node(s) didn't match pod topology spread constraints"
	if s.WhenUnsatisfiable != corev1.DoNotSchedule {
		return ""
	}
	value, labelled := h.Labels[s.TopologyKey]
	if !labelled {
		return reason + " (missing required label)"
	}
	if s.counts[value]+s.self-s.smallest() > int(s.MaxSkew) {
		return reason
	}
	return ""
}

func (s *spread) smallest() int {
	if len(s.counts) < int(ptr.Deref(s.MinDomains, 1)) {
		return 0
	}
	if s.least < 0 {
		s.least = math.MaxInt
		for _, n := range s.counts {
			s.least = min(s.least, n)
		}
	}
	return s.least
}

// crowding is how much a constraint that is only a wish speaks against a host.
func (s *spread) crowding(h *host) float64 {
	value, labelled := h.Labels[s.TopologyKey]
	switch {
	case s.WhenUnsatisfiable == corev1.DoNotSchedule:
		return 0
	case labelled:
		return float64(s.counts[value])
	}
	most := 0
	for _, n := range s.counts {
		most = max(most, n)
	}
	return float64(most + 1)
}
