// Package nodelife notices nodes that have gone silent, and keeps each node's
// taints in step with its conditions. Package podgc acts on the taints.
//
// Silence is measured on this process's clock, from when it saw the last lease.
// So neither a node's wrong clock nor this server's downtime condemns a node.
package nodelife

import (
	"context"
	"slices"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/simulated"
	"cluster.local/proa/internal/podstate"
	"cluster.local/proa/internal/semantic"
)

const silenceLimit = 50 * time.Second

// New returns the controller.
func New(shared informers.SharedInformerFactory) loop.Controller {
	nodes := shared.Core().V1().Nodes()
	lister := nodes.Lister()
	var mu sync.Mutex
	heard := map[string]time.Time{}
	hear := func(node string, alive bool) {
		mu.Lock()
		defer mu.Unlock()
		if heard[node] = time.Now(); !alive {
			delete(heard, node)
		}
	}
	return loop.Controller{
		Name: "node-controller",
		Watches: []loop.Watch{
			loop.OnEach(nodes.Informer(), func(before, after *corev1.Node) []loop.Key {
				if after == nil {
					hear(before.Name, false)
					return nil
				}
				if before == nil || !heartbeat(before).Equal(heartbeat(after)) || podstate.NodeReady(after) && !podstate.NodeReady(before) {
					hear(after.Name, true)
				}
				return loop.Self(after)
			}),
			loop.OnEach(shared.Coordination().V1().Leases().Informer(), func(_, lease *coordinationv1.Lease) []loop.Key {
				if lease != nil && lease.Namespace == corev1.NamespaceNodeLease {
					hear(lease.Name, true)
				}
				return nil // the plan that waits for the silence will find it broken
			}),
		},
		Plan: func(_ context.Context, pass loop.Pass) ([]loop.Action, error) {
			node, err := lister.Get(pass.Key.Name)
			if err != nil {
				return nil, nil
			}
			mu.Lock()
			defer mu.Unlock()
			return plan(node, heard[node.Name], pass.Now), nil
		},
	}
}

func heartbeat(node *corev1.Node) time.Time {
	if c := podstate.NodeCondition(node, corev1.NodeReady); c != nil {
		return c.LastHeartbeatTime.Time
	}
	return time.Time{}
}

func plan(node *corev1.Node, heard, now time.Time) (actions []loop.Action) {
	ready := podstate.NodeCondition(node, corev1.NodeReady)
	switch deadline := heard.Add(silenceLimit); {
	case simulated.Is(node), ready != nil && ready.Status == corev1.ConditionUnknown:
	case now.Before(deadline):
		actions = append(actions, loop.WakeAt(deadline))
	default:
		return []loop.Action{loop.UpdateStatus(silenced(node, now)).Reporting(loop.Event{
			About: node, Reason: "NodeNotReady", Message: "Node " + node.Name + " status is now: NodeNotReady",
		})}
	}
	if taints := taintsFor(node, now); !semantic.Equal(taints, node.Spec.Taints) {
		updated := node.DeepCopy()
		updated.Spec.Taints = taints
		actions = append(actions, loop.Update(updated))
	}
	return actions
}

func silenced(node *corev1.Node, now time.Time) *corev1.Node {
	updated := node.DeepCopy()
	if podstate.NodeCondition(updated, corev1.NodeReady) == nil {
		updated.Status.Conditions = append(updated.Status.Conditions, corev1.NodeCondition{Type: corev1.NodeReady})
	}
	c := podstate.NodeCondition(updated, corev1.NodeReady)
	c.Status, c.Reason, c.Message, c.LastTransitionTime = corev1.ConditionUnknown, "NodeStatusUnknown", "Kubelet stopped posting node status.", metav1.NewTime(now)
	return updated
}

// taintsFor keeps users' taints, and gives the node those that its state calls for.
func taintsFor(node *corev1.Node, now time.Time) []corev1.Taint {
	is := func(kind corev1.NodeConditionType, status corev1.ConditionStatus) bool {
		c := podstate.NodeCondition(node, kind)
		return c != nil && c.Status == status
	}
	const repel, expel = corev1.TaintEffectNoSchedule, corev1.TaintEffectNoExecute
	taints := slices.Clone(node.Spec.Taints)
	for _, rule := range []struct {
		key    string
		effect corev1.TaintEffect
		due    bool
	}{
		{corev1.TaintNodeNotReady, repel, is(corev1.NodeReady, corev1.ConditionFalse) || podstate.NodeCondition(node, corev1.NodeReady) == nil},
		{corev1.TaintNodeNotReady, expel, is(corev1.NodeReady, corev1.ConditionFalse)},
		{corev1.TaintNodeUnreachable, repel, is(corev1.NodeReady, corev1.ConditionUnknown)},
		{corev1.TaintNodeUnreachable, expel, is(corev1.NodeReady, corev1.ConditionUnknown)},
		{corev1.TaintNodeUnschedulable, repel, node.Spec.Unschedulable},
		{corev1.TaintNodeMemoryPressure, repel, is(corev1.NodeMemoryPressure, corev1.ConditionTrue)},
		{corev1.TaintNodeDiskPressure, repel, is(corev1.NodeDiskPressure, corev1.ConditionTrue)},
		{corev1.TaintNodePIDPressure, repel, is(corev1.NodePIDPressure, corev1.ConditionTrue)},
		{corev1.TaintNodeNetworkUnavailable, repel, is(corev1.NodeNetworkUnavailable, corev1.ConditionTrue)},
	} {
		switch i := slices.IndexFunc(taints, func(t corev1.Taint) bool { return t.Key == rule.key && t.Effect == rule.effect }); {
		case i < 0 && rule.due:
			taints = append(taints, corev1.Taint{Key: rule.key, Effect: rule.effect})
		case i >= 0 && !rule.due:
			taints = slices.Delete(taints, i, i+1)
		}
	}
	// tolerationSeconds count from here, also across a restart of this server.
	for i, taint := range taints {
		if taint.Effect == expel && taint.TimeAdded == nil {
			taints[i].TimeAdded = new(metav1.NewTime(now))
		}
	}
	return taints
}
