package agent

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"
)

func cores(n int64) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: *resource.NewQuantity(n, resource.DecimalSI)}
}

// Whatever comes, goes or is resized, the node is never given out twice, no resize
// waits that would fit, and a restart that hears of the pods in any order changes nothing.
func TestTheLedgerNeverOvercommits(t *testing.T) {
	const room = 10
	newLedger := func() *ledger {
		l := &ledger{room: cores(room)}
		l.room[corev1.ResourcePods] = resource.MustParse("9")
		return l
	}
	rapid.Check(t, func(t *rapid.T) {
		l, pods := newLedger(), map[types.UID]*corev1.Pod{}
		l.open()
		for generation := range int64(30) {
			uid := rapid.SampledFrom([]types.UID{"a", "b", "c", "d"}).Draw(t, "pod")
			pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: uid, Generation: generation + 2}, Spec: corev1.PodSpec{Containers: []corev1.Container{
				{Name: "c", Resources: corev1.ResourceRequirements{Requests: cores(rapid.Int64Range(1, room+1).Draw(t, "cores"))}},
			}}}
			switch action := rapid.IntRange(0, 5).Draw(t, "action"); {
			case action == 0:
				l.leave(uid)
				delete(pods, uid)
			case action == 1:
				l = newLedger()
				for _, pod := range pods {
					l.follow(pod, true)
				}
				l.open()
			case pods[uid] != nil:
				l.follow(pod, true)
				pods[uid] = pod
			case l.admit(pod, nil) == objection{}:
				pods[uid] = pod
			}
			var used int64
			has := map[types.UID]int64{}
			for uid, pod := range pods {
				sized, _ := l.sized(pod)
				size := sized.Spec.Containers[0].Resources
				pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "c", Resources: &size}}
				has[uid] = size.Requests.Cpu().Value()
				used += has[uid]
			}
			if used > room {
				t.Fatalf("%d cores of %d are given out", used, room)
			}
			for uid, pod := range pods {
				wants, reason := pod.Spec.Containers[0].Resources.Requests.Cpu().Value(), ""
				if wants > room {
					reason = corev1.PodReasonInfeasible
				} else if used-has[uid]+wants > room {
					reason = corev1.PodReasonDeferred
				}
				if _, pending := l.sized(pod); pending.reason != reason || reason == "" && has[uid] != wants {
					t.Fatalf("pod %s has %d cores and wants %d, with %d used: it is pending as %q, want %q", uid, has[uid], wants, used, pending.reason, reason)
				}
			}
		}
	})
}
