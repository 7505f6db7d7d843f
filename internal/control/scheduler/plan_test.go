package scheduler

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"cluster.local/proa/internal/control/loop"
)

func node(name, cpu string, changes ...func(*corev1.Node)) *corev1.Node {
	n := &corev1.Node{Status: corev1.NodeStatus{
		Allocatable: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourcePods: resource.MustParse("3")},
		Conditions:  []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
	}}
	n.Name = name
	for _, change := range changes {
		change(n)
	}
	return n
}

func pod(name, cpu, nodeName string, changes ...func(*corev1.Pod)) *corev1.Pod {
	p := &corev1.Pod{Spec: corev1.PodSpec{NodeName: nodeName, SchedulerName: corev1.DefaultSchedulerName, Containers: []corev1.Container{{
		Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu)}},
	}}}}
	p.Name = name
	for _, change := range changes {
		change(p)
	}
	return p
}

func TestPlan(t *testing.T) {
	tainted := func(n *corev1.Node) {
		n.Spec.Taints = []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}}
	}
	for name, test := range map[string]struct {
		nodes []*corev1.Node
		pods  []*corev1.Pod
		want  map[string]string
	}{
		"the emptier node wins": {
			[]*corev1.Node{node("a", "2"), node("b", "2")}, []*corev1.Pod{pod("old", "1", "a"), pod("new", "1", "")},
			map[string]string{"new": "b"},
		},
		"one plan does not promise the same CPU twice": {
			[]*corev1.Node{node("a", "1")}, []*corev1.Pod{pod("p", "600m", ""), pod("q", "600m", "")},
			map[string]string{"p": "a", "q": "0/1 nodes are available: 1 Insufficient cpu."},
		},
		"a finished pod holds nothing": {
			[]*corev1.Node{node("a", "1")},
			[]*corev1.Pod{pod("done", "1", "a", func(p *corev1.Pod) { p.Status.Phase = corev1.PodSucceeded }), pod("p", "1", "")},
			map[string]string{"p": "a"},
		},
		"each refusal is counted": {
			[]*corev1.Node{node("a", "1", tainted), node("b", "1")},
			[]*corev1.Pod{pod("1", "0", "b"), pod("2", "0", "b"), pod("3", "0", "b"), pod("p", "0", "")},
			map[string]string{"p": "0/2 nodes are available: 1 Too many pods, 1 node(s) had untolerated taint(s)."},
		},
		"a toleration opens a tainted node": {
			[]*corev1.Node{node("a", "1", tainted)},
			[]*corev1.Pod{pod("p", "0", "", func(p *corev1.Pod) { p.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}} })},
			map[string]string{"p": "a"},
		},
		"another scheduler's pod is left alone": {
			[]*corev1.Node{node("a", "1")}, []*corev1.Pod{pod("p", "0", "", func(p *corev1.Pod) { p.Spec.SchedulerName = "other" })},
			map[string]string{},
		},
	} {
		got := map[string]string{}
		for _, action := range plan(test.pods, test.nodes, time.Time{}) {
			if got[action.Object.GetName()] = action.Node; action.Verb != loop.VerbBind {
				got[action.Object.GetName()] = action.Event.Message
			}
		}
		if diff := cmp.Diff(test.want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}
