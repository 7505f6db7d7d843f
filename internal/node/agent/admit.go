package agent

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"cluster.local/proa/internal/await"
	"cluster.local/proa/internal/node/eviction"
	"cluster.local/proa/internal/node/podspec"
)

// A fate is the node's own decision to end a pod, or never to start it.
type fate struct {
	objection
	rejected bool // nothing of it ever ran
	// disruption means that the node is to blame, not the pod.
	disruption bool
}

// admit decides on a pod that has not been admitted. It returns a time if the
// pod is to wait until then, and sets v.fate if it is rejected.
//
// A controller replaces a rejected pod at once, often by one that fares no
// better, so each further rejection of its pods is reported more slowly.
func (w *worker) admit(ctx context.Context, v *view) (wait time.Time) {
	pod := v.pod
	static := podspec.Static(pod)
	if static && !w.awaitNamesakes(ctx, pod) || !static && !await.AllClosed(ctx, w.assigned) {
		return time.Now()
	}
	var why objection
	if begun := v.sandbox != "" || len(v.stale) > 0 || pod.Status.StartTime != nil; !begun {
		if why = w.objectTo(ctx, pod); why == (objection{}) {
			why = w.ledger.admit(pod, w.extendedResources())
		}
	}
	now := time.Now()
	if why == (objection{}) {
		w.enrol(pod)
		if w.admitted = true; eviction.Limited(pod) {
			signal(w.limitedPod)
		}
		return time.Time{}
	}
	if w.rejectAt.IsZero() {
		w.events.Event(pod, corev1.EventTypeWarning, why.reason, why.message)
		w.rejectAt = now
		if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
			w.rejections.GC()
			w.rejectAt = now.Add(w.rejections.Get(string(owner.UID)))
			w.rejections.Next(string(owner.UID), now)
		}
	}
	if now.Before(w.rejectAt) {
		return w.rejectAt
	}
	v.fate = w.doom(fate{objection: objection{why.reason, "Pod was rejected: " + why.message}, rejected: true})
	return time.Time{}
}

// enrol makes sure that the ledger has the pod as it is now, whatever has become of it during its admission.
func (w *worker) enrol(admitted *corev1.Pod) {
	w.Agent.mu.Lock()
	defer w.Agent.mu.Unlock()
	w.ledger.follow(admitted, true)
	pod, gone := w.current()
	w.account(pod, gone)
}

// objectTo returns why this node cannot have a pod, however much room there is.
func (w *worker) objectTo(ctx context.Context, pod *corev1.Pod) objection {
	if err := podspec.CheckSysctls(pod, w.cfg.UnsafeSysctls); err != nil {
		return objection{"SysctlForbidden", err.Error()}
	}
	if handler, err := w.handlerOf(ctx, pod); err == nil && handler != "" { // if either cannot be asked, the start says so
		if _, exists, err := w.runtime.Load().features(ctx, handler); err == nil && !exists {
			return objection{"UnknownRuntimeHandler", fmt.Sprintf("the node has no runtime handler %q, which the RuntimeClass %q names", handler, *pod.Spec.RuntimeClassName)}
		}
	}
	if podspec.Static(pod) {
		return objection{}
	}
	if pressures := w.pressure.Pressures(); !bears(pod, pressures) {
		return objection{eviction.Reason, fmt.Sprintf("The node had condition: %v. ", pressures)}
	}
	if !w.suits(ctx, pod) {
		return objection{"NodeAffinity", "Predicate NodeAffinity failed: node(s) didn't match Pod's node affinity/selector"}
	}
	return objection{}
}

// bears tells whether a pod may start under these conditions.
func bears(pod *corev1.Pod, pressures []corev1.NodeConditionType) bool {
	if len(pressures) == 0 || podspec.Critical(pod) {
		return true
	}
	taint := &corev1.Taint{Key: corev1.TaintNodeMemoryPressure, Effect: corev1.TaintEffectNoSchedule}
	return slices.Equal(pressures, []corev1.NodeConditionType{corev1.NodeMemoryPressure}) &&
		(pod.Status.QOSClass != corev1.PodQOSBestEffort || corev1helpers.TolerationsTolerateTaint(klog.Background(), pod.Spec.Tolerations, taint, false))
}

// suits checks a pod's node affinity. The scheduler may know newer labels, so the API has the last word on a no.
func (a *Agent) suits(ctx context.Context, pod *corev1.Pod) bool {
	if len(pod.Spec.NodeSelector) == 0 && pod.Spec.Affinity == nil {
		return true
	}
	matches := func(node *corev1.Node) bool {
		match, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node) // a term that does not parse matches nothing
		return match
	}
	if node := a.storedNode(); node != nil && matches(node) {
		return true
	}
	for await.AllClosed(ctx, a.ready) && ctx.Err() == nil {
		asking, cancel := context.WithTimeout(ctx, apiPatience)
		node, err := a.client.CoreV1().Nodes().Get(asking, a.cfg.NodeName, metav1.GetOptions{})
		if cancel(); err == nil || apierrors.IsNotFound(err) {
			return err == nil && matches(node)
		}
		await.Pause(ctx, retryPass)
	}
	return true // nothing starts now
}

// extendedResources returns those that are to be counted. A plugin's are not:
// its pods wait for their devices, as they must while it restarts.
func (a *Agent) extendedResources() corev1.ResourceList {
	node := a.storedNode()
	if node == nil {
		return nil
	}
	counted := maps.Clone(node.Status.Capacity)
	plugged, _ := a.devices.Resources()
	for name := range plugged {
		delete(counted, name)
	}
	return counted
}

// doom gives a pod a fate unless it has one, and returns the one that it has.
func (w *worker) doom(f fate) fate {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.fate.reason == "" {
		w.fate = f
		w.poke()
	}
	return w.fate
}

// evict ends a pod at once. The channel is closed when it holds nothing more.
func (a *Agent) evict(pod *corev1.Pod, message string, forPressure bool) <-chan struct{} {
	w := a.worker(pod.UID)
	if w == nil {
		gone := make(chan struct{})
		close(gone)
		return gone
	}
	if f := (fate{objection: objection{eviction.Reason, message}, disruption: forPressure}); w.doom(f) == f {
		a.log.Info("pod evicted", "pod", pod.Namespace+"/"+pod.Name, "why", message)
		a.events.Event(pod, corev1.EventTypeWarning, eviction.Reason, message)
	}
	return w.released
}
