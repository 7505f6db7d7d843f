// Package claimfit is the scheduler's knowledge of volumes: on which nodes a pod's
// volumes can be had, and what binds or provisions them there.
//
// What it decides is written to the claims and volumes, and read from them again
// by the next plan. A pod gets its node only once all its claims are bound.
package claimfit

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"
	storagelisters "k8s.io/client-go/listers/storage/v1"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/control/bynode"
	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/scheduler"
	"cluster.local/proa/internal/storage"
)

const byClaim = "claimfit: claim"

// A Supplier serves the pods that have claims, or volumes of a driver.
type Supplier struct {
	shared informers.SharedInformerFactory

	// These are set by Watches.
	pods        cache.SharedIndexInformer
	nodes       corelisters.NodeLister
	claims      corelisters.PersistentVolumeClaimLister
	volumes     corelisters.PersistentVolumeLister
	classes     storagelisters.StorageClassLister
	drivers     storagelisters.CSIDriverLister
	csiNodes    storagelisters.CSINodeLister
	capacities  storagelisters.CSIStorageCapacityLister
	attachments storagelisters.VolumeAttachmentLister
}

// New returns a supplier that watches nothing yet.
func New(shared informers.SharedInformerFactory) *Supplier { return &Supplier{shared: shared} }

// Serves implements scheduler.Supplier.
func (*Supplier) Serves(pod *corev1.Pod) bool { return storage.HasExternal(pod) }

// Watches implements scheduler.Supplier.
func (s *Supplier) Watches(changed func() []loop.Key) ([]loop.Watch, error) {
	core, store := s.shared.Core().V1(), s.shared.Storage().V1()
	s.pods, s.nodes, s.claims, s.volumes = core.Pods().Informer(), core.Nodes().Lister(), core.PersistentVolumeClaims().Lister(), core.PersistentVolumes().Lister()
	s.classes, s.drivers, s.csiNodes = store.StorageClasses().Lister(), store.CSIDrivers().Lister(), store.CSINodes().Lister()
	s.capacities, s.attachments = store.CSIStorageCapacities().Lister(), store.VolumeAttachments().Lister()
	err := bynode.Index(s.pods)
	if _, done := s.pods.GetIndexer().GetIndexers()[byClaim]; !done {
		err = errors.Join(err, s.pods.AddIndexers(cache.Indexers{byClaim: func(obj any) (keys []string, _ error) {
			pod := obj.(*corev1.Pod)
			for _, name := range storage.ClaimNames(pod) {
				keys = append(keys, pod.Namespace+"/"+name)
			}
			return keys, nil
		}}))
	}
	return []loop.Watch{
		watch[*corev1.PersistentVolumeClaim](core.PersistentVolumeClaims().Informer(), changed),
		watch[*corev1.PersistentVolume](core.PersistentVolumes().Informer(), changed),
		watch[*storagev1.StorageClass](store.StorageClasses().Informer(), changed),
		watch[*storagev1.CSIDriver](store.CSIDrivers().Informer(), changed),
		watch[*storagev1.CSINode](store.CSINodes().Informer(), changed),
		watch[*storagev1.CSIStorageCapacity](store.CSIStorageCapacities().Informer(), changed),
		watch[*storagev1.VolumeAttachment](store.VolumeAttachments().Informer(), changed),
	}, err
}

func watch[T loop.Object](informer cache.SharedIndexInformer, changed func() []loop.Key) loop.Watch {
	return loop.OnEach(informer, func(_, _ T) []loop.Key { return changed() })
}

// Open implements scheduler.Supplier.
func (s *Supplier) Open(context.Context, time.Time) scheduler.Stock {
	return &stock{Supplier: s, promised: map[string]bool{}, placed: map[string]string{}, counted: map[string]disks{}}
}
