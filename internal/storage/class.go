package storage

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// NodeDisk is the built-in provisioner and driver. Its volumes are folders in a
// node's data directory, each named by its handle.
const NodeDisk = "node-disk.proa"

const defaultAnnotation = "storageclass.kubernetes.io/is-default-class"

// Standard returns the class that every cluster has.
func Standard() *storagev1.StorageClass {
	return &storagev1.StorageClass{
		ObjectMeta:  metav1.ObjectMeta{Name: "standard", Annotations: map[string]string{defaultAnnotation: "true"}},
		Provisioner: NodeDisk, AllowVolumeExpansion: new(true),
		ReclaimPolicy: new(corev1.PersistentVolumeReclaimDelete), VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
	}
}

// DefaultClass returns the name of the newest default class, or nil. The standard
// one gives way to any other, since a server makes it anew if it was deleted.
func DefaultClass(classes []*storagev1.StorageClass) *string {
	marked := slices.DeleteFunc(slices.Clone(classes), func(c *storagev1.StorageClass) bool {
		return c.Annotations[defaultAnnotation] != "true" && c.Annotations["storageclass.beta.kubernetes.io/is-default-class"] != "true"
	})
	if len(marked) == 0 {
		return nil
	}
	rank := func(c *storagev1.StorageClass) int64 {
		if c.Name == "standard" && c.Provisioner == NodeDisk {
			return -1
		}
		return max(c.CreationTimestamp.Unix(), 0)
	}
	return new(slices.MinFunc(marked, func(a, b *storagev1.StorageClass) int {
		return cmp.Or(cmp.Compare(rank(b), rank(a)), cmp.Compare(a.Name, b.Name))
	}).Name)
}

// Waits tells whether a class, which may be nil, binds a claim only once a pod has chosen a node.
func Waits(class *storagev1.StorageClass) bool {
	return class != nil && ptr.Deref(class.VolumeBindingMode, "") == storagev1.VolumeBindingWaitForFirstConsumer
}

// Allows tells whether a class may provision for a node.
func Allows(class *storagev1.StorageClass, node *corev1.Node) bool {
	return len(class.AllowedTopologies) == 0 || slices.ContainsFunc(class.AllowedTopologies, func(term corev1.TopologySelectorTerm) bool {
		return !slices.ContainsFunc(term.MatchLabelExpressions, func(r corev1.TopologySelectorLabelRequirement) bool {
			value, has := node.Labels[r.Key]
			return !has || !slices.Contains(r.Values, value)
		})
	})
}
