package agent

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"cluster.local/proa/internal/await"
	"cluster.local/proa/internal/node/podspec"
	"cluster.local/proa/internal/panics"
	"cluster.local/proa/internal/podstate"
	"cluster.local/proa/internal/semantic"
)

// storing is the state of the task that stores a pod's status.
type storing struct {
	busy     bool
	missed   bool // a pass had more to tell meanwhile
	failures int
}

// report has the pod's status stored if it has changed. That brings another pass.
func (w *worker) report(ctx context.Context, v *view) {
	updated := *v.pod
	updated.Status = reporter{view: v, hostIPs: w.ips, now: time.Now()}.status()
	if v.gone || semantic.Equal(updated.Status, v.pod.Status) {
		return
	}
	if podspec.Static(v.pod) {
		w.reportStatic(ctx, v.pod, &updated)
		return
	}
	if v.pod.Status.PodIP == "" && updated.Status.PodIP != "" {
		updated.Annotations = labels.Merge(updated.Annotations, w.cfg.NetworkAnnotations(updated.UID))
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.storing.missed = w.storing.busy; w.storing.busy || v.pod.ResourceVersion != w.pod.ResourceVersion {
		return
	}
	w.storing.busy = true
	failures := w.storing.failures + 1
	w.tasks.Go(func() {
		err := panics.Catch(func() error { return w.store(ctx, v.pod, &updated) })
		if err == nil {
			failures = 0
		} else if ctx.Err() == nil {
			await.Pause(ctx, w.complain(fmt.Errorf("store status: %w", err), failures))
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.storing.missed || err != nil {
			w.poke()
		}
		w.storing = storing{failures: failures}
	})
}

func (w *worker) store(ctx context.Context, before, updated *corev1.Pod) error {
	ctx, cancel := context.WithTimeout(ctx, apiPatience)
	defer cancel()
	stored, err := w.client.CoreV1().Pods(updated.Namespace).UpdateStatus(ctx, updated, metav1.UpdateOptions{})
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return nil // the change that got there first brings another pass
	} else if err != nil {
		return err
	}
	w.announce(before, stored)
	stored.ManagedFields = nil
	w.offer(stored, false)
	return nil
}

// reportStatic keeps the status here, and has the mirror follow when it can.
func (w *worker) reportStatic(ctx context.Context, before, updated *corev1.Pod) {
	w.announce(before, updated)
	w.mu.Lock()
	w.pod = updated
	w.mu.Unlock()
	if podstate.Finished(updated) {
		w.assign(ctx, updated, false) // for the ledger
	}
	w.poke()
	signal(w.mirrorsChanged)
}

// storedStatus returns what a pod's status says of one container, which may be nothing.
func storedStatus(pod *corev1.Pod, container string) corev1.ContainerStatus {
	for _, list := range [][]corev1.ContainerStatus{pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses, pod.Status.EphemeralContainerStatuses} {
		for i := range list {
			if list[i].Name == container {
				return list[i]
			}
		}
	}
	return corev1.ContainerStatus{}
}
