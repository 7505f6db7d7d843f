package loop

import (
	"context"
	"reflect"
	"strconv"
	"sync"
	"time"

	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/panics"
)

// catchUpLimit bounds the wait for a write to show in a cache. It is reached
// only when a watch broke at that moment.
const catchUpLimit = 30 * time.Second

// A Watch turns the changes in one informer into keys to plan.
type Watch struct {
	informer cache.SharedIndexInformer
	kind     reflect.Type
	keys     func(before, after Object) []Key
	progress *progress
}

// OnEach plans the keys that a function finds for each event. The function gets
// nil as the old form of a new object, and as the new form of a deleted one.
func OnEach[T Object](informer cache.SharedIndexInformer, keys func(before, after T) []Key) Watch {
	return Watch{
		informer: informer,
		kind:     reflect.TypeFor[T](),
		progress: &progress{moved: make(chan struct{})},
		keys: func(before, after Object) []Key {
			typedBefore, _ := before.(T)
			typedAfter, _ := after.(T)
			return keys(typedBefore, typedAfter)
		},
	}
}

// On plans the keys of each object that changes, both as it was and as it is.
func On[T Object](informer cache.SharedIndexInformer, keys func(T) []Key) Watch {
	return OnChange(informer, func(_, _ T) bool { return true }, keys)
}

// OnAny plans the same keys whichever object changes.
func OnAny[T Object](informer cache.SharedIndexInformer, keys func() []Key) Watch {
	return OnEach(informer, func(_, _ T) []Key { return keys() })
}

// OnChange is On for a controller that only some updates concern.
func OnChange[T Object](informer cache.SharedIndexInformer, matters func(before, after T) bool, keys func(T) []Key) Watch {
	w := OnEach[T](informer, nil)
	w.keys = func(before, after Object) (found []Key) {
		if before != nil && after != nil && !matters(before.(T), after.(T)) {
			return nil
		}
		for _, obj := range [...]Object{before, after} {
			if obj != nil {
				found = append(found, keys(obj.(T))...)
			}
		}
		return found
	}
	return w
}

// Informer returns what is watched.
func (w Watch) Informer() cache.SharedIndexInformer { return w.informer }

// Keys returns the keys to plan after a change, given as to a Handler.
func (w Watch) Keys(before, after Object) []Key { return w.keys(before, after) }

// Self is the key function of the kind that a controller is named for.
func Self[T Object](obj T) []Key { return []Key{cache.MetaObjectToName(obj)} }

// Handler calls changed for each event of an informer. It passes nil as the old
// form of a new object, and as the new form of a deleted one.
func Handler(handle func(before, after Object)) cache.ResourceEventHandler {
	changed := func(before, after Object) {
		defer panics.Contain()
		handle(before, after)
	}
	return cache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { changed(nil, obj.(Object)) },
		UpdateFunc: func(before, after any) { changed(before.(Object), after.(Object)) },
		DeleteFunc: func(obj any) {
			if missed, ok := obj.(cache.DeletedFinalStateUnknown); ok {
				obj = missed.Obj
			}
			changed(obj.(Object), nil)
		},
	}
}

func (w Watch) handler(wake func(Key)) cache.ResourceEventHandler {
	return Handler(func(before, after Object) {
		for _, obj := range [...]Object{before, after} {
			if obj != nil {
				w.progress.advance(versionOf(obj))
			}
		}
		for _, key := range w.Keys(before, after) {
			wake(key)
		}
	})
}

// awaitWrite returns once the informer's cache shows the effect of an action.
func (w Watch) awaitWrite(ctx context.Context, action Action, written Object) {
	for limit := time.Now().Add(catchUpLimit); ; {
		seen, moved := w.progress.read()
		if w.shows(action, written, seen) {
			return
		}
		select {
		case <-moved:
		case <-time.After(time.Until(limit)):
			return
		case <-ctx.Done():
			return
		}
	}
}

func (w Watch) shows(action Action, written Object, seen uint64) bool {
	switch action.Verb {
	case VerbCreate, VerbUpdate:
		return seen >= versionOf(written)
	case VerbConfirm:
		return true
	default:
		// The answer carries no version. But the write was conditional on the
		// planned one, so any other version includes it.
		cached, exists, _ := w.informer.GetStore().Get(action.Object)
		return !exists || cached.(Object).GetResourceVersion() != action.Object.GetResourceVersion()
	}
}

func versionOf(obj Object) uint64 {
	version, _ := strconv.ParseUint(obj.GetResourceVersion(), 10, 64)
	return version
}

// progress is the newest resource version that an informer has delivered.
type progress struct {
	mu      sync.Mutex
	version uint64
	moved   chan struct{} // closed and replaced at each event
}

func (p *progress) advance(version uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.version = max(p.version, version)
	close(p.moved)
	p.moved = make(chan struct{})
}

func (p *progress) read() (version uint64, moved <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.version, p.moved
}
