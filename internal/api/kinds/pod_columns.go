package kinds

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cluster.local/proa/internal/api/podspec"
)

func podColumns() []column[*corev1.Pod] {
	return columns(
		text("Ready", podReadiness), text("Status", podState), text("Restarts", podRestarts),
		text("IP", func(p *corev1.Pod) string { return orNone(p.Status.PodIP) }).wide(),
		text("Node", func(p *corev1.Pod) string { return orNone(p.Spec.NodeName) }).wide(),
		text("Nominated Node", func(p *corev1.Pod) string { return orNone(p.Status.NominatedNodeName) }).wide(),
		text("Readiness Gates", podGates).wide())
}

func podCondition(p *corev1.Pod, want corev1.PodConditionType) corev1.PodCondition {
	for _, c := range p.Status.Conditions {
		if c.Type == want {
			return c
		}
	}
	return corev1.PodCondition{}
}

func podIs(p *corev1.Pod, want corev1.PodConditionType) bool {
	return podCondition(p, want).Status == corev1.ConditionTrue
}

func isSidecar(p *corev1.Pod, name string) bool {
	return slices.ContainsFunc(p.Spec.InitContainers, func(c corev1.Container) bool { return c.Name == name && podspec.IsSidecar(&c) })
}

// lasting returns the statuses of the containers that run as long as the pod.
func lasting(p *corev1.Pod) []corev1.ContainerStatus {
	sidecars := slices.DeleteFunc(slices.Clone(p.Status.InitContainerStatuses), func(s corev1.ContainerStatus) bool { return !isSidecar(p, s.Name) })
	return append(sidecars, p.Status.ContainerStatuses...)
}

func podReadiness(p *corev1.Pod) string {
	ready, total := 0, len(p.Spec.Containers)
	for i := range p.Spec.InitContainers {
		if podspec.IsSidecar(&p.Spec.InitContainers[i]) {
			total++
		}
	}
	for _, s := range lasting(p) {
		if s.Ready && s.State.Running != nil {
			ready++
		}
	}
	return fmt.Sprintf("%d/%d", ready, total)
}

// podState is the one word that best says what a pod is doing.
func podState(p *corev1.Pod) string {
	finished := p.Status.Phase == corev1.PodSucceeded || p.Status.Phase == corev1.PodFailed
	switch {
	case p.DeletionTimestamp != nil && !finished:
		return "Terminating"
	case podCondition(p, corev1.PodScheduled).Reason == corev1.PodReasonSchedulingGated:
		return corev1.PodReasonSchedulingGated
	}
	return cmp.Or(initState(p), containersState(p), p.Status.Reason, string(p.Status.Phase))
}

// initState describes the init container that the pod is waiting for, if any.
func initState(p *corev1.Pod) string {
	if podIs(p, corev1.PodInitialized) {
		return ""
	}
	for i, s := range p.Status.InitContainerStatuses {
		succeeded := s.State.Terminated != nil && s.State.Terminated.ExitCode == 0
		if succeeded || isSidecar(p, s.Name) && s.Started != nil && *s.Started {
			continue
		}
		if why := whyStopped(s.State); why != "" && why != "PodInitializing" {
			return "Init:" + why
		}
		return fmt.Sprintf("Init:%d/%d", i, len(p.Spec.InitContainers))
	}
	return ""
}

// containersState describes the first container that is not running, if any.
func containersState(p *corev1.Pod) string {
	state, running := "", false
	for _, s := range p.Status.ContainerStatuses {
		if why := whyStopped(s.State); why != "" && (state == "" || state == "Completed") {
			state = why
		}
		running = running || s.Ready && s.State.Running != nil
	}
	switch {
	case state != "Completed" || !running:
		return state
	case podIs(p, corev1.PodReady):
		return "Running"
	}
	return "NotReady"
}

func whyStopped(state corev1.ContainerState) string {
	switch end := state.Terminated; {
	case state.Waiting != nil:
		return state.Waiting.Reason
	case end == nil:
		return ""
	case end.Signal != 0:
		return cmp.Or(end.Reason, fmt.Sprintf("Signal:%d", end.Signal))
	default:
		return cmp.Or(end.Reason, fmt.Sprintf("ExitCode:%d", end.ExitCode))
	}
}

func podRestarts(p *corev1.Pod) string {
	statuses := lasting(p)
	if initState(p) != "" {
		statuses = p.Status.InitContainerStatuses
	}
	var count int32
	var last time.Time
	for _, s := range statuses {
		count += s.RestartCount
		if end := s.LastTerminationState.Terminated; end != nil && end.FinishedAt.After(last) {
			last = end.FinishedAt.Time
		}
	}
	if count == 0 || last.IsZero() {
		return fmt.Sprint(count)
	}
	return fmt.Sprintf("%d (%s ago)", count, age(last))
}

func podGates(p *corev1.Pod) string {
	if len(p.Spec.ReadinessGates) == 0 {
		return orNone("")
	}
	open := 0
	for _, gate := range p.Spec.ReadinessGates {
		if podIs(p, gate.ConditionType) {
			open++
		}
	}
	return fmt.Sprintf("%d/%d", open, len(p.Spec.ReadinessGates))
}
