package agent

import (
	"context"
	"errors"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/await"
	"cluster.local/proa/internal/node/podspec"
	"cluster.local/proa/internal/node/staticpod"
	"cluster.local/proa/internal/semantic"
)

// followStaticPods gives a worker to each pod in the folder, now and as it changes.
func (a *Agent) followStaticPods(ctx context.Context) {
	folder := &staticpod.Folder{Dir: a.cfg.StaticPodDir, NodeName: a.cfg.NodeName, Complete: a.cfg.CompletePod, Complain: func(err error) {
		a.log.Warn("static pods not read", "error", err)
		a.events.Event(a.nodeReference(), corev1.EventTypeWarning, "InvalidStaticPod", err.Error())
	}}
	watchErr := folder.Open()
	known := map[types.UID]*corev1.Pod{}
	load := func() {
		wanted := map[types.UID]*corev1.Pod{}
		for _, pod := range folder.Read() {
			wanted[pod.UID] = pod
		}
		for uid, pod := range known {
			if wanted[uid] == nil {
				a.assign(ctx, pod, true)
			}
		}
		for uid, pod := range wanted {
			// A file may be changed back while its earlier self is still stopping.
			if w := a.worker(uid); known[uid] == nil && (w == nil || await.AllClosed(ctx, w.done)) {
				a.assign(ctx, pod, false)
			}
		}
		known = wanted
		signal(a.mirrorsChanged)
	}
	load()
	_ = a.sweep(ctx, a.main, true) // tried again once the API's pods are known
	close(a.swept)
	if watchErr != nil {
		folder.Complain(watchErr)
		return
	}
	a.running.Go(func() { folder.Follow(ctx, load) })
}

// awaitNamesakes waits until the earlier forms of a static pod have stopped.
func (w *worker) awaitNamesakes(ctx context.Context, pod *corev1.Pod) bool {
	if !await.AllClosed(ctx, w.swept) {
		return false
	}
	var earlier []<-chan struct{}
	w.eachWorker(func(other *worker) {
		theirs, gone := other.current()
		leftover := len(theirs.Spec.Containers) == 0
		if gone && theirs.Namespace == pod.Namespace && theirs.Name == pod.Name && (leftover || other.born.Before(w.born)) {
			earlier = append(earlier, other.done)
		}
	})
	return await.AllClosed(ctx, earlier...)
}

func (a *Agent) noteMirror(mirror *corev1.Pod, gone bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.mirrors[mirror.UID] = mirror; gone {
		delete(a.mirrors, mirror.UID)
	}
	signal(a.mirrorsChanged)
}

// keepMirrors shows each static pod in the API, until ctx ends.
func (a *Agent) keepMirrors(ctx context.Context, node *corev1.Node) {
	for failing := false; ; {
		select {
		case <-a.mirrorsChanged:
		case <-ctx.Done():
			return
		}
		err := a.updateMirrors(ctx, node)
		if err != nil && !failing && ctx.Err() == nil {
			a.log.Warn("mirror pods not brought up to date", "error", err)
			a.events.Event(a.nodeReference(), corev1.EventTypeWarning, "FailedMirrorPod", err.Error())
		}
		if failing = err != nil; failing {
			await.Pause(ctx, 2*retryPass)
			signal(a.mirrorsChanged)
		}
	}
}

func (a *Agent) updateMirrors(ctx context.Context, node *corev1.Node) (err error) {
	ctx, cancel := context.WithTimeout(ctx, apiPatience)
	defer cancel()
	static := map[string]*corev1.Pod{} // by UID, which a mirror's annotation holds
	a.eachWorker(func(w *worker) {
		if pod, gone := w.current(); podspec.Static(pod) && !gone {
			static[string(pod.UID)] = pod
		}
	})
	a.mu.Lock()
	mirrors := slices.Collect(maps.Values(a.mirrors))
	a.mu.Unlock()
	// What another change got in the way of is looked at again when that change is heard of.
	note := func(failure error) {
		if !apierrors.IsConflict(failure) && !apierrors.IsAlreadyExists(failure) {
			err = errors.Join(err, failure)
		}
	}
	for _, mirror := range mirrors {
		uid, pods := mirror.Annotations[corev1.MirrorPodAnnotationKey], a.client.CoreV1().Pods(mirror.Namespace)
		pod := static[uid]
		if pod == nil || pod.Name != mirror.Name || pod.Namespace != mirror.Namespace || mirror.DeletionTimestamp != nil {
			note(a.deleteNow(ctx, mirror))
			continue
		}
		delete(static, uid)
		updated := *mirror
		updated.Status = pod.Status
		if updated.Status.QOSClass = mirror.Status.QOSClass; !semantic.Equal(updated.Status, mirror.Status) {
			_, failure := pods.UpdateStatus(ctx, &updated, metav1.UpdateOptions{})
			note(failure)
		}
	}
	for uid, pod := range static {
		mirror := pod.DeepCopy()
		mirror.UID, mirror.Annotations[corev1.MirrorPodAnnotationKey] = "", uid
		mirror.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID, Controller: ptr.To(true)}}
		_, failure := a.client.CoreV1().Pods(pod.Namespace).Create(ctx, mirror, metav1.CreateOptions{})
		note(failure)
	}
	return err
}
