// Package bynode finds a node's pods without a look at any other.
package bynode

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/control/loop"
)

const indexName = "node"

// Index prepares an informer of pods for Pods.
func Index(pods cache.SharedIndexInformer) error {
	if _, done := pods.GetIndexer().GetIndexers()[indexName]; done {
		return nil
	}
	return pods.AddIndexers(cache.Indexers{indexName: func(obj any) ([]string, error) {
		return []string{obj.(*corev1.Pod).Spec.NodeName}, nil
	}})
}

// Pods returns the pods that are bound to a node, or to none if node is empty.
func Pods(pods cache.SharedIndexInformer, node string) (found []*corev1.Pod) {
	items, _ := pods.GetIndexer().ByIndex(indexName, node) // fails only without Index
	for _, item := range items {
		found = append(found, item.(*corev1.Pod))
	}
	return found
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
