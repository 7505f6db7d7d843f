package deployment

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/looptest"
	"cluster.local/proa/internal/control/replicaset"
	"cluster.local/proa/internal/control/workload"
)

func newDeployment(image string, replicas, surge, unavailable int32) *appsv1.Deployment {
	return &appsv1.Deployment{ObjectMeta: looptest.Meta("web"), Spec: appsv1.DeploymentSpec{
		Replicas: &replicas, Selector: looptest.Selector(), Template: looptest.Template(image), ProgressDeadlineSeconds: new(int32(600)),
		Strategy: appsv1.DeploymentStrategy{Type: appsv1.RollingUpdateDeploymentStrategyType, RollingUpdate: &appsv1.RollingUpdateDeployment{
			MaxSurge: new(intstr.FromInt32(surge)), MaxUnavailable: new(intstr.FromInt32(unavailable)),
		}},
	}}
}

// set returns the ReplicaSet of image "v<revision>", sized for 10 replicas and a surge of 3.
func set(revision int, size, available int32) *appsv1.ReplicaSet {
	name := fmt.Sprint("v", revision)
	r := rollout{Deployment: newDeployment(name, 10, 3, 2)}
	s := r.newReplicaSet()
	r.stampScale(s)
	s.Name, s.UID, s.Annotations[revisionAnnotation] = name, looptest.Meta(name).UID, strconv.Itoa(revision)
	s.Spec.Replicas, s.Status = &size, appsv1.ReplicaSetStatus{Replicas: size, ReadyReplicas: available, AvailableReplicas: available}
	return s
}

type sets = []*appsv1.ReplicaSet

func untaken(string) bool { return false }

func TestSizes(t *testing.T) {
	pause := func(d *appsv1.Deployment, _ sets) { d.Spec.Paused = true }
	recreate := func(d *appsv1.Deployment, _ sets) {
		d.Spec.Strategy = appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType}
	}
	for name, c := range map[string]struct {
		replicas int32
		sets     sets // the Deployment has the template of revision 2
		change   func(*appsv1.Deployment, sets)
		want     []int32
	}{
		"uses both bounds at once":     {10, sets{set(1, 10, 10), set(2, 0, 0)}, nil, []int32{8, 3}},
		"stalls on a broken template":  {10, sets{set(1, 8, 8), set(2, 5, 0)}, nil, []int32{8, 5}},
		"follows new available pods":   {10, sets{set(1, 8, 8), set(2, 5, 4)}, nil, []int32{4, 5}},
		"drops unavailable pods first": {10, sets{set(0, 8, 8), set(1, 5, 0), set(2, 0, 0)}, nil, []int32{8, 0, 0}},
		"waits for a shrinking set": {10, sets{set(1, 8, 8), set(2, 3, 0)},
			func(_ *appsv1.Deployment, s sets) { s[0].Generation++ }, []int32{8, 3}},
		"scales up in proportion":   {30, sets{set(1, 8, 8), set(2, 5, 0)}, nil, []int32{20, 13}},
		"scales down in proportion": {4, sets{set(1, 8, 8), set(2, 5, 0)}, nil, []int32{4, 3}},
		"scales to nothing":         {0, sets{set(1, 8, 8), set(2, 5, 0)}, nil, []int32{0, 0}},
		"finishes a scaling that was cut short": {30, sets{set(1, 20, 8), set(2, 5, 0)},
			func(d *appsv1.Deployment, s sets) { rollout{Deployment: d}.stampScale(s[0]) }, []int32{20, 13}},
		"paused, stands still":      {10, sets{set(1, 8, 8), set(2, 5, 5)}, pause, []int32{8, 5}},
		"paused, scales":            {12, sets{set(1, 10, 10)}, pause, []int32{12}},
		"recreate stops first":      {10, sets{set(1, 10, 10), set(2, 0, 0)}, recreate, []int32{0, 0}},
		"recreate starts when done": {10, sets{set(1, 0, 0), set(2, 0, 0)}, recreate, []int32{0, 10}},
	} {
		d := newDeployment("v2", c.replicas, 3, 2)
		if c.change != nil {
			c.change(d, c.sets)
		}
		if got := newRollout(d, c.sets).sizes(); !slices.Equal(got, c.want) {
			t.Errorf("%s: sizes %v, want %v", name, got, c.want)
		}
	}
}

func TestRollbackRenumbersTheOldSet(t *testing.T) {
	actions := plan(newDeployment("v1", 10, 3, 2), sets{set(1, 0, 0), set(2, 10, 10)}, untaken, nil, looptest.Now)
	looptest.Expect(t, actions, "Update v2, Update v1, Wake 10m0s")
	got := looptest.Written[*appsv1.ReplicaSet](actions, loop.VerbUpdate)[1].Annotations
	if got[revisionAnnotation] != "3" || got[historyAnnotation] != "1" || got[desiredAnnotation] != "10" || got[maxAnnotation] != "13" {
		t.Errorf("annotations %v", got)
	}
}

func TestHistoryIsPrunedOldestFirst(t *testing.T) {
	d := newDeployment("v3", 10, 3, 2)
	d.Spec.RevisionHistoryLimit = new(int32(1))
	looptest.Expect(t, plan(d, sets{set(2, 0, 0), set(1, 0, 0), set(3, 10, 10)}, untaken, nil, looptest.Now), "Delete v1")
}

func TestTakenNameCountsAsCollision(t *testing.T) {
	actions := plan(newDeployment("v1", 1, 1, 0), nil, func(string) bool { return true }, nil, looptest.Now)
	if len(actions) != 1 || *actions[0].Object.(*appsv1.Deployment).Status.CollisionCount != 1 {
		t.Errorf("planned %v", actions)
	}
}

func TestProgressDeadline(t *testing.T) {
	d, stuck := newDeployment("v2", 10, 3, 2), sets{set(1, 8, 8), set(2, 5, 0)}
	for _, step := range []struct {
		after  time.Duration
		paused bool
		want   string
	}{
		{0, false, reasonProgressing},
		{599 * time.Second, false, reasonProgressing},
		{600 * time.Second, false, reasonTimedOut},
		{time.Hour, true, reasonPaused},
		{2 * time.Hour, false, reasonProgressing},
	} {
		d.Spec.Paused = step.paused
		if written := looptest.Written[*appsv1.Deployment](plan(d, stuck, untaken, nil, looptest.Now.Add(step.after)), loop.VerbUpdate); written != nil {
			d = written[0]
		}
		if got := (rollout{Deployment: d}).last(appsv1.DeploymentProgressing).Reason; got != step.want {
			t.Errorf("after %s: %s, want %s", step.after, got, step.want)
		}
	}
}

func TestRollingUpdateKeepsItsBounds(t *testing.T) {
	looptest.Explore(t, func(t *testing.T, w *looptest.World) {
		replicas, surge := 1+w.Rand.IntN(6), w.Rand.IntN(3)
		unavailable := max(w.Rand.IntN(3), 1-surge)
		d := newDeployment("v0", int32(replicas), int32(surge), int32(unavailable))
		w.Create(d)
		w.Settle(time.Minute)
		w.OnWrite = func(_, _ loop.Object) {
			pods := looptest.List[*corev1.Pod](w)
			if n := looptest.Count(pods, workload.Active); n > replicas+surge {
				t.Fatalf("%d pods, for %d replicas and a surge of %d", n, replicas, surge)
			}
			if n := looptest.Count(pods, looptest.Serving); !w.Harmful && n < replicas-unavailable {
				t.Fatalf("%d of %d pods serve, and only %d may not", n, replicas, unavailable)
			}
		}
		for _, image := range []string{"v1", looptest.Broken, "v0", "v2"} {
			looptest.Edit(w, d, func(d *appsv1.Deployment) { d.Spec.Template = looptest.Template(image) })
			w.Churn(w.Rand.IntN(120))
		}
		expectRolledOut(t, w, d)
	}, New, replicaset.New)
}

func TestScalingAndPausingInMidRolloutConverges(t *testing.T) {
	looptest.Explore(t, func(t *testing.T, w *looptest.World) {
		d := newDeployment("v0", 4, 1, 1)
		d.Spec.MinReadySeconds = w.Rand.Int32N(3)
		w.Create(d)
		for i := range 6 {
			w.Churn(w.Rand.IntN(80))
			looptest.Edit(w, d, func(d *appsv1.Deployment) {
				d.Spec.Template = looptest.Template(fmt.Sprint("v", w.Rand.IntN(3)))
				*d.Spec.Replicas, d.Spec.Paused = w.Rand.Int32N(7), i < 5 && w.Rand.IntN(3) == 0
			})
		}
		expectRolledOut(t, w, d)
	}, New, replicaset.New)
}

func TestRecreateNeverMixesTemplates(t *testing.T) {
	looptest.Explore(t, func(t *testing.T, w *looptest.World) {
		d := newDeployment("v0", 3, 0, 0)
		d.Spec.Strategy = appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType}
		w.Create(d)
		w.OnWrite = func(_, _ loop.Object) {
			images := map[string]bool{}
			for _, pod := range looptest.List[*corev1.Pod](w) {
				if pod.Status.Phase != corev1.PodFailed {
					images[pod.Spec.Containers[0].Image] = true
				}
			}
			if len(images) > 1 {
				t.Fatalf("pods of %v run together", images)
			}
		}
		for _, image := range []string{"v1", "v0", "v2"} {
			w.Churn(w.Rand.IntN(80))
			looptest.Edit(w, d, func(d *appsv1.Deployment) { d.Spec.Template = looptest.Template(image) })
		}
		expectRolledOut(t, w, d)
	}, New, replicaset.New)
}

func expectRolledOut(t *testing.T, w *looptest.World, d *appsv1.Deployment) {
	t.Helper()
	w.Settle(time.Minute)
	d = looptest.Get(w, d)
	pods := looptest.List[*corev1.Pod](w)
	updated := looptest.Count(pods, func(pod *corev1.Pod) bool {
		return looptest.Serving(pod) && pod.Spec.Containers[0].Image == d.Spec.Template.Spec.Containers[0].Image
	})
	if active := looptest.Count(pods, workload.Active); updated != int(*d.Spec.Replicas) || active != updated || !complete(d, &d.Status) {
		t.Errorf("%d pods, %d of them updated, want %d; status %+v", active, updated, *d.Spec.Replicas, d.Status)
	}
}
