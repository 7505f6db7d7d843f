package owner

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/control/loop"
)

// AddIndex gives an informer an index, unless another controller already has.
// Controllers start side by side, so it avoids GetIndexers, which takes no lock.
func AddIndex[T metav1.Object](informer cache.SharedIndexInformer, name string, values func(T) []string) error {
	err := informer.AddIndexers(cache.Indexers{name: func(item any) ([]string, error) { return values(item.(T)), nil }})
	if _, absent := informer.GetIndexer().IndexKeys(name, ""); absent == nil {
		return nil
	}
	return err
}

// Lookup returns the objects that an index files under a value.
func Lookup[T loop.Object](informer cache.SharedIndexInformer, index, value string) []T {
	items, _ := informer.GetIndexer().ByIndex(index, value) // fails only without AddIndex
	found := make([]T, len(items))
	for i, item := range items {
		found[i] = item.(T)
	}
	return found
}

// Get returns the cached object that a key names, if there is one.
func Get[T loop.Object](informer cache.SharedIndexInformer, key loop.Key) (obj T, exists bool) {
	item, _, _ := informer.GetStore().GetByKey(key.String()) // a cache cannot fail
	obj, exists = item.(T)
	return obj, exists
}
