package scheduler

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"cluster.local/proa/internal/control/loop"
)

// node makes a node of one CPU and three pods, whose zone is its first letter.
func node(name, spec string) *corev1.Node {
	n := &corev1.Node{Status: corev1.NodeStatus{
		Allocatable: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1"), corev1.ResourcePods: resource.MustParse("3")},
		Conditions:  []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
	}}
	n.Name, n.Labels = name, map[string]string{"host": name, "zone": name[:1]}
	if err := yaml.UnmarshalStrict([]byte("{"+spec+"}"), &n.Spec); err != nil {
		panic(err)
	}
	return n
}

// pod makes a pod whose label app is its name less any digits.
func pod(name, cpu, spec string) *corev1.Pod {
	p := &corev1.Pod{}
	p.Name, p.UID, p.Labels = name, types.UID(name), map[string]string{"app": strings.TrimRight(name, "0123456789")}
	if err := yaml.UnmarshalStrict([]byte("{"+spec+"}"), &p.Spec); err != nil {
		panic(err)
	}
	p.Spec.Containers = append(p.Spec.Containers, corev1.Container{
		Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu)}},
	})
	return p
}

// planFor plans with a budget that lets no pod of the app "safe" go.
func planFor(nodes []*corev1.Node, pods []*corev1.Pod) []loop.Action {
	on := func(name string) []*corev1.Pod {
		return slices.DeleteFunc(slices.Clone(pods), func(p *corev1.Pod) bool { return p.Spec.NodeName != name })
	}
	p := planner{
		namespace: func(string) labels.Set { return nil }, hopeless: func(*corev1.Pod) bool { return false },
		budgets: func() []policyv1.PodDisruptionBudget {
			return []policyv1.PodDisruptionBudget{{Spec: policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: labels.Set{"app": "safe"}}}}}
		},
	}
	for _, n := range nodes {
		p.hosts = append(p.hosts, newHost(n, on(n.Name), nil))
	}
	actions, _ := p.plan(on(""))
	return actions
}

func tell(actions []loop.Action) string {
	var words []string
	for _, a := range actions {
		p, _ := a.Object.(*corev1.Pod)
		switch {
		case p == nil:
		case a.Verb == loop.VerbBind:
			words = append(words, p.Name+" on "+a.Node)
		case p.Spec.NodeName != "":
			words = append(words, "evict "+p.Name)
		case p.Status.NominatedNodeName != "":
			words = append(words, p.Name+" awaits "+p.Status.NominatedNodeName)
		default:
			_, reasons, _ := strings.Cut(a.Event.Message, "By node: ")
			words = append(words, p.Name+" refused by "+reasons)
		}
	}
	return strings.Join(words, ", ")
}

func TestPlan(t *testing.T) {
	const (
		near   = "affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone, labelSelector: {matchLabels: {app: db}}}]}}"
		apart  = "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone, labelSelector: {matchLabels: {app: p}}}]}}"
		fond   = "affinity: {podAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, podAffinityTerm: {topologyKey: host, labelSelector: {matchLabels: {app: db}}}}]}}"
		spread = "topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: p}}"
	)
	port := func(ip string) string {
		return "containers: [{name: c, ports: [{containerPort: 1, hostPort: 80, hostIP: '" + ip + "'}]}]"
	}
	named := func(nodes ...string) string {
		var terms []string
		for _, name := range nodes {
			terms = append(terms, "{matchFields: [{key: metadata.name, operator: In, values: ["+name+"]}]}")
		}
		return "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [" + strings.Join(terms, ", ") + "]}}}"
	}
	one, two := []*corev1.Node{node("a", "")}, []*corev1.Node{node("a", ""), node("b", "")}
	type pods = []*corev1.Pod
	for name, test := range map[string]struct {
		nodes []*corev1.Node
		pods  pods
		want  string
	}{
		"the emptier node wins":       {two, pods{pod("old", "500m", "nodeName: a"), pod("p", "100m", "")}, "p on b"},
		"CPU is not promised twice":   {one, pods{pod("p1", "600m", ""), pod("p2", "600m", "")}, "p1 on a, p2 refused by a: Insufficient cpu."},
		"overhead counts":             {one, pods{pod("p", "600m", "overhead: {cpu: 600m}")}, "p refused by a: Insufficient cpu."},
		"so does a sidecar":           {one, pods{pod("p", "600m", "initContainers: [{name: s, restartPolicy: Always, resources: {requests: {cpu: 600m}}}]")}, "p refused by a: Insufficient cpu."},
		"but not an init container":   {one, pods{pod("p", "600m", "initContainers: [{name: i, resources: {requests: {cpu: 600m}}}]")}, "p on a"},
		"a pod's own request counts":  {one, pods{pod("p", "0", "resources: {requests: {cpu: 2}}")}, "p refused by a: Insufficient cpu."},
		"and an extended one":         {one, pods{pod("p", "0", "containers: [{name: c, resources: {requests: {x.io/gpu: 1}}}]")}, "p refused by a: Insufficient x.io/gpu."},
		"each node has its reason":    {[]*corev1.Node{node("a", "taints: [{key: k, effect: NoSchedule}]"), node("b", "unschedulable: true")}, pods{pod("p", "0", "")}, "p refused by a: node(s) had untolerated taint(s); b: node(s) were unschedulable."},
		"a soft taint only repels":    {[]*corev1.Node{node("a", "taints: [{key: k, effect: PreferNoSchedule}]"), node("b", "")}, pods{pod("p1", "1", ""), pod("p2", "1", "")}, "p1 on b, p2 on a"},
		"ports clash by address":      {one, pods{pod("p1", "0", port("10.0.0.1")), pod("p2", "0", port("10.0.0.2")), pod("p3", "0", port(""))}, "p1 on a, p2 on a, p3 refused by a: node(s) didn't have free ports for the requested pod ports."},
		"a named node is taken":       {two, pods{pod("old", "500m", "nodeName: a"), pod("p", "0", named("a"))}, "p on a"},
		"or says why not":             {two, pods{pod("p", "2", named("a"))}, "p refused by a: Insufficient cpu; b: node(s) didn't match Pod's node affinity/selector."},
		"two named are compared":      {two, pods{pod("old", "500m", "nodeName: a"), pod("p", "0", named("a", "b"))}, "p on b"},
		"affinity draws":              {two, pods{pod("db", "500m", "nodeName: b"), pod("p", "0", near)}, "p on b"},
		"a preference too":            {two, pods{pod("db", "500m", "nodeName: b"), pod("p", "0", fond)}, "p on b"},
		"a group needs a founder":     {one, pods{pod("app", "0", near), pod("db", "0", near)}, "db on a, app refused by a: node(s) didn't match pod affinity rules."},
		"anti-affinity parts":         {two, pods{pod("p1", "0", apart), pod("p2", "0", apart), pod("p3", "0", apart)}, "p1 on a, p2 on b, p3 refused by a, b: node(s) didn't match pod anti-affinity rules."},
		"and works both ways":         {one, pods{pod("old", "0", "nodeName: a, "+apart), pod("p", "0", "")}, "p refused by a: node(s) didn't satisfy existing pods anti-affinity rules."},
		"spread beats free room":      {two, pods{pod("p1", "0", "nodeName: a"), pod("old", "900m", "nodeName: b"), pod("p2", "0", spread+"}]")}, "p2 on b"},
		"minDomains holds back":       {one, pods{pod("p1", "0", "nodeName: a"), pod("p2", "0", spread+", minDomains: 2}]")}, "p2 refused by a: node(s) didn't match pod topology spread constraints."},
		"only the least is preempted": {one, pods{pod("low", "500m", "nodeName: a, priority: 1"), pod("mid", "500m", "nodeName: a, priority: 2"), pod("p", "500m", "priority: 3")}, "p awaits a, evict low"},
		"a budget turns it elsewhere": {two, pods{pod("safe", "1", "nodeName: a, priority: 1"), pod("mid", "1", "nodeName: b, priority: 2"), pod("p", "1", "priority: 3")}, "p awaits b, evict mid"},
		"the room is kept for it":     {one, pods{pod("low", "600m", "nodeName: a"), pod("p", "1", "priority: 3"), pod("small", "100m", "")}, "p awaits a, evict low, small refused by a: Insufficient cpu."},
		"unless it never preempts":    {one, pods{pod("low", "1", "nodeName: a"), pod("p", "1", "priority: 3, preemptionPolicy: Never")}, "p refused by a: Insufficient cpu."},
	} {
		if got := tell(planFor(test.nodes, test.pods)); got != test.want {
			t.Errorf("%s:\n got %s\nwant %s", name, got, test.want)
		}
	}
}

// Pods of random size and priority arrive, and each plan is applied only in
// part. No node is ever overfull, no pod is evicted for an equal, and it settles.
func TestNoNodeIsEverOverfull(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	nodes := []*corev1.Node{node("a", ""), node("b", ""), node("c", "")}
	var pods []*corev1.Pod
	for round := range 400 {
		if round < 60 {
			pods = append(pods, pod(fmt.Sprint("p", round), fmt.Sprint(1+random.IntN(9), "00m"), fmt.Sprint("priority: ", random.IntN(4))))
		}
		actions := planFor(nodes, pods)
		for _, a := range actions[:random.IntN(len(actions)+1)] {
			changed, ok := a.Object.(*corev1.Pod)
			if !ok {
				continue
			}
			i := slices.IndexFunc(pods, func(p *corev1.Pod) bool { return p.Name == changed.Name })
			switch {
			case i < 0: // two pods wanted it gone
			case a.Verb == loop.VerbBind:
				pods[i].Spec.NodeName = a.Node
			case a.Verb == loop.VerbDelete && *changed.Spec.Priority == 3:
				t.Fatalf("round %d: %s has the highest priority, and was preempted", round, changed.Name)
			case a.Verb == loop.VerbDelete:
				pods = slices.Delete(pods, i, i+1)
			default:
				pods[i] = changed
			}
		}
		used := map[string]int64{}
		for _, p := range pods {
			if used[p.Spec.NodeName] += p.Spec.Containers[0].Resources.Requests.Cpu().MilliValue(); p.Spec.NodeName != "" && used[p.Spec.NodeName] > 1000 {
				t.Fatalf("round %d: node %s is overfull", round, p.Spec.NodeName)
			}
		}
	}
	if actions := planFor(nodes, pods); len(actions) > 0 {
		t.Errorf("it has not settled: %s", tell(actions))
	}
}
