package scheduler

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/podstate"
)

const (
	// podsPerPlan bounds how long a new, important pod waits behind a flood.
	podsPerPlan = 500
	// enoughHosts is how many fitting nodes are compared. In a large cluster each
	// pod begins its search somewhere else, so that all nodes get their turn.
	enoughHosts = 100
	// namesPerReason bounds the message of a pod that a large cluster refuses.
	namesPerReason = 20
)

// A planner places pods on hosts, which it changes as it goes.
type planner struct {
	hosts     []*host // by name
	now       time.Time
	namespace func(name string) labels.Set
	budgets   func() []policyv1.PodDisruptionBudget
	orders    func(*corev1.Pod) []Order // nil without suppliers
	// awaiting has the pods that have a node and wait for supplies there. They keep their
	// place before their equals, since a volume that is being made cannot follow them elsewhere.
	awaiting map[types.UID]bool
	// hopeless tells that nothing has happened since the pod last fitted nowhere.
	hopeless func(*corev1.Pod) bool
}

// plan returns what to do, and the pods for which nothing can be done.
func (p planner) plan(queue []*corev1.Pod) (actions []loop.Action, stuck []*corev1.Pod) {
	slices.SortFunc(queue, func(a, b *corev1.Pod) int {
		return cmp.Or(
			cmp.Compare(corev1helpers.PodPriority(b), corev1helpers.PodPriority(a)),
			cmp.Compare(p.turn(a), p.turn(b)),
			cmp.Compare(b.Status.NominatedNodeName, a.Status.NominatedNodeName),
			a.CreationTimestamp.Compare(b.CreationTimestamp.Time),
			cmp.Compare(a.Name, b.Name),
		)
	})
	var later, supplying []loop.Action // a step that fails must keep no other pod from being bound
	tried := 0
	for _, pod := range queue {
		if p.hopeless(pod) {
			p.reserve(pod, pod.Status.NominatedNodeName)
			stuck = append(stuck, pod)
			continue
		}
		if tried++; tried > podsPerPlan {
			continue // the writes of this plan bring the next
		}
		c := newCandidate(pod, p.hosts, p.namespace)
		if p.orders != nil {
			c.orders = p.orders(pod)
		}
		chosen, refused := p.choose(c)
		if chosen != nil {
			chosen.add(c.resident)
			if steps, ready := c.take(chosen); !ready {
				p.awaiting[pod.UID] = true
				if supplying = append(supplying, steps...); !slices.ContainsFunc(steps, func(step loop.Action) bool { return step.Object != nil }) {
					tried-- // it only waits
				}
				continue
			}
			delete(p.awaiting, pod.UID)
			actions = append(actions, loop.Bind(pod, chosen.Name).Reporting(loop.Event{
				About: pod, Reason: "Scheduled", Message: fmt.Sprintf("Successfully assigned %s/%s to %s", pod.Namespace, pod.Name, chosen.Name),
			}))
			continue
		}
		nominated, evictions := p.preempt(c)
		p.reserve(pod, nominated)
		steps := append(p.unschedulable(pod, p.explain(refused), nominated), evictions...)
		undo := c.unplaced()
		if later, supplying = append(later, steps...), append(supplying, undo...); len(steps)+len(undo) == 0 {
			stuck, tried = append(stuck, pod), tried-1
		}
	}
	if len(later) > 0 {
		later = append(later, loop.WakeAt(p.now))
	}
	return slices.Concat(actions, later, supplying), stuck
}

func (p planner) turn(pod *corev1.Pod) int {
	if p.awaiting[pod.UID] {
		return 0
	}
	return 1
}

// choose returns the best host, or else the names of the nodes by their reason for refusing.
func (p planner) choose(c *candidate) (chosen *host, refused map[string][]string) {
	if h := p.host(cmp.Or(pinnedTo(c.Pod), c.Status.NominatedNodeName)); h != nil && len(c.refusals(h)) == 0 {
		return h, nil
	}
	fitting, first, enough := make([]*host, 0, enoughHosts), 0, enoughHosts
	if c.preferred != nil || len(c.company.liking) > 0 {
		enough = len(p.hosts) // the one that it likes may be anywhere
	} else if len(p.hosts) > enough {
		first = int(crc32.ChecksumIEEE([]byte(c.UID)) % uint32(len(p.hosts)))
	}
	refused = map[string][]string{}
	for i := 0; i < len(p.hosts) && chosen == nil; i++ {
		h := p.hosts[(first+i)%len(p.hosts)]
		reasons := c.misfits(h)
		for _, reason := range reasons {
			refused[reason] = append(refused[reason], h.Name)
		}
		if len(reasons) == 0 {
			fitting = append(fitting, h)
		}
		if len(fitting) == enough || len(fitting) > 0 && i == len(p.hosts)-1 {
			chosen, fitting = c.best(fitting, refused), fitting[:0]
		}
	}
	return chosen, refused
}

// pinnedTo returns the only node that a pod's affinity can match, if it names one
// as a DaemonSet's pods do. There is such a pod for each node, so none should try them all.
func pinnedTo(pod *corev1.Pod) string {
	affinity := pod.Spec.Affinity
	if affinity == nil || affinity.NodeAffinity == nil {
		return ""
	}
	if required := affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution; required != nil && len(required.NodeSelectorTerms) == 1 {
		for _, field := range required.NodeSelectorTerms[0].MatchFields {
			if field.Key == metav1.ObjectNameField && field.Operator == corev1.NodeSelectorOpIn && len(field.Values) == 1 {
				return field.Values[0]
			}
		}
	}
	return ""
}

func (p planner) host(name string) *host {
	if i, ok := slices.BinarySearchFunc(p.hosts, name, func(h *host, name string) int { return cmp.Compare(h.Name, name) }); ok {
		return p.hosts[i]
	}
	return nil
}

// reserve keeps the room that is being made for a pod from the lesser pods after it.
func (p planner) reserve(pod *corev1.Pod, node string) {
	if h := p.host(node); h != nil {
		h.add(newResident(pod))
	}
}

// explain begins as upstream's message does, and goes on to name the nodes.
func (p planner) explain(refused map[string][]string) string {
	if len(p.hosts) == 0 {
		return "no nodes available to schedule pods"
	}
	var counts, names []string
	for _, reason := range slices.Sorted(maps.Keys(refused)) {
		nodes := slices.Sorted(slices.Values(refused[reason]))
		counts = append(counts, fmt.Sprintf("%d %s", len(nodes), reason))
		if more := len(nodes) - namesPerReason; more > 0 {
			nodes = append(nodes[:namesPerReason], fmt.Sprintf("%d more", more))
		}
		names = append(names, strings.Join(nodes, ", ")+": "+reason)
	}
	return fmt.Sprintf("0/%d nodes are available: %s. By node: %s.", len(p.hosts), strings.Join(counts, ", "), strings.Join(names, "; "))
}

// unschedulable puts the reason in the pod's status, unless it is there already.
func (p planner) unschedulable(pod *corev1.Pod, why, nominated string) []loop.Action {
	if c := podstate.Condition(&pod.Status, corev1.PodScheduled); c != nil && c.Message == why && pod.Status.NominatedNodeName == nominated {
		return nil
	}
	updated := podstate.WithCondition(pod, corev1.PodCondition{
		Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable, Message: why,
	}, p.now)
	updated.Status.NominatedNodeName = nominated
	return []loop.Action{loop.UpdateStatus(updated).Reporting(loop.Event{
		About: pod, Type: corev1.EventTypeWarning, Reason: "FailedScheduling", Message: why,
	})}
}
