// Package byclaim finds the pods of a PersistentVolumeClaim without a look at any other.
package byclaim

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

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
