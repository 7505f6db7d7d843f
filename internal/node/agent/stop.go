package agent

import (
	"context"
	"errors"
	"math"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/await"
	"cluster.local/proa/internal/node/eviction"
	"cluster.local/proa/internal/panics"
	"cluster.local/proa/internal/podstate"
)

// lastChance is the time to exit that a container gets when its preStop hook, or
// the containers before it, have used up the grace period.
const lastChance = 2 * time.Second

// stopAll begins each stop that has not begun, or that now has less time.
func (w *worker) stopAll(ctx context.Context, v *view, stops []stop, now time.Time) {
	began := now
	if v.ending(now) {
		if w.endingSince.IsZero() {
			w.endingSince = now
		}
		began = w.endingSince // the containers of a pod share one grace period
	}
	for _, s := range stops {
		deadline := began.Add(s.grace)
		earlier, begun := w.stopping[s.run.id]
		if begun && !deadline.Before(earlier) {
			continue
		}
		w.stopping[s.run.id] = deadline
		w.tasks.Go(func() {
			if !begun {
				w.preStop(ctx, v, s, deadline)
			}
			w.stopRun(ctx, s, deadline)
		})
	}
}

func (w *worker) preStop(ctx context.Context, v *view, s stop, deadline time.Time) {
	defer panics.Contain()
	c := v.container(s.name)
	if c == nil {
		return // of a pod that was deleted while no agent ran
	}
	w.events.Event(about(v.pod, s.name), corev1.EventTypeNormal, "Killing", s.why)
	if c.Lifecycle == nil || c.Lifecycle.PreStop == nil || s.grace == 0 {
		return
	}
	hookCtx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	if err := w.target(c, s.run.id, v.ip()).Hook(hookCtx, c.Lifecycle.PreStop); err != nil && ctx.Err() == nil {
		w.events.Eventf(about(v.pod, s.name), corev1.EventTypeWarning, "FailedPreStopHook", "PreStopHook failed: %v", err)
	}
}

func (w *worker) stopRun(ctx context.Context, s stop, deadline time.Time) {
	defer w.poke()
	for ctx.Err() == nil {
		left := max(time.Until(deadline), min(s.grace, lastChance))
		_, err := w.runtime.Load().StopContainer(ctx, &cri.StopContainerRequest{ContainerId: s.run.id, Timeout: int64(math.Round(left.Seconds()))})
		if err == nil || ctx.Err() != nil || status.Code(err) == codes.NotFound {
			return
		}
		w.log.Warn("container not stopped", "container", s.run.id, "error", err)
		await.Pause(ctx, retryPass)
	}
}

func (w *worker) removeRuns(ctx context.Context, pod *corev1.Pod, removals []removal) error {
	for _, r := range removals {
		if _, err := w.runtime.Load().RemoveContainer(ctx, &cri.RemoveContainerRequest{ContainerId: r.run.id}); err != nil {
			return err
		}
		w.removeLog(pod, r.name, r.run)
	}
	return nil
}

// finish deals with a pod in which nothing runs or will run. The status is
// stored first, while the runtime still knows how the containers ended; clearUntold
// is the exception. Logs stay until the pod is deleted, unless it was evicted.
// done means that nothing is left anywhere.
func (w *worker) finish(ctx context.Context, v *view) (done bool, err error) {
	pod, runtime := v.pod, w.runtime.Load()
	untold := !v.gone && !podstate.Finished(pod)
	if untold {
		if w.report(ctx, v); !w.clearUntold(v) {
			return false, nil
		}
	}
	if v.sandbox != "" {
		v.stale = append(v.stale, v.sandbox)
	}
	for _, sandbox := range v.stale {
		if _, err := runtime.StopPodSandbox(ctx, &cri.StopPodSandboxRequest{PodSandboxId: sandbox}); err != nil {
			return false, err
		}
	}
	unmountErr := w.volumes.Remove(ctx)
	if unmountErr != nil && pod.Name != "" && ctx.Err() == nil {
		w.events.Event(pod, corev1.EventTypeWarning, "FailedUnmount", unmountErr.Error())
	}
	if err := errors.Join(unmountErr, w.devices.Release(pod.UID), w.releaseResources(ctx, pod)); err != nil {
		return false, err
	}
	if !untold && !v.gone && pod.DeletionTimestamp == nil && pod.Status.Reason != eviction.Reason {
		w.release()
		return false, nil
	}
	for _, sandbox := range v.stale {
		if _, err := runtime.RemovePodSandbox(ctx, &cri.RemovePodSandboxRequest{PodSandboxId: sandbox}); err != nil {
			return false, err
		}
	}
	if err := w.removeLogs(pod); err != nil {
		return false, err
	}
	if w.release(); untold || v.gone || pod.DeletionTimestamp == nil || w.deleted {
		return v.gone, nil
	}
	// Even if its grace period is 0 already: a server may have died halfway through deleting it.
	err = w.deleteNow(ctx, pod)
	w.deleted = err == nil
	return false, err
}

// clearUntold tells whether to remove a pod whose end is not stored yet, and if so keeps
// the view for its status. An evicted pod cannot wait: its files may be why the store refuses.
func (w *worker) clearUntold(v *view) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if v.fate.reason == eviction.Reason && w.storing.failures > 0 {
		w.cleared = v
	}
	return w.cleared != nil
}

// deleteNow deletes a pod from the API, with no grace period.
func (a *Agent) deleteNow(ctx context.Context, pod *corev1.Pod) error {
	ctx, cancel := context.WithTimeout(ctx, apiPatience)
	defer cancel()
	err := a.client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{
		GracePeriodSeconds: ptr.To[int64](0), Preconditions: metav1.NewUIDPreconditions(string(pod.UID)),
	})
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}
