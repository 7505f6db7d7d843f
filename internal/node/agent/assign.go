package agent

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/await"
	"cluster.local/proa/internal/node/podspec"
	"cluster.local/proa/internal/node/stats"
	"cluster.local/proa/internal/podstate"
)

// followPods gives a worker to each pod of this node, and to whatever remains of
// pods that were deleted while no agent ran.
func (a *Agent) followPods(ctx context.Context) error {
	if !cache.WaitFor(ctx, "", a.loaded) {
		return ctx.Err()
	}
	assign := func(obj any, gone bool) {
		if missed, ok := obj.(cache.DeletedFinalStateUnknown); ok {
			obj = missed.Obj
		}
		switch pod := obj.(*corev1.Pod); {
		case pod.Spec.NodeName != a.cfg.NodeName:
		case metav1.HasAnnotation(pod.ObjectMeta, corev1.MirrorPodAnnotationKey):
			a.noteMirror(pod, gone)
		default:
			a.assign(ctx, pod, gone)
		}
	}
	registration, err := a.pods.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { assign(obj, false) },
		DeleteFunc: func(obj any) { assign(obj, true) },
		UpdateFunc: func(before, after any) {
			if before.(*corev1.Pod).UID != after.(*corev1.Pod).UID {
				assign(before, true)
			}
			assign(after, false)
		},
	})
	if err != nil {
		return err
	}
	if !cache.WaitFor(ctx, "", registration.HasSyncedChecker()) {
		return ctx.Err()
	}
	a.ledger.open()
	close(a.assigned)
	for _, b := range a.backends {
		a.running.Go(func() {
			for ctx.Err() == nil && a.sweep(ctx, b, false) != nil { // a runtime that is away has been complained of
				await.Pause(ctx, retryPass)
			}
		})
	}
	for _, uid := range slices.Concat(a.volumes.Pods(), a.devices.Pods(), a.resources.Pods()) {
		a.clearAway(ctx, metav1.ObjectMeta{UID: uid})
	}
	return nil
}

// sweep clears away a runtime's sandboxes that no worker owns: all, or those of static pods.
func (a *Agent) sweep(ctx context.Context, b *backend, onlyStatic bool) error {
	sandboxes, err := b.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{})
	for _, s := range sandboxes.GetItems() {
		// One without the label was made by hand, through the runtime's socket.
		if uid := s.Labels[podspec.PodUIDLabel]; uid != "" && (!onlyStatic || s.Annotations[podspec.SourceAnnotation] == "file") {
			a.clearAway(ctx, metav1.ObjectMeta{UID: types.UID(uid), Namespace: s.Metadata.Namespace, Name: s.Metadata.Name})
		}
	}
	return err
}

// clearAway must be called after a trace was read, so that a new pod is never taken for a leftover.
func (a *Agent) clearAway(ctx context.Context, trace metav1.ObjectMeta) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.workers[trace.UID] == nil {
		a.assignLocked(ctx, &corev1.Pod{ObjectMeta: trace}, true)
	}
}

// assign hands the newest form of a pod to its worker, starting one if need be.
func (a *Agent) assign(ctx context.Context, pod *corev1.Pod, gone bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.account(pod, gone)
	a.assignLocked(ctx, pod, gone)
}

// account must be called with a.mu held. The ledger hears of changes in their order,
// so what the scheduler saw freed is free by the time that its next pod is admitted.
func (a *Agent) account(pod *corev1.Pod, gone bool) {
	var resized []types.UID
	if gone || podstate.Finished(pod) {
		resized = a.ledger.leave(pod.UID)
	} else {
		resized = a.ledger.follow(pod, pod.Status.StartTime != nil || podspec.Static(pod))
	}
	for _, uid := range resized {
		if w := a.workers[uid]; w != nil {
			w.poke()
		}
	}
}

func (a *Agent) assignLocked(ctx context.Context, pod *corev1.Pod, gone bool) {
	w, exists := a.workers[pod.UID]
	if ctx.Err() != nil {
		return
	}
	if !exists {
		w = newWorker(a, pod)
		a.workers[pod.UID] = w
	}
	w.offer(pod, gone)
	w.share(pod)
	if !exists {
		a.running.Go(func() {
			defer close(w.done)
			w.run(ctx)
			a.mu.Lock()
			defer a.mu.Unlock()
			delete(a.workers, pod.UID)
		})
	}
}

func (a *Agent) worker(uid types.UID) *worker {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.workers[uid]
}

func (a *Agent) eachWorker(visit func(*worker)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, w := range a.workers {
		visit(w)
	}
}

func (a *Agent) measured() (pods []stats.Pod) {
	a.eachWorker(func(w *worker) {
		w.mu.Lock()
		pod, there := w.pod, !w.gone && w.cleared == nil
		w.mu.Unlock()
		if there && w.runtime.Load() != nil {
			pods = append(pods, stats.Pod{Pod: pod, Runtime: w.runtime.Load().Runtime, Volumes: w.volumes.Folders(pod), External: w.volumes.Usage})
		}
	})
	return pods
}
