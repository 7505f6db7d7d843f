package podgc

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/podstate"
)

const (
	// quarantine is how long a node may be missing before its pods are given up.
	quarantine = 40 * time.Second
	// reprieve is how long a pod may be marked for a deletion that does not come.
	reprieve = 2 * time.Minute
)

func plan(pod *corev1.Pod, node *corev1.Node, now time.Time) []loop.Action {
	lost := !podstate.NodeReady(node)
	if pod.DeletionTimestamp != nil {
		if lost && slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService }) {
			return giveUp(pod, "PodGC: node is out of service", now)
		}
		return nil
	}
	if _, ready := podstate.ReadySince(pod); ready && lost {
		return []loop.Action{loop.UpdateStatus(podstate.WithCondition(pod, corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionFalse}, now))}
	}
	switch at, unwelcome := evictionTime(pod, node); {
	case unwelcome && now.Before(at):
		return []loop.Action{loop.WakeAt(at)}
	case unwelcome:
		if marked := podstate.Doomed(pod, "DeletionByTaintManager", "Taint manager: deleting due to NoExecute taint", now); marked != nil {
			return []loop.Action{loop.UpdateStatus(marked)}
		}
		return []loop.Action{loop.Delete(pod).Reporting(loop.Event{
			About: pod, Reason: "TaintManagerEviction", Message: "Marking for deletion Pod " + pod.Namespace + "/" + pod.Name,
		})}
	}
	c := podstate.Condition(&pod.Status, corev1.DisruptionTarget)
	if c == nil || c.Status != corev1.ConditionTrue || podstate.Finished(pod) {
		return nil
	}
	if at := c.LastTransitionTime.Add(reprieve); now.Before(at) {
		return []loop.Action{loop.WakeAt(at)}
	}
	return []loop.Action{loop.UpdateStatus(podstate.WithCondition(pod, corev1.PodCondition{Type: corev1.DisruptionTarget, Status: corev1.ConditionFalse}, now))}
}

// evictionTime returns when the node's NoExecute taints wear out the pod's
// tolerations, if they ever do.
func evictionTime(pod *corev1.Pod, node *corev1.Node) (at time.Time, ever bool) {
	for _, taint := range node.Spec.Taints {
		if taint.Effect != corev1.TaintEffectNoExecute || taint.TimeAdded == nil { // package nodelife dates each at once
			continue
		}
		var seconds int64
		if i := slices.IndexFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool { return t.ToleratesTaint(klog.Background(), &taint, false) }); i >= 0 {
			if pod.Spec.Tolerations[i].TolerationSeconds == nil {
				continue
			}
			seconds = min(*pod.Spec.Tolerations[i].TolerationSeconds, 1<<32)
		}
		since := taint.TimeAdded.Time
		if bound := podstate.Condition(&pod.Status, corev1.PodScheduled); bound != nil && bound.LastTransitionTime.After(since) {
			since = bound.LastTransitionTime.Time
		}
		if end := since.Add(time.Duration(seconds) * time.Second); !ever || end.Before(at) {
			at, ever = end, true
		}
	}
	return at, ever
}

// planOrphan gives up a pod whose node has been missing for long enough.
func planOrphan(pod *corev1.Pod, missingSince, now time.Time) []loop.Action {
	if at := missingSince.Add(quarantine); now.Before(at) {
		return []loop.Action{loop.WakeAt(at)}
	}
	return giveUp(pod, "PodGC: node no longer exists", now)
}

// giveUp fails a pod, and then deletes it without
// waiting for its node.
func giveUp(pod *corev1.Pod, why string, now time.Time) []loop.Action {
	if !podstate.Finished(pod) {
		failed := podstate.WithCondition(pod, corev1.PodCondition{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: "DeletionByPodGC", Message: why}, now)
		failed.Status.Phase = corev1.PodFailed
		return []loop.Action{loop.UpdateStatus(failed)}
	}
	if ptr.Deref(pod.DeletionGracePeriodSeconds, 1) == 0 {
		return nil // only finalizers hold it
	}
	return []loop.Action{loop.DeleteNow(pod)}
}
