package replicaset

import (
	"errors"
	"fmt"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/looptest"
	"cluster.local/proa/internal/control/workload"
)

func newSet(replicas int32) *appsv1.ReplicaSet {
	return &appsv1.ReplicaSet{ObjectMeta: looptest.Meta("web"), Spec: appsv1.ReplicaSetSpec{
		Replicas: &replicas, Selector: looptest.Selector(), Template: looptest.Template("v1"),
	}}
}

func pod(name string, states ...string) *corev1.Pod {
	return looptest.Pod(name, metav1.NewControllerRef(newSet(0), replicaSetKind), states...)
}

func TestPlan(t *testing.T) {
	type pods = []*corev1.Pod
	for name, c := range map[string]struct {
		change func(*appsv1.ReplicaSet)
		pods   pods
		want   string
	}{
		"makes what is missing":       {pods: pods{pod("a")}, want: "Create web-"},
		"leaves a full set":           {pods: pods{pod("a"), pod("b", "pending")}},
		"replaces ended and leaving":  {pods: pods{pod("a", "failed"), pod("b", "deleted")}, want: "Create web-, Create web-"},
		"deletes the most expendable": {pods: pods{pod("a"), pod("b", "unready"), pod("c"), pod("d", "pending")}, want: "Delete d, Delete b"},
		"adopts":                      {pods: pods{pod("a", "orphan"), pod("b", "orphan", "app=other")}, want: "Confirm web, SetMetadata a"},
		"releases":                    {pods: pods{pod("a"), pod("b", "app=other")}, want: "Confirm web, SetMetadata b"},
		"waits for availability": {
			change: func(s *appsv1.ReplicaSet) { s.Spec.MinReadySeconds = 90 }, pods: pods{pod("a"), pod("b")}, want: "Wake 30s",
		},
		"does nothing while deleted": {
			change: func(s *appsv1.ReplicaSet) { s.DeletionTimestamp = new(looptest.Ago(0)) }, pods: pods{pod("a", "orphan")},
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSet(2)
			if c.change != nil {
				c.change(s)
			}
			looptest.Expect(t, plan(fromReplicaSet(s), c.pods, nil, looptest.Now), c.want)
		})
	}
}

func TestFailureIsReportedBesideOtherConditions(t *testing.T) {
	template := looptest.Template("v1")
	rc := &corev1.ReplicationController{
		ObjectMeta: looptest.Meta("web"),
		Spec:       corev1.ReplicationControllerSpec{Replicas: new(int32(1)), Selector: template.Labels, Template: &template},
		Status:     corev1.ReplicationControllerStatus{Conditions: []corev1.ReplicationControllerCondition{{Type: "Custom"}}},
	}
	after := func(failure error) []corev1.ReplicationControllerCondition {
		rc = looptest.Written[*corev1.ReplicationController](plan(fromReplicationController(rc), nil, failure, looptest.Now), loop.VerbUpdate)[0]
		return rc.Status.Conditions
	}
	if got := after(errors.New("over quota")); len(got) != 2 || got[1].Reason != "FailedCreate" || got[1].Message != "over quota" {
		t.Errorf("after a failure: %v", got)
	}
	if got := after(nil); len(got) != 1 || got[0].Type != "Custom" {
		t.Errorf("after recovery: %v", got)
	}
}

func TestConvergesWithoutExcess(t *testing.T) {
	looptest.Explore(t, func(t *testing.T, w *looptest.World) {
		s := newSet(4)
		w.Create(pod("stray", "orphan"))
		w.Create(s)
		most := 4 // a plan may act on any size that was ever asked for
		w.OnWrite = func(_, _ loop.Object) {
			if n := looptest.Count(looptest.List[*corev1.Pod](w), workload.Active); n > most+1 {
				t.Fatalf("%d active pods, for a set of at most %d and one stray", n, most)
			}
		}
		for range 3 {
			w.Churn(40)
			size := w.Rand.IntN(7)
			most = max(most, size)
			looptest.Edit(w, s, func(s *appsv1.ReplicaSet) { *s.Spec.Replicas = int32(size) })
		}
		w.Settle(time.Hour)
		s = looptest.Get(w, s)
		if n := looptest.Count(looptest.List[*corev1.Pod](w), workload.Active); n != int(*s.Spec.Replicas) || s.Status.AvailableReplicas != *s.Spec.Replicas {
			t.Errorf("%d pods and status %+v, want %d", n, s.Status, *s.Spec.Replicas)
		}
	}, New)
}

func BenchmarkPlanOf10000Pods(b *testing.B) {
	var pods []*corev1.Pod
	for i := range 10_000 {
		pods = append(pods, pod(fmt.Sprint(i)))
	}
	for s := fromReplicaSet(newSet(10_000)); b.Loop(); {
		plan(s, pods, nil, looptest.Now)
	}
}
