package daemonset

import (
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// roll begins to update as many nodes as the strategy allows. A node whose pod
// is unavailable has nothing to lose, and is updated outside the budget. Only
// eligible nodes count, so one that the new template does not fit holds no slot.
func (f *fleet) roll(status appsv1.DaemonSetStatus) {
	if f.Spec.UpdateStrategy.Type == appsv1.OnDeleteDaemonSetStrategyType {
		return
	}
	budget := f.budget(status)
	for _, p := range f.posts {
		if p.fit != eligible || p.stale == nil || p.fresh != nil {
			continue
		}
		available := f.available(p.stale)
		switch {
		case available && budget <= 0:
			continue
		case !f.surges():
			f.remove(p.stale)
		case len(p.others) == 0: // or else the last attempt has yet to be cleared away
			f.start = append(f.start, p.node)
		}
		if available {
			budget--
		}
	}
}

// budget returns on how many more nodes an available pod may be replaced now.
func (f *fleet) budget(status appsv1.DaemonSetStatus) int {
	nodes := int(status.DesiredNumberScheduled)
	if !f.surges() {
		limit := 1
		if rolling := f.Spec.UpdateStrategy.RollingUpdate; rolling != nil {
			limit = max(scaled(rolling.MaxUnavailable, nodes), 1)
		}
		return limit - int(status.NumberUnavailable)
	}
	budget := scaled(f.Spec.UpdateStrategy.RollingUpdate.MaxSurge, nodes)
	for _, p := range f.posts {
		// A new pod holds its slot until it is available and alone.
		if p.fit == eligible && p.fresh != nil && (p.stale != nil || !f.available(p.fresh)) {
			budget--
		}
	}
	return budget
}

func (f *fleet) surges() bool {
	strategy := f.Spec.UpdateStrategy
	return strategy.Type != appsv1.OnDeleteDaemonSetStrategyType && strategy.RollingUpdate != nil && scaled(strategy.RollingUpdate.MaxSurge, 100) > 0
}

// scaled resolves a number or a percentage of the nodes, rounding up.
func scaled(amount *intstr.IntOrString, nodes int) int {
	n, _ := intstr.GetScaledValueFromIntOrPercent(amount, nodes, true) // zero if absent
	return n
}
