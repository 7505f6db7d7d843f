package agent

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"cluster.local/proa/internal/node/eviction"
	"cluster.local/proa/internal/node/volume"
	"cluster.local/proa/internal/panics"
	"cluster.local/proa/internal/podstate"
)

const (
	// A start that ends within this time is reported once, as a running pod,
	// which halves the writes that a pod costs. Each start that is under way adds
	// to it, up to the longestDelay.
	quietStart, quietPerStart = 500 * time.Millisecond, 50 * time.Millisecond
	// retryPass is the wait after the API or the runtime has failed.
	retryPass = time.Second
)

// A worker looks after one pod. What is slow (starting, stopping, probing, and
// asking the API) runs as a task beside its loop, and pokes it when done.
type worker struct {
	*Agent
	volumes *volume.Set
	runtime atomic.Pointer[backend] // set once, before any task
	born    time.Time
	poked   chan struct{}
	tasks   sync.WaitGroup
	// released is closed when the pod holds nothing more, and done when the worker has ended.
	released, done chan struct{}
	release        func()

	// These belong to the loop.
	admitted, deleted bool
	rejectAt          time.Time
	podSize           size                 // of the sandbox, if the pod has been resized
	monitors          map[string]monitor   // by run
	stopping          map[string]time.Time // by run: when it will be killed
	messages          map[string]string    // by run: its termination message
	endingSince       time.Time
	// This belongs to the start task.
	answers map[string]answer

	mu           sync.Mutex
	pod          *corev1.Pod
	gone         bool
	fate         fate
	volumesStale bool
	volumesDue   time.Time
	setbacks     map[string]setback
	starting     *startTask
	refreshing   bool
	storing      storing
	cleared      *view // see clearUntold; only the loop writes it
}

type startTask struct {
	began  time.Time
	cancel func()
	// hooked is the container whose postStart hook is running.
	hooked string
}

func newWorker(a *Agent, pod *corev1.Pod) *worker {
	w := &worker{
		Agent: a, pod: pod, born: time.Now(), poked: make(chan struct{}, 1), released: make(chan struct{}), done: make(chan struct{}), volumesStale: true,
		monitors: map[string]monitor{}, stopping: map[string]time.Time{}, messages: map[string]string{}, answers: map[string]answer{}, setbacks: map[string]setback{},
	}
	w.release = sync.OnceFunc(func() { close(w.released) })
	if pod.Status.Reason == eviction.Reason { // by an agent that did not see it through
		w.fate.objection = objection{eviction.Reason, pod.Status.Message}
	}
	w.volumes = a.volumes.For(pod.UID, func() {
		w.staleVolumes()
		w.retryNow()
	})
	return w
}

func (w *worker) poke() { signal(w.poked) }

func (w *worker) current() (pod *corev1.Pod, gone bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.pod, w.gone
}

// offer takes a form of the pod, unless it has a newer one.
func (w *worker) offer(pod *corev1.Pod, gone bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if gone {
		w.gone = true
		w.poke()
	}
	if order, _ := resourceversion.CompareResourceVersion(pod.ResourceVersion, w.pod.ResourceVersion); order <= 0 {
		return
	}
	if pod.Generation != w.pod.Generation {
		clear(w.setbacks) // the image may have been corrected
	}
	if !maps.Equal(pod.Labels, w.pod.Labels) || !maps.Equal(pod.Annotations, w.pod.Annotations) || pod.Generation != w.pod.Generation {
		w.volumesStale = true
	}
	w.pod = pod
	w.poke()
}

// share lets go of the worker's own copy of a version that the informer holds too.
func (w *worker) share(cached *corev1.Pod) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if cached.ResourceVersion != "" && cached.ResourceVersion == w.pod.ResourceVersion {
		w.pod = cached
	}
}

// retryNow ends the back-off of failed starts, because their cause may be gone.
func (w *worker) retryNow() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for name, s := range w.setbacks {
		s.retry = time.Time{}
		w.setbacks[name] = s
	}
	w.poke()
}

// run returns when nothing is left of the pod, or ctx is cancelled.
func (w *worker) run(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer w.release()
	defer w.tasks.Wait()
	defer cancel()
	for alarm, failures := time.NewTimer(0), 0; ; {
		alarm.Stop()
		wake, done, err := w.pass(ctx)
		if done || ctx.Err() != nil {
			return
		}
		if err == nil {
			failures = 0
		} else {
			failures++
			wake = time.Now().Add(w.complain(err, failures))
		}
		if !wake.IsZero() {
			alarm.Reset(time.Until(wake))
		}
		select {
		case <-w.poked:
		case <-alarm.C:
		case <-ctx.Done():
			return
		}
	}
}

// complain logs the first failure of a series, and returns how long to wait.
func (w *worker) complain(err error, failures int) time.Duration {
	if pod, _ := w.current(); failures == 1 {
		w.log.Warn("pod not brought up to date", "pod", pod.Namespace+"/"+pod.Name, "error", err)
	}
	return retryPass * time.Duration(min(failures, 5))
}

// look returns the view, and the tasks that were running before it was taken,
// so that the work of a task seen as over is all there.
func (w *worker) look(ctx context.Context) (v *view, starting *startTask, refreshing bool, err error) {
	w.mu.Lock()
	pod, gone, fate, starting, refreshing, setbacks := w.pod, w.gone, w.fate, w.starting, w.refreshing, maps.Clone(w.setbacks)
	w.mu.Unlock()
	if w.runtime.Load() == nil {
		b, err := w.backendFor(ctx, pod, gone)
		if err != nil {
			return nil, nil, false, fmt.Errorf("find its runtime: %w", err)
		}
		w.runtime.Store(b)
	}
	if v, err = w.observe(ctx, pod); err != nil {
		if !w.admitted && pod.Name != "" {
			w.events.Eventf(pod, corev1.EventTypeWarning, "FailedCreatePodSandBox", "the pod's runtime does not answer: %v", err)
		}
		return nil, nil, false, err
	}
	v.gone, v.fate, v.setbacks = gone, fate, setbacks
	if w.cleared != nil {
		v.runs, v.round = w.cleared.runs, w.cleared.round
	}
	return v, starting, refreshing, nil
}

// pass observes, plans, acts and reports, once.
func (w *worker) pass(ctx context.Context) (wake time.Time, done bool, err error) {
	defer panics.Into(&err)
	v, starting, refreshing, err := w.look(ctx)
	if err != nil {
		return time.Time{}, false, err
	}
	if !w.admitted && !v.gone && v.fate.reason == "" && v.pod.DeletionTimestamp == nil && !podstate.Finished(v.pod) {
		if wait := w.admit(ctx, v); !wait.IsZero() {
			return wait, false, nil
		}
	}
	v.pod, v.pending = w.ledger.sized(v.pod)
	w.addHealth(ctx, v)
	w.addMessages(ctx, v)

	now := time.Now()
	d := plan(v, now)
	w.stopAll(ctx, v, d.stop, now)
	if starting == nil && !v.ending(now) {
		if err := w.resize(ctx, v); err != nil {
			v.resizeFault = err.Error()
			d.wakeAt(now.Add(2 * retryPass))
		}
	}
	switch {
	case starting != nil && v.ending(now):
		starting.cancel()
		return time.Time{}, false, nil
	case starting != nil:
	case d.release && refreshing:
		return time.Time{}, false, nil
	case d.release:
		done, err = w.finish(ctx, v)
		return time.Time{}, done, err
	case len(d.remove) > 0:
		return now, false, w.removeRuns(ctx, v.pod, d.remove)
	case len(d.start) > 0:
		starting = w.beginStart(ctx, v, d.start)
	}
	quiet := min(quietStart+time.Duration(w.starts.Load())*quietPerStart, longestDelay)
	if starting != nil && now.Before(starting.began.Add(quiet)) && len(v.setbacks) == 0 {
		d.wakeAt(starting.began.Add(quiet))
		return d.wake, false, nil
	}
	w.report(ctx, v)
	if v.sandbox != "" && !v.gone {
		d.wakeAt(w.refreshVolumes(ctx, v.pod, now))
	}
	return d.wake, false, nil
}
