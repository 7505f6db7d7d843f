package looptest

import (
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/control/loop"
)

// A shelf holds one kind: what is stored, a cache of it, and the events by which
// the cache lags.
type shelf struct {
	resource schema.GroupVersionResource
	stored   map[string]loop.Object
	informer cache.SharedIndexInformer // never started: deliver fills it
	pending  []event
}

type event struct {
	obj  loop.Object
	gone bool
}

func (w *World) shelfOf(obj loop.Object) *shelf {
	if s := w.byType[reflect.TypeOf(obj)]; s != nil {
		return s
	}
	kinds, _, err := scheme.Scheme.ObjectKinds(obj)
	w.must(err)
	resource, _ := meta.UnsafeGuessKindToResource(kinds[0])
	s := &shelf{resource: resource, stored: map[string]loop.Object{}, informer: w.informerOf(resource)}
	w.byType[reflect.TypeOf(obj)], w.shelves = s, append(w.shelves, s)
	return s
}

func (w *World) informerOf(resource schema.GroupVersionResource) cache.SharedIndexInformer {
	generic, err := w.shared.ForResource(resource)
	w.must(err)
	return generic.Informer()
}

// deliver lets a cache catch up by n events.
func (w *World) deliver(s *shelf, n int) {
	store := s.informer.GetStore()
	for _, e := range s.pending[:n] {
		cached, _, err := store.Get(e.obj)
		w.must(err)
		before, _ := cached.(loop.Object)
		if e.gone {
			w.must(store.Delete(e.obj))
			w.notify(s, e.obj, nil)
		} else {
			w.must(store.Add(e.obj))
			w.notify(s, before, e.obj)
		}
	}
	s.pending = s.pending[n:]
}

// relist catches up as after a broken watch: of each object, all events but the
// last are missed.
func (w *World) relist(s *shelf) {
	last := map[string]loop.Object{}
	for _, e := range s.pending {
		last[e.obj.GetName()] = e.obj
	}
	s.pending = slices.DeleteFunc(s.pending, func(e event) bool { return last[e.obj.GetName()] != e.obj })
	w.deliver(s, len(s.pending))
}

func (w *World) notify(s *shelf, before, after loop.Object) {
	for _, c := range w.controllers {
		for _, watch := range c.Watches {
			if !s.feeds(watch) {
				continue
			}
			for _, key := range watch.Keys(before, after) {
				w.enqueue(work{c, key})
			}
		}
	}
}

func (s *shelf) feeds(watch loop.Watch) bool {
	return watch.Informer().GetStore() == s.informer.GetStore()
}
