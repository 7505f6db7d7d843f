package why

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/podstate"
	"cluster.local/proa/internal/storage"
)

// State is a pod's in a word, and whether that is as it should be.
func State(pod *corev1.Pod) (state string, healthy bool) {
	switch {
	case pod.DeletionTimestamp != nil:
		return "Terminating", false
	case pod.Status.Phase == corev1.PodSucceeded:
		return "Completed", true
	case condition(pod, corev1.PodReady).Status == corev1.ConditionTrue:
		return "Running", true
	}
	state = cmp.Or(pod.Status.Reason, string(pod.Status.Phase))
	if c := culprit(pod); c != nil && pod.Status.Reason == "" {
		if c.State.Waiting != nil {
			state = c.State.Waiting.Reason
		} else if c.State.Terminated != nil {
			state = c.State.Terminated.Reason
		}
	}
	if state == string(corev1.PodRunning) {
		state = "NotReady"
	}
	return state, false
}

func condition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	return ptr.Deref(podstate.Condition(&pod.Status, kind), corev1.PodCondition{})
}

// culprit is the container that holds a pod back: the first that has failed, or else the first that is not ready.
func culprit(pod *corev1.Pod) (found *corev1.ContainerStatus) {
	for i, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		ended := c.State.Terminated
		final := i < len(pod.Status.InitContainerStatuses) || pod.Spec.RestartPolicy != corev1.RestartPolicyAlways
		switch {
		case c.Ready, ended != nil && ended.ExitCode == 0 && final:
		case ended != nil, c.State.Waiting != nil && !starting(c.State.Waiting):
			return &c
		case found == nil:
			found = &c
		}
	}
	return found
}

func starting(w *corev1.ContainerStateWaiting) bool {
	return w.Reason == "ContainerCreating" || w.Reason == "PodInitializing"
}

func (q *inquiry) pod(pod *corev1.Pod) error {
	state, healthy := State(pod)
	if pod.Spec.NodeName != "" {
		state += " on " + pod.Spec.NodeName
	}
	q.step("pod", pod.Name, state)
	switch {
	case pod.DeletionTimestamp != nil:
		return q.terminating(pod)
	case pod.Status.Phase == corev1.PodSucceeded:
		return q.well("it has completed")
	case healthy:
		return q.running(pod)
	case pod.Spec.NodeName == "":
		return q.unscheduled(pod)
	case pod.Status.Phase == corev1.PodFailed && pod.Status.Reason != "":
		return q.conclude(fmt.Sprintf("the pod was ended (%s): %s", pod.Status.Reason, pod.Status.Message), "A pod that has failed never runs again. Remove that cause, and make another.")
	}
	if node := q.sickNode(pod); node != nil && pod.Status.Phase != corev1.PodFailed {
		return q.node(node)
	}
	if c := culprit(pod); c != nil {
		return q.container(pod, c)
	}
	for _, gate := range pod.Spec.ReadinessGates {
		if c := condition(pod, gate.ConditionType); c.Status != corev1.ConditionTrue && pod.Status.Phase == corev1.PodRunning {
			return q.conclude(strings.TrimSpace(fmt.Sprintf("the readiness gate %s is not true. %s", gate.ConditionType, c.Message)), "Check the controller that sets that condition, or remove the gate.")
		}
	}
	return q.settingUp(pod)
}

// running looks for the crash of a pod that is ready between crashes.
func (q *inquiry) running(pod *corev1.Pod) error {
	if c := relapsing(pod); c != nil {
		return q.container(pod, c)
	}
	return q.well("it is running and ready")
}

func (q *inquiry) unscheduled(pod *corev1.Pod) error {
	if gates := pod.Spec.SchedulingGates; len(gates) > 0 {
		return q.conclude(fmt.Sprintf("the scheduling gate %s holds the pod back", gates[0].Name), "Check the controller that lifts that gate, or remove it from spec.schedulingGates.")
	}
	scheduled := condition(pod, corev1.PodScheduled)
	if scheduled.Message == "" && pod.Spec.SchedulerName != corev1.DefaultSchedulerName {
		return q.conclude(fmt.Sprintf("the scheduler %q has not taken the pod", pod.Spec.SchedulerName), "Start that scheduler, or remove schedulerName.")
	}
	if concluded, err := q.claimsOf(pod); concluded || err != nil {
		return err
	}
	if scheduled.Message == "" {
		return q.conclude("the scheduler has not looked at the pod yet", "Ask again in a moment.")
	}
	summary, byNode, _ := strings.Cut(scheduled.Message, " By node: ")
	for group := range strings.SplitSeq(strings.TrimSuffix(byNode, "."), "; ") {
		if nodes, reason, ok := strings.Cut(group, ": "); ok {
			q.step("node", nodes, reason)
		}
	}
	return q.conclude("no node can take the pod: "+strings.TrimSuffix(summary, "."), advise(schedulingRemedies, summary, "Change the pod so that a node fits it, or add a node."))
}

// claimsOf follows a claim that is missing, or that is unbound for a reason of its own.
func (q *inquiry) claimsOf(pod *corev1.Pod) (concluded bool, err error) {
	for _, name := range storage.ClaimNames(pod) {
		claim, err := q.client.CoreV1().PersistentVolumeClaims(pod.Namespace).Get(q.ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return true, q.conclude(fmt.Sprintf("the PersistentVolumeClaim %q does not exist", name), "Create that claim in the pod's namespace, or correct claimName.")
		} else if err != nil {
			return false, err
		}
		aside := *q
		if err := aside.claimAlone(claim); err != nil || !aside.Healthy {
			*q = aside
			return true, err
		}
	}
	return false, nil
}

// settingUp is for a pod that has a node, and no container that has failed.
func (q *inquiry) settingUp(pod *corev1.Pod) error {
	if warning := q.events(pod).warning(); warning != "" {
		return q.conclude("the pod cannot start: "+warning, advise(setUpRemedies, warning, "Remove that cause. The node keeps trying."))
	}
	return q.conclude("the pod is still starting, and nothing has failed", "Ask again in a moment.")
}
