package daemonset

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/informers"

	"cluster.local/proa/internal/control/history"
	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/looptest"
	"cluster.local/proa/internal/control/workload"
)

func newSet(surge, unavailable int32) *appsv1.DaemonSet {
	set := &appsv1.DaemonSet{ObjectMeta: looptest.Meta("agent"), Spec: appsv1.DaemonSetSpec{
		Selector: looptest.Selector(), Template: looptest.Template("v0"),
		UpdateStrategy: appsv1.DaemonSetUpdateStrategy{RollingUpdate: &appsv1.RollingUpdateDaemonSet{
			MaxSurge: new(intstr.FromInt32(surge)), MaxUnavailable: new(intstr.FromInt32(unavailable)),
		}},
	}}
	set.Spec.Template.Spec.NodeSelector = map[string]string{"daemon": "yes"}
	return set
}

// node reads "a" as an eligible node, "a/unlabelled" as one that the selector
// does not match, and "a/KEY:EFFECT" as one with a taint.
func node(text string) *corev1.Node {
	name, flaw, _ := strings.Cut(text, "/")
	n := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"daemon": "yes"}}}
	if key, effect, tainted := strings.Cut(flaw, ":"); tainted {
		n.Spec.Taints = []corev1.Taint{{Key: key, Effect: corev1.TaintEffect(effect)}}
	} else if flaw != "" {
		n.Labels = nil
	}
	return n
}

// pod reads "a-old" or "a-new" as the node and the revision.
func pod(name string, states ...string) *corev1.Pod {
	parts := strings.Split(name, "-")
	p := looptest.Pod(name, metav1.NewControllerRef(newSet(0, 0), kind), append(states, appsv1.DefaultDaemonSetUniqueLabelKey+"="+parts[1])...)
	p.Spec.NodeName = parts[0]
	return p
}

func noDefaults(*corev1.PodSpec) {}

// planFor plans a set whose latest revision is "new", and names each new pod after its node.
func planFor(set *appsv1.DaemonSet, nodeTexts string, pods []*corev1.Pod) []loop.Action {
	stored := history.Stored{Taken: func(string) bool { return false }, Default: noDefaults}
	stored.Candidates = looptest.Written[*appsv1.ControllerRevision](plan(set, nil, nil, stored, looptest.Now), loop.VerbCreate)
	stored.Candidates[0].Labels[appsv1.DefaultDaemonSetUniqueLabelKey] = "new"
	var nodes []*corev1.Node
	for text := range strings.FieldsSeq(nodeTexts) {
		nodes = append(nodes, node(text))
	}
	actions := plan(set, nodes, pods, stored, looptest.Now)
	for _, p := range looptest.Written[*corev1.Pod](actions, loop.VerbCreate) {
		p.Name = nodeOf(p) + "-" + hashOf(p)
	}
	return actions
}

func TestPlan(t *testing.T) {
	type pods = []*corev1.Pod
	rolling, surging, manual := newSet(0, 1), newSet(1, 0), newSet(0, 0)
	manual.Spec.UpdateStrategy = appsv1.DaemonSetUpdateStrategy{Type: appsv1.OnDeleteDaemonSetStrategyType}
	stillborn := pod("a-new", "failed")
	stillborn.CreationTimestamp = looptest.Ago(time.Second)
	for name, c := range map[string]struct {
		set   *appsv1.DaemonSet
		nodes string
		pods  pods
		want  string
	}{
		"staffs eligible nodes": {rolling, "a b/unlabelled c/x:NoSchedule d/x:NoExecute e/x:PreferNoSchedule", nil, "Create a-new, Create e-new"},
		"tolerates ailing nodes": {rolling, "a/node.kubernetes.io/unschedulable:NoSchedule b/node.kubernetes.io/not-ready:NoExecute",
			nil, "Create a-new, Create b-new"},
		"leaves unfit nodes": {rolling, "a/unlabelled b/x:NoSchedule c/x:NoExecute",
			pods{pod("a-new"), pod("b-new"), pod("c-new"), pod("gone-new")}, "Delete a-new, Delete c-new, Delete gone-new"},
		"deletes duplicates":              {rolling, "a", pods{pod("a-new"), pod("a-new-2")}, "Delete a-new-2"},
		"keeps the duplicate that serves": {surging, "a", pods{pod("a-new", "unready"), pod("a-new-2")}, "Delete a-new"},
		"clears away a failed pod":        {rolling, "a", pods{pod("a-new", "failed")}, "Delete a-new"},
		"does not retry in a hot loop":    {rolling, "a", pods{stillborn}, "Wake 2s"},
		"waits for a pod to leave":        {rolling, "a b", pods{pod("a-old", "deleted"), pod("b-old")}, ""},
		"replaces one at a time":          {rolling, "a b", pods{pod("a-old"), pod("b-old")}, "Delete a-old"},
		"replaces the unavailable":        {rolling, "a b c", pods{pod("a-old"), pod("b-old", "unready"), pod("c-old", "unready")}, "Delete b-old, Delete c-old"},
		"a rollback spares what served":   {rolling, "a b", pods{pod("a-old", "unready"), pod("b-new")}, "Delete a-old"},
		"OnDelete leaves the outdated":    {manual, "a", pods{pod("a-old")}, ""},
		"surges one at a time":            {surging, "a b", pods{pod("a-old"), pod("b-old")}, "Create a-new"},
		"a surge waits for its pod":       {surging, "a b", pods{pod("a-old"), pod("a-new", "unready"), pod("b-old")}, ""},
		"a surge ends when it serves":     {surging, "a b", pods{pod("a-old"), pod("a-new"), pod("b-old")}, "Delete a-old"},
		"an unfit node holds no slot": {surging, "a/x:NoSchedule b",
			pods{pod("a-old"), pod("a-new", "unready"), pod("b-old")}, "Create b-new"},
	} {
		t.Run(name, func(t *testing.T) { looptest.Expect(t, planFor(c.set, c.nodes, c.pods), c.want) })
	}
}

func TestStatus(t *testing.T) {
	actions := planFor(newSet(0, 1), "a b c d/x:NoSchedule", []*corev1.Pod{pod("a-old"), pod("b-new", "unready"), pod("d-new")})
	s := looptest.Written[*appsv1.DaemonSet](actions, loop.VerbUpdate)[0].Status
	got := []int32{s.DesiredNumberScheduled, s.CurrentNumberScheduled, s.UpdatedNumberScheduled, s.NumberReady, s.NumberUnavailable, s.NumberMisscheduled}
	if want := []int32{3, 2, 1, 1, 2, 1}; !slices.Equal(got, want) {
		t.Errorf("desired, current, updated, ready, unavailable and misscheduled are %v, want %v", got, want)
	}
}

func build(shared informers.SharedInformerFactory) (loop.Controller, error) {
	return New(shared, noDefaults)
}

func TestRollingUpdateKeepsItsBounds(t *testing.T) {
	looptest.Explore(t, func(t *testing.T, w *looptest.World) {
		const nodes = 5
		surge, unavailable := 0, 1+w.Rand.IntN(2)
		if w.Rand.IntN(2) == 0 {
			surge, unavailable = unavailable, 0
		}
		set := populate(w, newSet(int32(surge), int32(unavailable)), nodes)
		w.OnWrite = func(_, _ loop.Object) {
			pods := looptest.List[*corev1.Pod](w)
			served := map[string]bool{}
			for _, p := range pods {
				if looptest.Serving(p) {
					served[p.Spec.NodeName] = true
				}
			}
			if active := looptest.Count(pods, workload.Active); !w.Harmful && (active > nodes+surge || len(served) < nodes-unavailable) {
				t.Fatalf("%d pods serve %d of %d nodes, with surge %d and unavailability %d", active, len(served), nodes, surge, unavailable)
			}
		}
		for _, image := range []string{"v1", looptest.Broken, "v0", "v2"} {
			looptest.Edit(w, set, func(s *appsv1.DaemonSet) { s.Spec.Template.Spec.Containers[0].Image = image })
			w.Churn(w.Rand.IntN(100))
		}
		expectRolledOut(t, w, set)
	}, build)
}

func TestChangingNodesConverges(t *testing.T) {
	looptest.Explore(t, func(t *testing.T, w *looptest.World) {
		surge := w.Rand.Int32N(2)
		set := populate(w, newSet(surge, 1-surge), 4)
		for i := range 6 {
			if i%2 == 0 {
				looptest.Edit(w, set, func(s *appsv1.DaemonSet) { s.Spec.Template.Spec.Containers[0].Image = fmt.Sprint("v", i) })
			}
			changed := node(fmt.Sprint(w.Rand.IntN(4), []string{"", "/unlabelled", "/x:NoExecute"}[w.Rand.IntN(3)]))
			looptest.Edit(w, changed, func(n *corev1.Node) { n.Labels, n.Spec = changed.Labels, changed.Spec })
			w.Churn(w.Rand.IntN(60))
		}
		expectRolledOut(t, w, set)
	}, build)
}

func populate(w *looptest.World, set *appsv1.DaemonSet, nodes int) *appsv1.DaemonSet {
	for i := range nodes {
		w.Create(node(fmt.Sprint(i)))
	}
	set.Spec.MinReadySeconds = w.Rand.Int32N(3)
	w.Create(set)
	w.Settle(time.Minute)
	return set
}

func expectRolledOut(t *testing.T, w *looptest.World, set *appsv1.DaemonSet) {
	t.Helper()
	w.Settle(time.Minute)
	set = looptest.Get(w, set)
	var got, want []string
	for _, n := range looptest.List[*corev1.Node](w) {
		if n.Labels != nil && n.Spec.Taints == nil {
			want = append(want, n.Name+":"+set.Spec.Template.Spec.Containers[0].Image)
		}
	}
	for _, p := range looptest.List[*corev1.Pod](w) {
		got = append(got, p.Spec.NodeName+":"+p.Spec.Containers[0].Image)
	}
	if slices.Sort(got); !slices.Equal(got, want) || int(set.Status.NumberAvailable) != len(want) {
		t.Errorf("pods %v, want %v; status %+v", got, want, set.Status)
	}
}
