package agent

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/node/podspec"
)

// restarts tells whether a run that has exited is to be followed by another.
func (v *view) restarts(c *corev1.Container, r run) bool {
	switch {
	case v.ephemeral(c.Name) != nil:
		return false
	case r.round < v.round || ruling(c, r) != "":
		return true
	case v.superseded(c, r) && !r.lost && storedStatus(v.pod, c.Name).State.Terminated == nil && (!v.isInit(c.Name) || v.isSidecar(c)):
		return true // it was stopped to make way
	}
	policy := corev1.RestartPolicy(ptr.Deref(c.RestartPolicy, corev1.ContainerRestartPolicy(v.pod.Spec.RestartPolicy)))
	if policy == corev1.RestartPolicyAlways && (!v.isInit(c.Name) || v.isSidecar(c)) {
		return true
	}
	return policy != corev1.RestartPolicyNever && r.exitCode != 0
}

// superseded tells whether a run is of an earlier form of its container.
func (v *view) superseded(c *corev1.Container, r run) bool {
	return r.image != c.Image || v.outgrown(c, r)
}

// ruling returns the action of the first of a container's rules that a run's exit code matches.
func ruling(c *corev1.Container, r run) corev1.ContainerRestartRuleAction {
	for _, rule := range c.RestartPolicyRules {
		if codes := rule.ExitCodes; r.exited() && codes != nil && slices.Contains(codes.Values, r.exitCode) == (codes.Operator == corev1.ContainerRestartRuleOnExitCodesOpIn) {
			return rule.Action
		}
	}
	return ""
}

// countRounds sets v.round. A pod begins a new round, from its first init
// container, when a run of the present one ends in RestartAllContainers.
func (v *view) countRounds() {
	var lastExit time.Time // of those that the sidecars serve
	for c := range podspec.Containers(&v.pod.Spec) {
		r, _ := v.last(c.Name)
		if v.round = max(v.round, r.round); r.exited() && !v.isSidecar(c) && v.ephemeral(c.Name) == nil && r.finished.After(lastExit) {
			lastExit = r.finished
		}
	}
	for c := range podspec.Containers(&v.pod.Spec) {
		r, _ := v.last(c.Name)
		if r.round != v.round || ruling(c, r) != corev1.ContainerRestartRuleActionRestartAllContainers {
			continue
		}
		if dismissed := v.isSidecar(c) && v.outcome() != "" && !r.finished.Before(lastExit); !dismissed {
			v.round++
			return
		}
	}
}

// straggles tells whether a container still runs from an earlier round.
func (v *view) straggles(c *corev1.Container) bool {
	r, _ := v.last(c.Name)
	return r.running() && r.round < v.round && v.ephemeral(c.Name) == nil
}

// regrouping tells whether the pod waits for such a container.
func (v *view) regrouping() bool {
	return v.round > 0 && slices.ContainsFunc(slices.Collect(podspec.Containers(&v.pod.Spec)), v.straggles)
}
