package attach

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/looptest"
	"cluster.local/proa/internal/podstate"
	"cluster.local/proa/internal/storage"
)

var volume = storage.UniqueName("cinder.csi.openstack.org", "one")

// peers are the attacher and the nodes, which follow their side of the protocol at a pace of their own.
type peers struct {
	*looptest.World
	mounted map[string]bool
}

func (p peers) wanted(node string) bool {
	return slices.ContainsFunc(looptest.List[*corev1.Pod](p.World), func(pod *corev1.Pod) bool { return pod.Spec.NodeName == node && podstate.Placed(pod) })
}

func (p peers) step() {
	for _, a := range looptest.List[*storagev1.VolumeAttachment](p.World) {
		if p.Rand.IntN(2) == 0 {
			looptest.Edit(p.World, a, func(a *storagev1.VolumeAttachment) {
				if a.Finalizers, a.Status.Attached = []string{"attached"}, true; a.DeletionTimestamp != nil {
					a.Finalizers = nil
				}
			})
		}
	}
	for _, node := range looptest.List[*corev1.Node](p.World) {
		if p.Rand.IntN(2) == 0 {
			continue
		}
		var inUse []corev1.UniqueVolumeName
		if p.wanted(node.Name) {
			inUse = append(inUse, volume)
		}
		p.mounted[node.Name] = inUse != nil && (p.mounted[node.Name] || len(node.Status.VolumesAttached) > 0)
		looptest.Edit(p.World, node, func(node *corev1.Node) { node.Status.VolumesInUse = inUse })
	}
}

func TestAVolumeIsOnOneNodeAndIsNotDetachedWhileMounted(t *testing.T) {
	looptest.Explore(t, func(t *testing.T, w *looptest.World) {
		p := peers{w, map[string]bool{}}
		w.OnWrite = func(_, _ loop.Object) {
			all := looptest.List[*storagev1.VolumeAttachment](w)
			if len(all) > 1 {
				t.Fatalf("it is attached to %s and to %s", all[0].Spec.NodeName, all[1].Spec.NodeName)
			}
			for node, mounted := range p.mounted {
				if mounted && (len(all) == 0 || all[0].Spec.NodeName != node || all[0].DeletionTimestamp != nil) {
					t.Fatalf("it was detached from %s while mounted", node)
				}
			}
		}
		for i := range 3 {
			w.Create(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("node", i)}})
		}
		var last string
		for round := range 6 {
			for _, pod := range looptest.List[*corev1.Pod](w) {
				looptest.Edit(w, pod, func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodFailed }) // sooner than its node unmounts
			}
			last = fmt.Sprint("node", w.Rand.IntN(3))
			w.Create(&corev1.Pod{ObjectMeta: looptest.Meta(fmt.Sprint("pod", round)), Spec: corev1.PodSpec{
				NodeName: last, Containers: []corev1.Container{{Image: "v1"}},
				Volumes: []corev1.Volume{{VolumeSource: corev1.VolumeSource{Cinder: &corev1.CinderVolumeSource{VolumeID: "one"}}}},
			}})
			w.Harmful = false
			for range w.Rand.IntN(12) {
				w.Churn(w.Rand.IntN(15))
				p.step()
			}
		}
		for i := 0; i < 100 && !p.mounted[last]; i++ {
			w.Settle(time.Hour)
			p.step()
		}
		if !p.mounted[last] {
			t.Errorf("the last pod's node %s never got the volume", last)
		}
	}, New)
}
