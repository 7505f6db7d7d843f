package store

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// HasHeld tells whether a resource has held an object since the store was opened.
func (s *Store) HasHeld(resource schema.GroupResource) bool {
	s.usage.mu.Lock()
	defer s.usage.mu.Unlock()
	return slices.Contains(s.usage.used, resource)
}

// Follow returns a tally of one resource.
func (s *Store) Follow(resource schema.GroupResource) *Tally { return s.usage.Follow(resource) }
