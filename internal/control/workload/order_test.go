package workload

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cluster.local/proa/internal/control/looptest"
)

func TestByExpendability(t *testing.T) {
	// Each change makes pod z go before pod a, against the order of their names.
	for name, change := range map[string]func(z *corev1.Pod){
		"unbound":   func(z *corev1.Pod) { z.Spec.NodeName = "" },
		"pending":   func(z *corev1.Pod) { z.Status.Phase = corev1.PodPending },
		"unready":   func(z *corev1.Pod) { z.Status.Conditions = nil },
		"cheap":     func(z *corev1.Pod) { z.Annotations = map[string]string{corev1.PodDeletionCost: "-1"} },
		"new ready": func(z *corev1.Pod) { z.Status.Conditions[0].LastTransitionTime = looptest.Ago(time.Second) },
		"restarted": func(z *corev1.Pod) { z.Status.ContainerStatuses = []corev1.ContainerStatus{{RestartCount: 1}} },
		"young":     func(z *corev1.Pod) { z.CreationTimestamp = looptest.Ago(2 * time.Minute) },
		"dear but unready": func(z *corev1.Pod) {
			z.Annotations, z.Status.Conditions = map[string]string{corev1.PodDeletionCost: "100"}, nil
		},
	} {
		pods := podsOn("a:1", "z:2")
		change(pods[1])
		if first := ByExpendability(pods, 0, looptest.Now)[0].Name; first != "z" {
			t.Errorf("%s: %s goes first", name, first)
		}
	}
}

func TestCrowdedNodesAreThinnedFirst(t *testing.T) {
	var names string
	for _, pod := range ByExpendability(podsOn("a:1", "b:2", "c:2", "d:3", "e:3", "f:3"), 0, looptest.Now) {
		names += pod.Name
	}
	if want := "dbeacf"; names != want {
		t.Errorf("order %s, want %s", names, want)
	}
}

func TestOnlyBigPlansRest(t *testing.T) {
	looptest.Expect(t, Paced(nil, 50, looptest.Now), "")
	looptest.Expect(t, Paced(nil, 10_000, looptest.Now), "Rest 250ms")
}

func podsOn(places ...string) (pods []*corev1.Pod) {
	for _, place := range places {
		name, node, _ := strings.Cut(place, ":")
		pod := looptest.Pod(name, &metav1.OwnerReference{})
		pod.Spec.NodeName = node
		pods = append(pods, pod)
	}
	return pods
}
