package store

import (
	"slices"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A Tally tells when some resources have changed, at no cost while they do not.
type Tally struct {
	revision atomic.Uint64
	changed  chan struct{}
}

// Follow returns a tally of the resources. Objects that are already stored count
// as one change.
func (u *Usage) Follow(resources ...schema.GroupResource) *Tally {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.tallies == nil {
		u.tallies = map[schema.GroupResource][]*Tally{}
	}
	t := &Tally{changed: make(chan struct{}, 1)}
	for _, resource := range resources {
		u.tallies[resource] = append(u.tallies[resource], t)
		if slices.Contains(u.used, resource) {
			t.advance(max(u.planted, 1))
		}
	}
	return t
}

// Revision grows with each write, before that write is acknowledged. It is zero
// while none of the resources has held an object.
func (t *Tally) Revision() uint64 { return t.revision.Load() }

// Changed yields a value after one or more changes. It serves one receiver.
func (t *Tally) Changed() <-chan struct{} { return t.changed }

// advance is called under the lock of the Usage.
func (t *Tally) advance(revision uint64) {
	if revision <= t.revision.Load() {
		return
	}
	t.revision.Store(revision)
	t.Wake()
}

// Wake makes Changed yield, for a receiver that has other sources of work too.
func (t *Tally) Wake() {
	select {
	case t.changed <- struct{}{}:
	default:
	}
}

// wrote is told of a write twice: by the writer, which is prompt, and by the
// feed, which also knows of those whose writer gave up waiting.
func (u *Usage) wrote(resource schema.GroupResource, revision uint64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, t := range u.tallies[resource] {
		t.advance(revision)
	}
}

// settle notes the revision of the seeds, so that a later tally counts them once.
func (u *Usage) settle(revision uint64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.planted = revision
}

// report notes the outcome of a write, and passes its error on.
func (r *resource) report(out runtime.Object, err error) error {
	if err == nil && out != nil {
		revision, _ := r.Versioner().ObjectResourceVersion(out) // etcd's storage has just set it.
		r.store.usage.wrote(r.name, revision)
	}
	return err
}
