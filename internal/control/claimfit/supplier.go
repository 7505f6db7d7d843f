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

	"cluster.local/proa/internal/control/byclaim"
	"cluster.local/proa/internal/control/bynode"
	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/scheduler"
	"cluster.local/proa/internal/storage"
)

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
	attachments cache.SharedIndexInformer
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
	s.capacities, s.attachments = store.CSIStorageCapacities().Lister(), store.VolumeAttachments().Informer()
	return []loop.Watch{
		loop.OnAny[*corev1.PersistentVolumeClaim](core.PersistentVolumeClaims().Informer(), changed),
		loop.OnAny[*corev1.PersistentVolume](core.PersistentVolumes().Informer(), changed),
		loop.OnAny[*storagev1.StorageClass](store.StorageClasses().Informer(), changed),
		loop.OnAny[*storagev1.CSIDriver](store.CSIDrivers().Informer(), changed),
		loop.OnAny[*storagev1.CSINode](store.CSINodes().Informer(), changed),
		loop.OnAny[*storagev1.CSIStorageCapacity](store.CSIStorageCapacities().Informer(), changed),
		loop.OnAny[*storagev1.VolumeAttachment](s.attachments, changed),
	}, errors.Join(bynode.Index(s.pods), byclaim.Index(s.pods), bynode.IndexAttachments(s.attachments))
}

// Open implements scheduler.Supplier.
func (s *Supplier) Open(context.Context, time.Time) scheduler.Stock {
	return &stock{Supplier: s, promised: map[string]bool{}, placed: map[string]string{}, counted: map[string]disks{}}
}
