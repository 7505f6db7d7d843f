// Package workload holds what the plans of all pod-making controllers share:
// how a template becomes a pod, when a pod counts as available, and how much
// one plan takes on.
package workload

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/podstate"
)

// Burst is the most pods that one plan makes or deletes, so that a huge
// workload notices a change of mind.
const Burst = 500

const (
	// pacePerPod is some tens of times what it costs a plan to look at one pod.
	pacePerPod = 25 * time.Microsecond
	// Fewer pods than this are cheaper to look at than to wait for.
	unpacedPods = 100
	// shortestLife keeps a pod that fails at once from being remade in a tight loop.
	shortestLife = 3 * time.Second
)

// NewPod returns a pod of parent's, which the server will name.
func NewPod(parent metav1.Object, kind schema.GroupVersionKind, template *corev1.PodTemplateSpec) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:       parent.GetNamespace(),
			GenerateName:    parent.GetName() + "-",
			Labels:          maps.Clone(template.Labels),
			Annotations:     maps.Clone(template.Annotations),
			Finalizers:      slices.Clone(template.Finalizers),
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(parent, kind)},
		},
		Spec: *template.Spec.DeepCopy(),
	}
}

// Create stores a pod, and tells its parent.
func Create(parent loop.Object, pod *corev1.Pod) loop.Action {
	return loop.Create(pod).Reporting(loop.Event{About: parent, Reason: "SuccessfulCreate", Message: "Created pod: ", Named: true})
}

// Delete deletes the first Burst of the pods, and tells their parent.
func Delete(parent loop.Object, pods ...*corev1.Pod) (actions []loop.Action) {
	for _, pod := range pods[:min(len(pods), Burst)] {
		actions = append(actions, loop.Delete(pod).
			Reporting(loop.Event{About: parent, Reason: "SuccessfulDelete", Message: "Deleted pod: ", Named: true}))
	}
	return actions
}

// Paced adds a rest to a plan that had to look at many pods. The changes that
// arrive meanwhile share the next plan, so a workload of any size takes the
// same small share of a core.
func Paced(actions []loop.Action, pods int, now time.Time) []loop.Action {
	if pods < unpacedPods {
		return actions
	}
	return append(actions, loop.RestUntil(now.Add(time.Duration(pods)*pacePerPod)))
}

// Active tells whether a pod is running or about to, and not being deleted.
func Active(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil && !podstate.Finished(pod) }

// Ready tells whether a pod is active and Ready.
func Ready(pod *corev1.Pod) bool {
	_, ready := podstate.ReadySince(pod)
	return ready && Active(pod)
}
