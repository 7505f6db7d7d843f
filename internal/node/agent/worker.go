package agent

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"cluster.local/proa/internal/node/podspec"
	"cluster.local/proa/internal/node/volume"
)

const (
	// A start that ends within this time is reported once, as a running pod,
	// which halves the writes that a pod costs.
	quietStart = 500 * time.Millisecond
	// retryPass is the wait after the API or the runtime has failed a pass.
	retryPass = time.Second
)

// A worker looks after one pod. What is slow (starting, stopping, probing) runs
// as a task beside its loop, and pokes it when done.
type worker struct {
	*Agent
	volumes *volume.Set
	poked   chan struct{}
	tasks   sync.WaitGroup

	// These belong to the loop.
	monitors    map[string]monitor   // by run
	stopping    map[string]time.Time // by run: when it will be killed
	messages    map[string]string    // by run: its termination message
	endingSince time.Time

	mu           sync.Mutex
	pod          *corev1.Pod
	gone         bool
	volumesStale bool
	volumesDue   time.Time
	setbacks     map[string]setback
	starting     *startTask
}

type startTask struct {
	began  time.Time
	cancel func()
	// hooked is the container whose postStart hook is running.
	hooked string
}

func newWorker(a *Agent, pod *corev1.Pod) *worker {
	w := &worker{
		Agent: a, pod: pod, poked: make(chan struct{}, 1), volumesStale: true,
		monitors: map[string]monitor{}, stopping: map[string]time.Time{}, messages: map[string]string{}, setbacks: map[string]setback{},
	}
	w.volumes = a.volumes.For(pod.UID, func() {
		w.mu.Lock()
		w.volumesStale = true
		w.mu.Unlock()
		w.retryNow()
	})
	return w
}

func (w *worker) poke() { signal(w.poked) }

// offer takes a form of the pod, unless it has a newer one.
func (w *worker) offer(pod *corev1.Pod, gone bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	defer w.poke()
	w.gone = w.gone || gone
	if order, _ := resourceversion.CompareResourceVersion(pod.ResourceVersion, w.pod.ResourceVersion); order <= 0 {
		return
	}
	if pod.Generation != w.pod.Generation {
		clear(w.setbacks) // the image may have been corrected
	}
	if !maps.Equal(pod.Labels, w.pod.Labels) || !maps.Equal(pod.Annotations, w.pod.Annotations) {
		w.volumesStale = true
	}
	w.pod = pod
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
	defer w.tasks.Wait()
	defer cancel()
	for alarm := time.NewTimer(0); ; {
		alarm.Stop()
		wake, done, err := w.pass(ctx)
		if done || ctx.Err() != nil {
			return
		}
		if err != nil {
			w.log.Warn("pod not brought up to date", "error", err)
			wake = time.Now().Add(retryPass)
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

// pass observes, plans, acts and reports, once.
func (w *worker) pass(ctx context.Context) (wake time.Time, done bool, err error) {
	// Read before the runtime is, so that the work of a task seen as over is all there.
	w.mu.Lock()
	pod, gone, starting, setbacks := w.pod, w.gone, w.starting, maps.Clone(w.setbacks)
	w.mu.Unlock()
	defer func() {
		if err != nil {
			err = fmt.Errorf("pod %s/%s: %w", pod.Namespace, pod.Name, err)
		}
	}()
	v, err := w.observe(ctx, pod)
	if err != nil {
		return time.Time{}, false, err
	}
	v.gone, v.setbacks = gone, setbacks
	w.addHealth(ctx, v)
	w.addMessages(ctx, v)

	now := time.Now()
	d := plan(v, now)
	w.stopAll(ctx, v, d.stop, now)
	switch {
	case starting != nil && v.ending(now):
		starting.cancel()
		return time.Time{}, false, nil
	case starting != nil:
	case d.release:
		done, err = w.finish(ctx, v)
		return time.Time{}, done, err
	case len(d.remove) > 0:
		return now, false, w.removeRuns(ctx, pod, d.remove)
	case len(d.start) > 0:
		starting = w.beginStart(ctx, v, d.start)
	}
	if starting != nil && now.Before(starting.began.Add(quietStart)) && len(setbacks) == 0 {
		d.wakeAt(starting.began.Add(quietStart))
		return d.wake, false, nil
	}
	err = w.report(ctx, v)
	if starting == nil && v.sandbox != "" && !v.gone {
		d.wakeAt(w.refreshVolumes(ctx, pod, now))
	}
	return d.wake, false, err
}

// refreshVolumes follows changed sources and renews tokens. It returns when it is next due.
func (w *worker) refreshVolumes(ctx context.Context, pod *corev1.Pod, now time.Time) time.Time {
	w.mu.Lock()
	due := w.volumesStale || !w.volumesDue.IsZero() && !now.Before(w.volumesDue)
	w.mu.Unlock()
	if due {
		if err := w.prepareVolumes(ctx, pod); err != nil {
			w.events.Event(pod, corev1.EventTypeWarning, "FailedMount", err.Error())
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.volumesDue
}

func (w *worker) prepareVolumes(ctx context.Context, pod *corev1.Pod) error {
	w.mu.Lock()
	w.volumesStale = false
	w.mu.Unlock()
	due, err := w.volumes.Prepare(ctx, pod)
	if err != nil {
		due = time.Now().Add(firstBackOff)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.volumesDue = due
	return err
}

// report stores the pod's status if it has changed.
func (w *worker) report(ctx context.Context, v *view) error {
	updated := *v.pod
	updated.Status = reporter{view: v, hostIPs: *w.ips.Load(), runtimeName: w.runtimeName, now: time.Now()}.status()
	if v.gone || equality.Semantic.DeepEqual(updated.Status, v.pod.Status) {
		return nil
	}
	stored, err := w.client.CoreV1().Pods(updated.Namespace).UpdateStatus(ctx, &updated, metav1.UpdateOptions{})
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return nil // the change that got there first brings another pass
	} else if err != nil {
		return fmt.Errorf("store status: %w", err)
	}
	w.reportBackOffs(v.pod, stored)
	stored.ManagedFields = nil
	w.offer(stored, false)
	return nil
}

func (w *worker) reportBackOffs(before, after *corev1.Pod) {
	backingOff := func(pod *corev1.Pod) map[string]bool {
		names := map[string]bool{}
		for _, c := range podspec.Statuses(pod) {
			names[c.Name] = c.State.Waiting != nil && c.State.Waiting.Reason == "CrashLoopBackOff"
		}
		return names
	}
	was := backingOff(before)
	for name, is := range backingOff(after) {
		if is && !was[name] {
			w.events.Eventf(after, corev1.EventTypeWarning, "BackOff", "Back-off restarting failed container %s in pod %s_%s(%s)", name, after.Name, after.Namespace, after.UID)
		}
	}
}
