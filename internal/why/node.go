package why

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// NodeState is a node's in a word, and whether that is as it should be.
func NodeState(node *corev1.Node) (state string, healthy bool) {
	switch c := ailment(node); {
	case c != nil && c.Type == corev1.NodeReady:
		return "NotReady", false
	case c != nil:
		return string(c.Type), false
	case node.Spec.Unschedulable:
		return "Cordoned", false
	}
	return "Ready", true
}

// ailment is the gravest condition that is amiss, or nil.
func ailment(node *corev1.Node) (found *corev1.NodeCondition) {
	for _, c := range node.Status.Conditions {
		if c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue {
			return &c
		} else if c.Type != corev1.NodeReady && c.Status == corev1.ConditionTrue {
			found = &c
		}
	}
	return found
}

// sickNode returns a pod's node if that is not ready, and the caller may see it.
func (q *inquiry) sickNode(pod *corev1.Pod) *corev1.Node {
	if pod.Spec.NodeName == "" {
		return nil
	}
	node, err := q.client.CoreV1().Nodes().Get(q.ctx, pod.Spec.NodeName, metav1.GetOptions{})
	if err != nil {
		q.step("node", pod.Spec.NodeName, "not read: "+err.Error())
		return nil
	}
	if c := ailment(node); c == nil || c.Type != corev1.NodeReady {
		return nil
	}
	return node
}

func (q *inquiry) node(node *corev1.Node) error {
	state, _ := NodeState(node)
	q.step("node", node.Name, state)
	switch c := ailment(node); {
	case c != nil && c.Type == corev1.NodeReady:
		return q.conclude(fmt.Sprintf("the node %s is not ready: %s", node.Name, c.Message),
			fmt.Sprintf("Start it (`proa node start %s` in a local cluster), or read its log in /var/log/proa. If it is gone for good, delete its Node.", node.Name))
	case c != nil:
		return q.conclude(fmt.Sprintf("the node %s has %s: %s", node.Name, c.Type, c.Message), "Free that resource on the node, or move pods off it.")
	case node.Spec.Unschedulable:
		return q.conclude("the node "+node.Name+" is cordoned, and takes no new pods", "Run `kubectl uncordon "+node.Name+"`.")
	}
	return q.well("it is ready")
}
