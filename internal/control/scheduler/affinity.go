package scheduler

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// A term is one of a pod's wishes about other pods, within a topology domain.
type term struct {
	key        string // the node label whose values are the domains
	pods       labels.Selector
	names      []string        // of namespaces
	namespaces labels.Selector // and more of them
	repels     bool
	weight     int // 0 if it is a requirement
}

func (t term) required() bool { return t.weight == 0 }

func (t term) matches(pod *corev1.Pod, namespace func(string) labels.Set) bool {
	return t.pods.Matches(labels.Set(pod.Labels)) && (slices.Contains(t.names, pod.Namespace) || t.namespaces.Matches(namespace(pod.Namespace)))
}

// selectorOf matches nothing for a selector that is absent or broken.
func selectorOf(selector *metav1.LabelSelector) labels.Selector {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		return labels.Nothing()
	}
	return parsed
}

func termsOf(pod *corev1.Pod) (terms []term) {
	add := func(repels bool, required []corev1.PodAffinityTerm, preferred []corev1.WeightedPodAffinityTerm) {
		all := slices.Clone(preferred)
		for _, t := range required {
			all = append(all, corev1.WeightedPodAffinityTerm{PodAffinityTerm: t})
		}
		for _, weighted := range all {
			t := weighted.PodAffinityTerm
			if len(t.Namespaces) == 0 && t.NamespaceSelector == nil {
				t.Namespaces = []string{pod.Namespace}
			}
			terms = append(terms, term{t.TopologyKey, selectorOf(t.LabelSelector), t.Namespaces, selectorOf(t.NamespaceSelector), repels, int(weighted.Weight)})
		}
	}
	if affinity := pod.Spec.Affinity; affinity != nil {
		if a := affinity.PodAffinity; a != nil {
			add(false, a.RequiredDuringSchedulingIgnoredDuringExecution, a.PreferredDuringSchedulingIgnoredDuringExecution)
		}
		if a := affinity.PodAntiAffinity; a != nil {
			add(true, a.RequiredDuringSchedulingIgnoredDuringExecution, a.PreferredDuringSchedulingIgnoredDuringExecution)
		}
	}
	return terms
}

// sociable tells whether another pod's arrival can make a place for this one.
func sociable(pod *corev1.Pod) bool {
	return len(pod.Spec.TopologySpreadConstraints) > 0 || pod.Spec.Affinity != nil && pod.Spec.Affinity.PodAffinity != nil
}

// A domain is the nodes with one value of one label.
type domain struct{ key, value string }

// company is where the pods are that a candidate cares about, or that care about it.
type company struct {
	pod       *resident
	namespace func(string) labels.Set
	matching  []map[string]int // for each of the pod's terms, by the domain's value
	barred    map[domain]int   // by others' required anti-affinity
	liking    map[domain]int   // the sum of everyone's preferences
}

func newCompany(pod *resident, namespace func(string) labels.Set) *company {
	c := &company{pod: pod, namespace: namespace, barred: map[domain]int{}, liking: map[domain]int{}}
	for range pod.terms {
		c.matching = append(c.matching, map[string]int{})
	}
	return c
}

// count adds a resident of a host to the tallies, or with -1 takes it out.
func (c *company) count(h *host, other *resident, n int) {
	like := func(t term, value string) {
		if t.repels {
			c.liking[domain{t.key, value}] -= n * t.weight
		} else {
			c.liking[domain{t.key, value}] += n * t.weight
		}
	}
	for i, t := range c.pod.terms {
		if value, ok := h.Labels[t.key]; ok && t.matches(other.Pod, c.namespace) {
			c.matching[i][value] += n
			like(t, value)
		}
	}
	for _, t := range other.terms {
		if value, ok := h.Labels[t.key]; ok && t.matches(c.pod.Pod, c.namespace) {
			if like(t, value); t.repels && t.required() {
				c.barred[domain{t.key, value}] += n
			}
		}
	}
}

func (c *company) refusal(h *host) string {
	for i, t := range c.pod.terms {
		value, labelled := h.Labels[t.key]
		present := labelled && c.matching[i][value] > 0
		switch {
		case !t.required():
		case t.repels && present:
			return "node(s) didn't match pod anti-affinity rules"
		case !t.repels && !present && (!labelled || !c.founds(i)):
			return "node(s) didn't match pod affinity rules"
		}
	}
	if c.sum(c.barred, h) > 0 {
		return "node(s) didn't satisfy existing pods anti-affinity rules"
	}
	return ""
}

// founds tells whether the pod is the first of a group that wants to be together.
func (c *company) founds(i int) bool {
	for _, n := range c.matching[i] {
		if n > 0 {
			return false
		}
	}
	return c.pod.terms[i].matches(c.pod.Pod, c.namespace)
}

func (c *company) sum(tally map[domain]int, h *host) (total int) {
	if len(tally) > 0 {
		for key, value := range h.Labels {
			total += tally[domain{key, value}]
		}
	}
	return total
}
