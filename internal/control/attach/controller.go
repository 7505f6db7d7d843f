// Package attach keeps a VolumeAttachment for each CSI volume on each node that
// has a pod with it.
//
// One plan sees all the attachments of a volume, and they are its only state. So a
// single-writer volume is never on two nodes, whenever this process dies.
//
// A node mounts a volume only while its Node lists it both as in use, which the node
// writes, and as attached, which this controller writes. The second entry is
// withdrawn by a write that is conditional on the absence of the first, and only
// then is the attachment deleted. So nothing is detached while mounted, unless its
// node is gone or has been declared out of service.
package attach

import (
	"cmp"
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"
	storagelisters "k8s.io/client-go/listers/storage/v1"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/control/byclaim"
	"cluster.local/proa/internal/control/bynode"
	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/owner"
	"cluster.local/proa/internal/podstate"
	"cluster.local/proa/internal/storage"
)

const (
	// nameAnnotation holds the volume's unique name, which its attachment must outlive.
	nameAnnotation = "proa/volume"
	byVolume       = "attach: volume"
)

type controller struct {
	pods, volumes, attachments cache.SharedIndexInformer
	claims                     corelisters.PersistentVolumeClaimLister
	nodes                      corelisters.NodeLister
	drivers                    storagelisters.CSIDriverLister
}

// Concerns tells whether a pod names a volume to attach without a claim.
func Concerns(pod *corev1.Pod) bool { return len(inlineVolumes(pod)) > 0 }

// New returns the controller. Its keys are the unique names of volumes.
func New(shared informers.SharedInformerFactory) (loop.Controller, error) {
	core, store := shared.Core().V1(), shared.Storage().V1()
	pods, volumes, attachments := core.Pods().Informer(), core.PersistentVolumes().Informer(), store.VolumeAttachments().Informer()
	c := &controller{
		pods: pods, volumes: volumes, attachments: attachments,
		claims: core.PersistentVolumeClaims().Lister(), nodes: core.Nodes().Lister(), drivers: store.CSIDrivers().Lister(),
	}
	err := errors.Join(
		owner.AddIndex(pods, byVolume, inlineNames), byclaim.Index(pods),
		owner.AddIndex(volumes, byVolume, volumeNames),
		owner.AddIndex(attachments, byVolume, attachmentNames), bynode.IndexAttachments(attachments))
	return loop.Controller{
		Name: "attachdetach-controller",
		Watches: []loop.Watch{
			loop.OnChange(pods, func(before, after *corev1.Pod) bool {
				return before.UID != after.UID || podstate.Placed(before) != podstate.Placed(after)
			}, func(pod *corev1.Pod) []loop.Key { return keys(c.namesOfPod(pod)) }),
			loop.On(core.PersistentVolumeClaims().Informer(), func(claim *corev1.PersistentVolumeClaim) []loop.Key { return keys(c.namesOf(claim.Spec.VolumeName)) }),
			loop.On(volumes, func(volume *corev1.PersistentVolume) []loop.Key { return keys(volumeNames(volume)) }),
			loop.On(attachments, func(a *storagev1.VolumeAttachment) []loop.Key {
				return keys(append(attachmentNames(a), c.namesOf(volumeOf(a))...))
			}),
			loop.OnChange(core.Nodes().Informer(), func(before, after *corev1.Node) bool {
				return outOfService(before) != outOfService(after) || !slices.Equal(before.Status.VolumesInUse, after.Status.VolumesInUse) ||
					!slices.Equal(before.Status.VolumesAttached, after.Status.VolumesAttached)
			}, func(node *corev1.Node) []loop.Key { return keys(c.namesOfNode(node)) }),
			loop.On(store.CSIDrivers().Informer(), func(*storagev1.CSIDriver) []loop.Key {
				return keys(append(volumes.GetIndexer().ListIndexFuncValues(byVolume), pods.GetIndexer().ListIndexFuncValues(byVolume)...))
			}),
		},
		Plan: func(_ context.Context, pass loop.Pass) ([]loop.Action, error) {
			return plan(c.observe(pass.Key.Name)), nil
		},
	}, err
}

// find returns the objects that concern a volume, in order of name.
func find[T loop.Object](informer cache.SharedIndexInformer, volume string) []T {
	return byName(owner.Lookup[T](informer, byVolume, volume))
}

func byName[T loop.Object](objects []T) []T {
	slices.SortFunc(objects, func(a, b T) int { return cmp.Compare(a.GetName(), b.GetName()) })
	return objects
}

func keys(names []string) (found []loop.Key) {
	for _, name := range names {
		found = append(found, loop.Key{Name: name})
	}
	return found
}

// inlineVolumes leaves out what cannot be translated; the node reports that.
func inlineVolumes(pod *corev1.Pod) (found []*corev1.PersistentVolume) {
	for i := range pod.Spec.Volumes {
		if v := &pod.Spec.Volumes[i]; storage.Migrated(v) {
			if volume, err := storage.TranslateInline(pod, v); err == nil {
				found = append(found, volume)
			}
		}
	}
	return found
}

func inlineNames(pod *corev1.Pod) (names []string) {
	for _, volume := range inlineVolumes(pod) {
		names = append(names, volumeNames(volume)...)
	}
	return names
}

func volumeNames(volume *corev1.PersistentVolume) []string {
	volume, err := storage.Translate(volume)
	if err != nil || volume.Spec.CSI == nil || volume.Spec.CSI.Driver == storage.NodeDisk {
		return nil
	}
	return []string{string(storage.UniqueName(volume.Spec.CSI.Driver, volume.Spec.CSI.VolumeHandle))}
}

func volumeOf(a *storagev1.VolumeAttachment) string {
	return *cmp.Or(a.Spec.Source.PersistentVolumeName, new(""))
}

// attachmentNames files an attachment that someone else made under its PersistentVolume.
func attachmentNames(a *storagev1.VolumeAttachment) []string {
	return []string{cmp.Or(a.Annotations[nameAnnotation], volumeOf(a))}
}

func (c *controller) namesOf(volumeName string) []string {
	if volume, ok := owner.Get[*corev1.PersistentVolume](c.volumes, loop.Key{Name: volumeName}); ok {
		return volumeNames(volume)
	}
	return nil
}

func (c *controller) namesOfPod(pod *corev1.Pod) []string {
	names := inlineNames(pod)
	for _, name := range storage.ClaimNames(pod) {
		if claim, err := c.claims.PersistentVolumeClaims(pod.Namespace).Get(name); err == nil {
			names = append(names, c.namesOf(claim.Spec.VolumeName)...)
		}
	}
	return names
}

func (c *controller) namesOfNode(node *corev1.Node) (names []string) {
	for _, a := range bynode.Attachments(c.attachments, node.Name) {
		names = append(names, attachmentNames(a)...)
	}
	for _, name := range node.Status.VolumesInUse { // which a node says as soon as it waits for one
		names = append(names, string(name))
	}
	return names
}

// observe gathers all that concerns one volume.
func (c *controller) observe(name string) view {
	v := view{name: corev1.UniqueVolumeName(name), attachments: find[*storagev1.VolumeAttachment](c.attachments, name), node: func(name string) *corev1.Node {
		node, _ := c.nodes.Get(name) // nil if there is none
		return node
	}}
	use := func(pod *corev1.Pod, volume *corev1.PersistentVolume, source storagev1.VolumeAttachmentSource) {
		driver, _ := c.drivers.Get(volume.Spec.CSI.Driver)
		if podstate.Placed(pod) && storage.NeedsAttaching(volume.Spec.CSI.Driver, driver) {
			v.uses = append(v.uses, usage{pod, volume, source})
		}
	}
	for _, stored := range find[*corev1.PersistentVolume](c.volumes, name) {
		v.attachments = append(v.attachments, find[*storagev1.VolumeAttachment](c.attachments, stored.Name)...)
		ref := cmp.Or(stored.Spec.ClaimRef, &corev1.ObjectReference{})
		if claim, err := c.claims.PersistentVolumeClaims(ref.Namespace).Get(ref.Name); err == nil && storage.BoundTo(claim, stored) {
			volume, _ := storage.Translate(stored) // as it was for the index
			for _, pod := range byName(byclaim.Pods(c.pods, claim)) {
				use(pod, volume, storagev1.VolumeAttachmentSource{PersistentVolumeName: &stored.Name})
			}
		}
	}
	for _, pod := range find[*corev1.Pod](c.pods, name) {
		for _, volume := range inlineVolumes(pod) {
			if slices.Contains(volumeNames(volume), name) {
				use(pod, volume, storagev1.VolumeAttachmentSource{InlineVolumeSpec: &volume.Spec})
			}
		}
	}
	return v
}
