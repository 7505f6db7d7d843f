package provisioner

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/simulated"
	"cluster.local/proa/internal/podstate"
	"cluster.local/proa/internal/storage"
)

// askAgain is the wait after a node has not removed a folder.
const askAgain = 5 * time.Second

// A Remover has a node delete the folder of a volume. One that is gone already is no error.
type Remover func(ctx context.Context, node, handle string) error

// Volumes returns the controller that deletes. Unlike other plans, this one has
// an effect of its own, on the node; it can be repeated at will.
func Volumes(shared informers.SharedInformerFactory, remove Remover) loop.Controller {
	core := shared.Core().V1()
	volumes, nodes := core.PersistentVolumes().Lister(), core.Nodes().Lister()
	return loop.Controller{
		Name: storage.NodeDisk,
		Watches: []loop.Watch{
			loop.On(core.PersistentVolumes().Informer(), loop.Self[*corev1.PersistentVolume]),
			loop.OnChange(core.Nodes().Informer(), func(before, after *corev1.Node) bool {
				return podstate.NodeReady(before) != podstate.NodeReady(after)
			}, func(*corev1.Node) (keys []loop.Key) {
				all, _ := volumes.List(labels.Everything()) // a cache does not fail
				for _, volume := range all {
					if ours(volume) && doomed(volume) {
						keys = append(keys, loop.Self(volume)...)
					}
				}
				return keys
			}),
		},
		Plan: func(ctx context.Context, pass loop.Pass) ([]loop.Action, error) {
			volume, err := volumes.Get(pass.Key.Name)
			if err != nil || !ours(volume) {
				return nil, nil
			}
			if doomed(volume) {
				all, _ := nodes.List(labels.Everything())
				for _, node := range all { // A node that has left the cluster took its folders along.
					if !storage.Reaches(volume, node) || simulated.Is(node) {
						continue
					}
					if err := remove(ctx, node.Name, volume.Spec.CSI.VolumeHandle); err != nil {
						return []loop.Action{loop.WakeAt(pass.Now.Add(askAgain)), loop.Report(loop.Event{
							About: volume, Type: corev1.EventTypeWarning, Reason: "VolumeFailedDelete", Message: fmt.Sprintf("node %s has not deleted the folder: %v", node.Name, err),
						})}, nil
					}
				}
			}
			return planRemoval(volume), nil
		},
	}
}

// doomed tells whether a volume's data is to go.
func doomed(volume *corev1.PersistentVolume) bool {
	return volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete && volume.Status.Phase == corev1.VolumeReleased &&
		volume.Spec.ClaimRef != nil && volume.Spec.ClaimRef.UID != "" // or else its owner has just offered it again
}

// planRemoval lets a volume go. If it is doomed, its folder must be gone.
func planRemoval(volume *corev1.PersistentVolume) []loop.Action {
	switch {
	case volume.DeletionTimestamp == nil && doomed(volume):
		return []loop.Action{loop.Delete(volume)}
	case volume.DeletionTimestamp == nil, !slices.Contains(volume.Finalizers, finalizer):
		return nil
	case volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete && volume.Spec.ClaimRef != nil && volume.Spec.ClaimRef.UID != "" && !doomed(volume):
		return nil // it was deleted before its claim
	}
	return []loop.Action{loop.RemoveFinalizer(volume, finalizer)}
}
