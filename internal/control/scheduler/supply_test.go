package scheduler

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"cluster.local/proa/internal/control/loop"
)

// A slowOrder is never ready, and stays on the node that it first got.
type slowOrder struct{ node string }

func (o *slowOrder) Refusal(node *corev1.Node) string {
	if o.node != "" && o.node != node.Name {
		return "begun elsewhere"
	}
	return ""
}

func (o *slowOrder) Take(node *corev1.Node) ([]loop.Action, bool) {
	o.node = node.Name
	return nil, false
}

func (*slowOrder) Unplaced() []loop.Action { return nil }

func TestAPodThatWaitsForSuppliesKeepsItsNodeFromOneThatSortsEarlier(t *testing.T) {
	orders, awaiting := map[string]*slowOrder{"db0": {}, "db1": {}}, map[types.UID]bool{}
	for _, queue := range [][]*corev1.Pod{{pod("db1", "1", "")}, {pod("db0", "1", ""), pod("db1", "1", "")}} {
		planner{
			hosts: []*host{newHost(node("a", ""), nil, nil), newHost(node("b", ""), nil, nil)}, awaiting: awaiting,
			hopeless: func(*corev1.Pod) bool { return false }, orders: func(p *corev1.Pod) []Order { return []Order{orders[p.Name]} },
		}.plan(queue)
	}
	if orders["db0"].node != "b" || orders["db1"].node != "a" {
		t.Errorf("db0 has begun on %q and db1 on %q; want b and a", orders["db0"].node, orders["db1"].node)
	}
}
