package job

import (
	"math"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/looptest"
	"cluster.local/proa/internal/control/workload"
)

const completions, parallelism = 6, 3

func randomJob(w *looptest.World) *batchv1.Job {
	job := newJob(retries(math.MaxInt32))
	*job.Spec.Completions, *job.Spec.Parallelism = completions, parallelism
	for _, change := range (changes{indexed, awaitEnds, perIndex(100)}) {
		if w.Rand.IntN(3) == 0 {
			change(job)
		}
	}
	w.Create(job)
	return job
}

// follow keeps the last state of every pod there ever was, and checks that the
// Job's counts never run ahead of them.
func follow(t *testing.T, w *looptest.World) map[types.UID]*corev1.Pod {
	ever := map[types.UID]*corev1.Pod{}
	w.OnWrite = func(_, after loop.Object) {
		switch obj := after.(type) {
		case *corev1.Pod:
			ever[obj.UID] = obj
			if n := looptest.Count(looptest.List[*corev1.Pod](w), workload.Active); n > parallelism {
				t.Fatalf("%d pods are active", n)
			}
		case *batchv1.Job:
			if won, lost := outcomes(ever); obj.Status.Succeeded > won || obj.Status.Failed > lost {
				t.Fatalf("status %s, when %d pods have succeeded and %d failed", summary(obj.Status), won, lost)
			}
		}
	}
	return ever
}

func outcomes(ever map[types.UID]*corev1.Pod) (won, lost int32) {
	for _, p := range ever {
		if succeeded(p) {
			won++
		} else if !workload.Active(p) {
			lost++
		}
	}
	return won, lost
}

func TestEachPodIsCountedOnce(t *testing.T) {
	looptest.Explore(t, func(t *testing.T, w *looptest.World) {
		job, ever := randomJob(w), follow(t, w)
		w.Churn(400)
		w.Settle(time.Hour)
		job = looptest.Get(w, job)
		if won, lost := outcomes(ever); job.Status.CompletionTime == nil || won != completions || job.Status.Succeeded != won || job.Status.Failed != lost {
			t.Errorf("status %s, when %d pods have succeeded and %d failed", summary(job.Status), won, lost)
		}
		expectReleased(t, w)
	}, New, NewSweeper)
}

func TestSuspensionIsNoFailure(t *testing.T) {
	looptest.Explore(t, func(t *testing.T, w *looptest.World) {
		job := randomJob(w)
		follow(t, w)
		for _, suspended := range []bool{true, false, true, false} {
			w.Churn(w.Rand.IntN(30))
			looptest.Edit(w, job, func(j *batchv1.Job) { j.Spec.Suspend = &suspended })
		}
		w.Settle(time.Hour)
		if s := looptest.Get(w, job).Status; s.CompletionTime == nil || s.Succeeded != completions || s.Failed > 0 && !w.Harmful {
			t.Errorf("status %s", summary(s))
		}
		expectReleased(t, w)
	}, New, NewSweeper)
}

func TestPodsOfADeletedJobAreReleased(t *testing.T) {
	looptest.Explore(t, func(t *testing.T, w *looptest.World) {
		job := randomJob(w)
		w.Churn(w.Rand.IntN(60))
		w.Delete(job)
		w.Churn(30)
		w.Settle(time.Hour)
		expectReleased(t, w)
	}, New, NewSweeper)
}

func expectReleased(t *testing.T, w *looptest.World) {
	t.Helper()
	if n := looptest.Count(looptest.List[*corev1.Pod](w), Tracked); n > 0 {
		t.Errorf("%d pods keep the finalizer", n)
	}
}
