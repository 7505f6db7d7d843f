package nodelife

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// settle applies plans until one changes nothing, and returns the taints.
func settle(node *corev1.Node, heard, now time.Time) (taints []string) {
	for changed := true; changed; {
		changed = false
		for _, a := range plan(node, heard, now) {
			if next, ok := a.Object.(*corev1.Node); ok {
				*node, changed = *next, true
			}
		}
	}
	for _, taint := range node.Spec.Taints {
		taints = append(taints, taint.ToString())
	}
	return taints
}

func TestASilentNodeIsTaintedUntilItSpeaks(t *testing.T) {
	heard, own := time.Unix(1000, 0), "mine:NoSchedule"
	node := &corev1.Node{
		Spec:   corev1.NodeSpec{Taints: []corev1.Taint{{Key: "mine", Effect: corev1.TaintEffectNoSchedule}}},
		Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}
	expect := func(silence time.Duration, want ...string) {
		t.Helper()
		if got := settle(node, heard, heard.Add(silence)); !slices.Equal(got, want) {
			t.Errorf("after %s: the taints are %v, want %v", silence, got, want)
		}
	}
	expect(49*time.Second, own)
	expect(50*time.Second, own, "node.kubernetes.io/unreachable:NoSchedule", "node.kubernetes.io/unreachable:NoExecute")
	node.Status.Conditions[0].Status, node.Spec.Unschedulable = corev1.ConditionTrue, true
	expect(0, own, "node.kubernetes.io/unschedulable:NoSchedule")
}
