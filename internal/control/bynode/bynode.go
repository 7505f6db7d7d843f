// Package bynode finds a node's pods and attachments without a look at any other.
package bynode

import (
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/owner"
)

const indexName = "node"

// Index prepares an informer of pods for Pods.
func Index(pods cache.SharedIndexInformer) error {
	return owner.AddIndex(pods, indexName, func(pod *corev1.Pod) []string { return []string{pod.Spec.NodeName} })
}

// Pods returns the pods that are bound to a node, or to none if node is empty.
func Pods(pods cache.SharedIndexInformer, node string) []*corev1.Pod {
	return owner.Lookup[*corev1.Pod](pods, indexName, node)
}

// Keys returns a key function that names each pod of a node.
func Keys(pods cache.SharedIndexInformer) func(*corev1.Node) []loop.Key {
	return func(node *corev1.Node) (keys []loop.Key) {
		for _, pod := range Pods(pods, node.Name) {
			keys = append(keys, loop.Self(pod)...)
		}
		return keys
	}
}

// IndexAttachments prepares an informer of VolumeAttachments for Attachments.
func IndexAttachments(attachments cache.SharedIndexInformer) error {
	return owner.AddIndex(attachments, indexName, func(a *storagev1.VolumeAttachment) []string { return []string{a.Spec.NodeName} })
}

// Attachments returns those of a node.
func Attachments(attachments cache.SharedIndexInformer, node string) []*storagev1.VolumeAttachment {
	return owner.Lookup[*storagev1.VolumeAttachment](attachments, indexName, node)
}
