package control_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/informers"

	"cluster.local/proa/internal/control/disruption"
	"cluster.local/proa/internal/control/endpointslice"
	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/looptest"
	"cluster.local/proa/internal/control/nodelife"
	"cluster.local/proa/internal/control/podgc"
	"cluster.local/proa/internal/control/replicaset"
	"cluster.local/proa/internal/control/scale"
	"cluster.local/proa/internal/control/scheduler"
	"cluster.local/proa/internal/podstate"
)

const podsPerNode = 3

type factory = informers.SharedInformerFactory

func populate(w *looptest.World, replicas int32) {
	for i := range 3 {
		w.Create(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("node", i)}, Status: corev1.NodeStatus{
			Allocatable: corev1.ResourceList{corev1.ResourceCPU: *resource.NewQuantity(podsPerNode, ""), corev1.ResourcePods: resource.MustParse("110")},
			Conditions:  []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		}})
	}
	template := looptest.Template("v1")
	template.Spec.SchedulerName = corev1.DefaultSchedulerName
	template.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1")}
	w.Create(&appsv1.ReplicaSet{ObjectMeta: looptest.Meta("app"), Spec: appsv1.ReplicaSetSpec{Replicas: &replicas, Selector: looptest.Selector(), Template: template}})
	w.Create(&corev1.Service{ObjectMeta: looptest.Meta("app"), Spec: corev1.ServiceSpec{Selector: template.Labels}})
	w.Create(&policyv1.PodDisruptionBudget{ObjectMeta: looptest.Meta("app"), Spec: policyv1.PodDisruptionBudgetSpec{Selector: looptest.Selector(), MinAvailable: new(intstr.FromInt32(2))}})
}

func TestPodsFollowTheNodesThatLive(t *testing.T) {
	looptest.Explore(t, func(t *testing.T, w *looptest.World) {
		w.Scheduled = true
		w.OnWrite = func(_, after loop.Object) {
			if pod, ok := after.(*corev1.Pod); ok && pod.Spec.NodeName != "" {
				beside := func(p *corev1.Pod) bool { return p.Spec.NodeName == pod.Spec.NodeName && !podstate.Finished(p) }
				if n := looptest.Count(looptest.List[*corev1.Pod](w), beside); n > podsPerNode {
					t.Fatalf("%s was promised to %d pods", pod.Spec.NodeName, n)
				}
			}
		}
		replicas := 4 + w.Rand.IntN(7)
		populate(w, int32(replicas))
		for range 5 {
			w.Churn(100)
			looptest.Edit(w, looptest.List[*corev1.Node](w)[w.Rand.IntN(3)], func(node *corev1.Node) {
				node.Status.Conditions[0].Status = []corev1.ConditionStatus{corev1.ConditionTrue, corev1.ConditionFalse, corev1.ConditionUnknown}[w.Rand.IntN(3)]
			})
		}
		w.Settle(time.Hour)

		var serving, listed []string
		for _, pod := range slices.DeleteFunc(looptest.List[*corev1.Pod](w), func(pod *corev1.Pod) bool { return !looptest.Serving(pod) }) {
			serving = append(serving, pod.Name)
			if node := looptest.Get(w, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: pod.Spec.NodeName}}); !podstate.NodeReady(node) {
				t.Errorf("%s was left on %s, which is lost", pod.Name, node.Name)
			}
		}
		if want := min(replicas, podsPerNode*looptest.Count(looptest.List[*corev1.Node](w), podstate.NodeReady)); len(serving) != want {
			t.Errorf("%d pods serve, want %d", len(serving), want)
		}
		for _, slice := range looptest.List[*discoveryv1.EndpointSlice](w) {
			for _, e := range slice.Endpoints {
				listed = append(listed, e.TargetRef.Name)
			}
		}
		if slices.Sort(listed); !slices.Equal(listed, serving) {
			t.Errorf("the slices list %v, want %v", listed, serving)
		}
		if got, want := looptest.List[*policyv1.PodDisruptionBudget](w)[0].Status.DisruptionsAllowed, max(len(serving)-2, 0); int(got) != want {
			t.Errorf("the budget allows %d, want %d", got, want)
		}
	},
		replicaset.New, podgc.New,
		func(shared factory) (loop.Controller, error) { return scheduler.New(shared, nil) },
		func(shared factory) (loop.Controller, error) { return nodelife.New(shared), nil },
		endpointslice.New,
		func(shared factory) (loop.Controller, error) { return disruption.New(shared, scale.Reader{}) })
}
