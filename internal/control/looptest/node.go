package looptest

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cluster.local/proa/internal/podstate"
)

// Broken is the image whose pods never become Ready.
const Broken = "broken"

// moving returns the pods for which a node has a next step.
func (w *World) moving() []*corev1.Pod {
	return slices.DeleteFunc(List[*corev1.Pod](w), func(pod *corev1.Pod) bool {
		_, ready := podstate.ReadySince(pod)
		switch {
		case podstate.Finished(pod):
			return true
		case pod.DeletionTimestamp != nil:
			return pod.Spec.NodeName == ""
		case pod.Status.Phase != corev1.PodRunning:
			return w.Scheduled && pod.Spec.NodeName == ""
		}
		return pod.Spec.Containers[0].Image == Broken || ready && pod.Spec.RestartPolicy != corev1.RestartPolicyNever
	})
}

// advance takes a pod one step on: bound, running, Ready, and done if it is of
// the sort that ends.
func (w *World) advance(pod *corev1.Pod) {
	switch _, ready := podstate.ReadySince(pod); {
	case pod.DeletionTimestamp != nil:
		end(pod, corev1.PodFailed, w.Now)
	case pod.Spec.NodeName == "":
		pod.Spec.NodeName, pod.Status.Phase = Destination(pod), corev1.PodPending
	case pod.Status.Phase != corev1.PodRunning:
		pod.Status.Phase, pod.Status.PodIP = corev1.PodRunning, fmt.Sprintf("10.0.%d.%d", w.version>>8, w.version&0xff)
	case !ready:
		pod.Status.Conditions = readySince(w.Now)
	default:
		end(pod, corev1.PodSucceeded, w.Now)
	}
}

// Destination returns the node that a pod is or will be bound to.
func Destination(pod *corev1.Pod) string {
	if affinity := pod.Spec.Affinity; affinity != nil {
		return affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms[0].MatchFields[0].Values[0]
	}
	return "node"
}

func end(pod *corev1.Pod, phase corev1.PodPhase, at time.Time) {
	exit := &corev1.ContainerStateTerminated{FinishedAt: metav1.NewTime(at)}
	if phase == corev1.PodFailed {
		exit.ExitCode = 1
	}
	pod.Status = corev1.PodStatus{Phase: phase, ContainerStatuses: []corev1.ContainerStatus{{Name: "c", State: corev1.ContainerState{Terminated: exit}}}}
}

// harm deletes a pod, fails it, or takes its readiness away.
func (w *World) harm(pod *corev1.Pod) {
	switch mishap := w.Rand.IntN(3); {
	case mishap == 0:
		w.Delete(pod)
	case pod.Status.Phase != corev1.PodRunning:
	case mishap == 1:
		Edit(w, pod, func(pod *corev1.Pod) { end(pod, corev1.PodFailed, w.Now) })
	default:
		Edit(w, pod, func(pod *corev1.Pod) { pod.Status.Conditions = nil })
	}
}
