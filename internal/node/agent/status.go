package agent

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/podstate"
)

const reasonDeadline = "DeadlineExceeded"

// A reporter renders a pod's status.
type reporter struct {
	*view
	hostIPs []string
	now     time.Time
}

// status returns the pod's status as it should read now.
func (p reporter) status() corev1.PodStatus {
	status := *p.pod.Status.DeepCopy()
	status.ObservedGeneration = p.pod.Generation
	setHostIPs(&status, p.hostIPs)
	if len(p.ips) > 0 || !p.ending(p.now) {
		setPodIPs(&status, p.ips)
	}
	if status.StartTime == nil {
		status.StartTime = ptr.To(stamp(p.now))
	}
	if p.fate.reason != "" {
		status.Reason, status.Message = p.fate.reason, p.fate.message
	}
	if p.fate.rejected {
		status.Phase = corev1.PodFailed
		return status
	}
	status.InitContainerStatuses = p.containerStatuses(p.pod.Spec.InitContainers)
	status.ContainerStatuses = p.containerStatuses(p.pod.Spec.Containers)
	status.EphemeralContainerStatuses = nil
	for _, e := range p.pod.Spec.EphemeralContainers {
		debugger := p.containerStatus(p.container(e.Name))
		debugger.Ready = false
		status.EphemeralContainerStatuses = append(status.EphemeralContainerStatuses, debugger)
	}
	if !podstate.Finished(p.pod) {
		p.setPhase(&status)
	}
	p.setConditions(&status)
	p.setPodSize(&status)
	if p.round > 0 {
		p.set(&status, corev1.AllContainersRestarting, p.regrouping(), objection{reason: "ContainerExited"})
	}
	if p.fate.disruption {
		p.set(&status, corev1.DisruptionTarget, true, objection{corev1.PodReasonTerminationByKubelet, p.fate.message})
	}
	return status
}

func setHostIPs(status *corev1.PodStatus, ips []string) {
	status.HostIP, status.HostIPs = "", nil
	for _, ip := range ips {
		status.HostIP, status.HostIPs = ips[0], append(status.HostIPs, corev1.HostIP{IP: ip})
	}
}

func setPodIPs(status *corev1.PodStatus, ips []string) {
	status.PodIP, status.PodIPs = "", nil
	for _, ip := range ips {
		status.PodIP, status.PodIPs = ips[0], append(status.PodIPs, corev1.PodIP{IP: ip})
	}
}

func (p reporter) setPhase(status *corev1.PodStatus) {
	waiting := slices.ContainsFunc(p.pod.Spec.Containers, func(c corev1.Container) bool { return len(p.runs[c.Name]) == 0 })
	switch {
	case p.ending(p.now) && len(p.shutDown()) == 0:
		status.Phase = corev1.PodSucceeded
		for _, c := range status.ContainerStatuses {
			if c.State.Terminated == nil || c.State.Terminated.ExitCode != 0 {
				status.Phase = corev1.PodFailed
			}
		}
		if p.fate.reason != "" {
			status.Phase = corev1.PodFailed
		} else if p.overdue(p.now) {
			status.Phase, status.Reason = corev1.PodFailed, reasonDeadline
			status.Message = "Pod was active on the node longer than the specified deadline"
		}
	case waiting:
		status.Phase = corev1.PodPending
	default:
		status.Phase = corev1.PodRunning
	}
}

func (p reporter) containerStatuses(containers []corev1.Container) (statuses []corev1.ContainerStatus) {
	for i := range containers {
		status := p.containerStatus(&containers[i])
		p.setSize(&status, &containers[i])
		statuses = append(statuses, status)
	}
	return statuses
}

func (p reporter) containerStatus(c *corev1.Container) corev1.ContainerStatus {
	status := corev1.ContainerStatus{Name: c.Name, Image: c.Image, Started: ptr.To(false)}
	runs := slices.DeleteFunc(slices.Clone(p.runs[c.Name]), func(r run) bool { return !r.running() && !r.exited() })
	if len(runs) == 0 {
		status.State.Waiting = p.waiting(c)
		return status
	}
	r := runs[0]
	status.ContainerID, status.Image, status.ImageID, status.RestartCount = p.url(r), r.image, r.imageID, r.attempt
	status.VolumeMounts = mountStatuses(c, r)
	if r.user != nil {
		status.User = &corev1.ContainerUser{Linux: &corev1.LinuxContainerUser{UID: r.user.Uid, GID: r.user.Gid, SupplementalGroups: r.user.SupplementalGroups}}
	}
	if len(runs) > 1 {
		status.LastTerminationState.Terminated = p.terminated(runs[1])
	}
	switch {
	case r.running():
		status.State.Running = &corev1.ContainerStateRunning{StartedAt: stamp(r.started)}
		status.Started = &r.health.Started
		status.Ready = r.health.Ready && (!p.isInit(c.Name) || p.isSidecar(c))
	case p.restarts(c, r) && !p.ending(p.now):
		status.State.Waiting, status.LastTerminationState.Terminated = p.waiting(c), p.terminated(r)
	default:
		status.State.Terminated = p.terminated(r)
		status.Ready = r.exitCode == 0 && p.isInit(c.Name) && !p.isSidecar(c)
	}
	return status
}

func mountStatuses(c *corev1.Container, r run) (statuses []corev1.VolumeMountStatus) {
	for _, m := range c.VolumeMounts {
		status := corev1.VolumeMountStatus{Name: m.Name, MountPath: m.MountPath, ReadOnly: m.ReadOnly}
		if m.ReadOnly {
			status.RecursiveReadOnly = ptr.To(corev1.RecursiveReadOnlyDisabled)
		}
		if slices.ContainsFunc(r.mounts, func(made *cri.Mount) bool {
			return made.RecursiveReadOnly && made.ContainerPath == path.Join("/", m.MountPath)
		}) {
			status.RecursiveReadOnly = ptr.To(corev1.RecursiveReadOnlyEnabled)
		}
		statuses = append(statuses, status)
	}
	return statuses
}

func (p reporter) waiting(c *corev1.Container) *corev1.ContainerStateWaiting {
	if s, ok := p.setbacks[c.Name]; ok {
		return &corev1.ContainerStateWaiting{Reason: s.reason, Message: s.message}
	}
	if next, at := p.nextStart(c); at.After(p.now) {
		return &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff", Message: fmt.Sprintf(
			"back-off %s restarting failed container=%s pod=%s_%s(%s)", backOff(next.crashes-1), c.Name, p.pod.Name, p.pod.Namespace, p.pod.UID)}
	}
	if len(p.pod.Spec.InitContainers) > 0 {
		return &corev1.ContainerStateWaiting{Reason: "PodInitializing"}
	}
	return &corev1.ContainerStateWaiting{Reason: reasonCreating}
}

func (p reporter) terminated(r run) *corev1.ContainerStateTerminated {
	return &corev1.ContainerStateTerminated{
		ContainerID: p.url(r), ExitCode: r.exitCode, Reason: r.reason, Message: r.message,
		StartedAt: stamp(r.started), FinishedAt: stamp(r.finished),
	}
}

func (p reporter) url(r run) string { return p.runtimeName + "://" + r.id }

func (p reporter) setConditions(status *corev1.PodStatus) {
	var incomplete, unready []string
	done, _ := p.initializing()
	for i, c := range status.InitContainerStatuses {
		if i >= done && !c.Ready {
			incomplete = append(incomplete, c.Name)
		}
		if !c.Ready && p.isSidecar(p.container(c.Name)) {
			unready = append(unready, c.Name)
		}
	}
	for _, c := range status.ContainerStatuses {
		if !c.Ready {
			unready = append(unready, c.Name)
		}
	}
	var uninitialized, notReady, gated objection
	if len(incomplete) > 0 && status.Phase != corev1.PodSucceeded {
		uninitialized = objection{"ContainersNotInitialized", fmt.Sprintf("containers with incomplete status: %s", incomplete)}
	}
	switch {
	case status.Phase == corev1.PodSucceeded:
		notReady.reason = "PodCompleted"
	case status.Phase == corev1.PodFailed:
		notReady.reason = "PodFailed"
	case len(unready) > 0:
		notReady = objection{"ContainersNotReady", fmt.Sprintf("containers with unready status: %s", unready)}
	}
	for _, gate := range p.pod.Spec.ReadinessGates {
		if c := podstate.Condition(status, gate.ConditionType); c == nil || c.Status != corev1.ConditionTrue {
			gated = objection{"ReadinessGatesNotReady", fmt.Sprintf("the status of pod readiness gate %q is not \"True\"", gate.ConditionType)}
		}
	}
	finished := status.Phase == corev1.PodSucceeded || status.Phase == corev1.PodFailed
	p.set(status, corev1.PodReadyToStartContainers, p.sandbox != "" && !finished, objection{})
	p.set(status, corev1.PodInitialized, uninitialized == objection{}, uninitialized)
	p.set(status, corev1.PodReady, cmp.Or(notReady, gated) == objection{}, cmp.Or(notReady, gated))
	p.set(status, corev1.ContainersReady, notReady == objection{}, notReady)
	p.set(status, corev1.PodScheduled, true, objection{})
}

// An objection is why a condition does not hold.
type objection struct{ reason, message string }

func (p reporter) set(status *corev1.PodStatus, kind corev1.PodConditionType, holds bool, why objection) {
	c := podstate.Condition(status, kind)
	if c == nil {
		status.Conditions = append(status.Conditions, corev1.PodCondition{Type: kind})
		c = &status.Conditions[len(status.Conditions)-1]
	}
	if c.Status != truth(holds) {
		c.Status, c.LastTransitionTime = truth(holds), stamp(p.now)
	}
	c.Reason, c.Message, c.ObservedGeneration = why.reason, why.message, p.pod.Generation
}

// setWhile is for a condition that is there only while it holds.
func (p reporter) setWhile(status *corev1.PodStatus, kind corev1.PodConditionType, holds bool, why objection) {
	if holds {
		p.set(status, kind, true, why)
	} else {
		status.Conditions = slices.DeleteFunc(status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind })
	}
}

// stamp drops what the API does not store, so that a status compares equal to
// its stored form.
func stamp(t time.Time) metav1.Time {
	if t.Unix() <= 0 {
		return metav1.Time{}
	}
	return metav1.NewTime(t.Truncate(time.Second))
}
