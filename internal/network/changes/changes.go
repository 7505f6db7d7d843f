// Package changes collects the keys of what informers report as changed, for a
// loop that takes them in batches and derives state from the caches.
package changes

import (
	"reflect"
	"sync"

	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/panics"
)

// A Set holds keys until they are taken. It is safe for concurrent use.
type Set[K comparable] struct {
	wake chan struct{}

	mu   sync.Mutex
	keys map[K]struct{}
}

// NewSet returns an empty set.
func NewSet[K comparable]() *Set[K] {
	return &Set[K]{wake: make(chan struct{}, 1), keys: map[K]struct{}{}}
}

// Add notes a change.
func (s *Set[K]) Add(key K) {
	s.mu.Lock()
	s.keys[key] = struct{}{}
	s.mu.Unlock()
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// Wake receives when there may be keys to take.
func (s *Set[K]) Wake() <-chan struct{} { return s.wake }

// Take empties the set and returns what it held.
func (s *Set[K]) Take() []K {
	s.mu.Lock()
	defer s.mu.Unlock()
	keys := make([]K, 0, len(s.keys))
	for key := range s.keys {
		keys = append(keys, key)
	}
	s.keys = map[K]struct{}{}
	return keys
}

// Watch calls changed with each object that the informer adds or deletes, and
// with both versions of one that it updates.
func Watch[T any](informer cache.SharedInformer, changed func(T)) {
	watchIf(informer, func(_, _ T) bool { return true }, changed)
}

// WatchPart is Watch without the updates that leave one part of an object as it was.
func WatchPart[T, P any](informer cache.SharedInformer, part func(T) P, changed func(T)) {
	watchIf(informer, func(before, after T) bool { return !reflect.DeepEqual(part(before), part(after)) }, changed)
}

func watchIf[T any](informer cache.SharedInformer, differ func(before, after T) bool, changed func(T)) {
	notify := func(object any) {
		defer panics.Contain()
		if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
			object = tombstone.Obj
		}
		if typed, ok := object.(T); ok {
			changed(typed)
		}
	}
	// This fails only if the informer has stopped, and then nothing changes.
	_, _ = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    notify,
		DeleteFunc: notify,
		UpdateFunc: func(before, after any) {
			if differ(before.(T), after.(T)) {
				notify(before)
				notify(after)
			}
		},
	})
}
