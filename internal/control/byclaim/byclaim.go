// Package byclaim finds the pods and the volumes of a PersistentVolumeClaim without a look at any other.
package byclaim

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
	helpers "k8s.io/component-helpers/storage/volume"

	"cluster.local/proa/internal/control/owner"
	"cluster.local/proa/internal/storage"
)

const indexName = "claim"

// Index prepares an informer of pods for Pods.
func Index(pods cache.SharedIndexInformer) error {
	return owner.AddIndex(pods, indexName, func(pod *corev1.Pod) (keys []string) {
		for _, name := range storage.ClaimNames(pod) {
			keys = append(keys, pod.Namespace+"/"+name)
		}
		return keys
	})
}

// Pods returns the pods that name a claim.
func Pods(pods cache.SharedIndexInformer, claim *corev1.PersistentVolumeClaim) []*corev1.Pod {
	return owner.Lookup[*corev1.Pod](pods, indexName, claim.Namespace+"/"+claim.Name)
}

// IndexVolumes prepares an informer of PersistentVolumes for Volumes.
func IndexVolumes(volumes cache.SharedIndexInformer) error {
	return owner.AddIndex(volumes, indexName, func(volume *corev1.PersistentVolume) []string {
		if ref := volume.Spec.ClaimRef; ref != nil {
			return []string{ref.Namespace + "/" + ref.Name}
		}
		return []string{"free " + helpers.GetPersistentVolumeClass(volume)}
	})
}

// Volumes returns the volumes that name a claim, and those of its class that name none.
func Volumes(volumes cache.SharedIndexInformer, claim *corev1.PersistentVolumeClaim) []*corev1.PersistentVolume {
	return append(owner.Lookup[*corev1.PersistentVolume](volumes, indexName, claim.Namespace+"/"+claim.Name),
		owner.Lookup[*corev1.PersistentVolume](volumes, indexName, "free "+helpers.GetPersistentVolumeClaimClass(claim))...)
}
