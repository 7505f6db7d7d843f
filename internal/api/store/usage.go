package store

import (
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Usage is the set of resources that have held an object since the store was
// opened. The zero value is empty.
type Usage struct {
	mu      sync.Mutex
	used    []schema.GroupResource
	grown   chan struct{}
	tallies map[schema.GroupResource][]*Tally
	planted uint64 // the revision of the last seed
}

// Resources returns the set, and a channel that closes when it next grows.
func (u *Usage) Resources() (used []schema.GroupResource, grown <-chan struct{}) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.grown == nil {
		u.grown = make(chan struct{})
	}
	return slices.Clone(u.used), u.grown
}

func (u *Usage) mark(resource schema.GroupResource) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if slices.Contains(u.used, resource) {
		return
	}
	u.used = append(u.used, resource)
	if u.grown != nil {
		close(u.grown)
		u.grown = nil
	}
}

// HasHeld tells whether a resource has held an object since the store was opened.
func (s *Store) HasHeld(resource schema.GroupResource) bool {
	s.usage.mu.Lock()
	defer s.usage.mu.Unlock()
	return slices.Contains(s.usage.used, resource)
}

// Follow returns a tally of one resource.
func (s *Store) Follow(resource schema.GroupResource) *Tally { return s.usage.Follow(resource) }
