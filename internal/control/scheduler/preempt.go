package scheduler

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/podstate"
)

// A clearance is the pods that would have to leave a host.
type clearance struct {
	host     *host
	victims  []*resident // the most important first
	breaches int         // of disruption budgets
}

// preempt makes room at the cost of lesser pods, if it can. It returns the node
// on which room is being made, and the steps that make it.
func (p planner) preempt(c *candidate) (nominated string, actions []loop.Action) {
	if ptr.Deref(c.Spec.PreemptionPolicy, corev1.PreemptLowerPriority) == corev1.PreemptNever {
		return "", nil
	}
	var options []clearance
	for _, h := range p.hosts {
		if option, ok := p.clear(c, h); ok && h.Name == c.Status.NominatedNodeName {
			options = []clearance{option} // what has been begun is finished
			break
		} else if ok {
			options = append(options, option)
		}
	}
	if len(options) == 0 {
		return "", nil
	}
	best := slices.MinFunc(options, func(a, b clearance) int {
		return cmp.Or(cmp.Compare(a.breaches, b.breaches), cmp.Compare(a.victims[0].priority, b.victims[0].priority), cmp.Compare(len(a.victims), len(b.victims)))
	})
	for _, victim := range best.victims {
		if victim.DeletionTimestamp != nil {
			continue
		}
		if marked := podstate.Doomed(victim.Pod, corev1.PodReasonPreemptionByScheduler, "default-scheduler: preempting to accommodate a higher priority pod", p.now); marked != nil {
			actions = append(actions, loop.UpdateStatus(marked))
		} else {
			actions = append(actions, loop.Delete(victim.Pod).Reporting(loop.Event{
				About: victim.Pod, Reason: "Preempted", Message: fmt.Sprintf("Preempted by pod %s on node %s", c.UID, best.host.Name),
			}))
		}
	}
	return best.host.Name, actions
}

// clear finds the least that must leave a host for the pod to fit: it takes out
// every lesser pod, and lets back in all that it can, the most deserving first.
// The host is as it was afterwards.
func (p planner) clear(c *candidate, h *host) (option clearance, possible bool) {
	lesser := slices.DeleteFunc(slices.Clone(h.residents), func(r *resident) bool { return r.priority >= c.priority })
	if len(lesser) == 0 || c.unsuitable(h) != "" {
		return option, false
	}
	takeOut := func(r *resident) { h.remove(r); c.count(h, r, -1) }
	letIn := func(r *resident) { h.add(r); c.count(h, r, 1) }
	for _, r := range lesser {
		takeOut(r)
	}
	option = clearance{host: h, victims: lesser}
	defer func() {
		for _, r := range option.victims {
			letIn(r)
		}
	}()
	if len(c.refusals(h)) > 0 {
		return option, false
	}
	slices.SortFunc(lesser, byImportance)
	guarded := p.guarded(lesser)
	claim := func(r *resident) int {
		switch {
		case r.DeletionTimestamp != nil:
			return 0
		case guarded[r]:
			return 2
		}
		return 1
	}
	slices.SortStableFunc(lesser, func(a, b *resident) int { return cmp.Compare(claim(b), claim(a)) })
	option.victims = nil
	for _, r := range lesser {
		if letIn(r); len(c.refusals(h)) > 0 {
			takeOut(r)
			if option.victims = append(option.victims, r); guarded[r] {
				option.breaches++
			}
		}
	}
	slices.SortFunc(option.victims, byImportance)
	return option, len(option.victims) > 0
}

func byImportance(a, b *resident) int {
	return cmp.Or(cmp.Compare(b.priority, a.priority), a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
}

// guarded returns the pods whose loss would break a budget, if the least
// important used up what it allows.
func (p planner) guarded(pods []*resident) map[*resident]bool {
	guarded := map[*resident]bool{}
	for _, budget := range p.budgets() {
		allowed, selector := budget.Status.DisruptionsAllowed, selectorOf(budget.Spec.Selector)
		for _, r := range slices.Backward(pods) {
			if r.Namespace == budget.Namespace && r.DeletionTimestamp == nil && selector.Matches(labels.Set(r.Labels)) {
				allowed--
				guarded[r] = guarded[r] || allowed < 0
			}
		}
	}
	return guarded
}
