package store

import (
	"context"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/panics"
)

const (
	// A watcher this far behind is dropped; its client resumes where it was.
	maxBacklog = 10000
	// A bookmark goes out this long before a watch times out, so that the next
	// one starts from a revision that has not been compacted away.
	bookmarkLead = 2 * time.Second
)

// An event is a change that is decoded at most once, by whichever watcher gets
// to it first. Its objects are shared. An event without any is a bookmark.
type event struct {
	revision      int64
	before, after func() (runtime.Object, error)
}

func newEvent(r *resource, c change) *event {
	lazily := func(data []byte) func() (runtime.Object, error) {
		if data == nil {
			return nil
		}
		return sync.OnceValues(func() (runtime.Object, error) { return r.decode(c.key, data, c.revision) })
	}
	return &event{revision: c.revision, before: lazily(c.before), after: lazily(c.after)}
}

// A watcher turns the feed's events into one client's watch.
type watcher struct {
	resource  *resource
	topic     topic
	key       string // a prefix if it ends in a slash
	predicate storage.SelectionPredicate
	results   chan watch.Event
	cancel    context.CancelFunc

	mu      sync.Mutex
	backlog []*event
	wake    chan struct{}
}

// Watch implements storage.Interface.
func (r *resource) Watch(ctx context.Context, key string, opts storage.ListOptions) (watch.Interface, error) {
	prepared, err := storage.PrepareKey("/"+r.name.String(), key, opts.Recursive)
	if err != nil {
		return nil, err
	}
	since, err := r.Versioner().ParseResourceVersion(opts.ResourceVersion)
	if err != nil {
		return nil, err
	}
	about := topic{resource: r.name.String()}
	if !opts.Recursive {
		about.key = objectRoot + prepared
	} else if about.value, err = r.indexedValue(ctx, opts); err != nil {
		return nil, err
	}
	watchCtx, cancel := context.WithCancel(ctx)
	w := &watcher{
		resource: r, topic: about, key: objectRoot + prepared, predicate: opts.Predicate,
		results: make(chan watch.Event, 16), cancel: cancel, wake: make(chan struct{}, 1),
	}
	var initial snapshot
	switch {
	case ptr.Deref(opts.SendInitialEvents, since == 0):
		r.store.feed.subscribe(w, present)
		initial, err = r.snapshot(ctx, w, since)
		since, initial.announced = uint64(initial.revision), opts.SendInitialEvents != nil && opts.Predicate.AllowWatchBookmarks
	case since == 0:
		r.store.feed.subscribe(w, present)
		since, err = r.GetCurrentResourceVersion(ctx)
	case !r.store.feed.subscribe(w, int64(since)):
		cancel()
		return r.Interface.Watch(ctx, key, opts)
	}
	if err != nil {
		cancel()
		r.store.feed.unsubscribe(w)
		return nil, err
	}
	go w.run(watchCtx, initial, int64(since))
	return w, nil
}

func (r *resource) bookmark(revision int64) (watch.Event, error) {
	obj := r.newObject()
	return watch.Event{Type: watch.Bookmark, Object: obj}, r.Versioner().UpdateObject(obj, uint64(revision))
}

func (w *watcher) ResultChan() <-chan watch.Event { return w.results }

func (w *watcher) Stop() { w.cancel() }

func (w *watcher) covers(c change) bool {
	return c.key == w.key || strings.HasSuffix(w.key, "/") && strings.HasPrefix(c.key, w.key)
}

// enqueue never blocks, so that one slow client cannot delay the others.
func (w *watcher) enqueue(e *event) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.backlog) >= maxBacklog {
		w.cancel()
		return
	}
	w.backlog = append(w.backlog, e)
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (w *watcher) dequeue() []*event {
	w.mu.Lock()
	defer w.mu.Unlock()
	events := w.backlog
	w.backlog = nil
	return events
}

func (w *watcher) run(ctx context.Context, initial snapshot, since int64) {
	feed := w.resource.store.feed
	defer panics.Contain()
	defer close(w.results)
	defer feed.unsubscribe(w)
	if deadline, ok := ctx.Deadline(); ok && w.predicate.AllowWatchBookmarks {
		defer time.AfterFunc(time.Until(deadline)-bookmarkLead, func() { feed.bookmark(w) }).Stop()
	}
	if err := w.replay(ctx, initial); err != nil {
		w.fail(ctx, err)
		return
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.wake:
		}
		for _, e := range w.dequeue() {
			if e.revision > since && !w.deliver(ctx, e) {
				return
			}
		}
	}
}

// deliver sends what the event means to this watcher, and reports whether the
// watch goes on.
func (w *watcher) deliver(ctx context.Context, e *event) bool {
	result, err := w.interpret(e)
	if err != nil {
		w.fail(ctx, err)
		return false
	}
	return result.Object == nil || w.send(ctx, result)
}

func (w *watcher) fail(ctx context.Context, err error) {
	w.send(ctx, watch.Event{Type: watch.Error, Object: &apierrors.NewInternalError(err).ErrStatus})
}

// interpret applies the watcher's selectors: an object that enters them is
// added, and one that leaves them is deleted.
func (w *watcher) interpret(e *event) (watch.Event, error) {
	if e.before == nil && e.after == nil {
		return w.resource.bookmark(e.revision)
	}
	after, err := w.selected(e.after)
	if err != nil {
		return watch.Event{}, err
	}
	if after != nil && e.before != nil && w.predicate.Empty() {
		return watch.Event{Type: watch.Modified, Object: after.DeepCopyObject()}, nil
	}
	before, err := w.selected(e.before)
	switch {
	case err != nil:
		return watch.Event{}, err
	case before != nil && after != nil:
		return watch.Event{Type: watch.Modified, Object: after.DeepCopyObject()}, nil
	case after != nil:
		return watch.Event{Type: watch.Added, Object: after.DeepCopyObject()}, nil
	case before != nil:
		return watch.Event{Type: watch.Deleted, Object: before.DeepCopyObject()}, nil
	}
	return watch.Event{}, nil
}

// selected returns the object if there is one and it matches the selectors.
func (w *watcher) selected(decode func() (runtime.Object, error)) (runtime.Object, error) {
	if decode == nil {
		return nil, nil
	}
	obj, err := decode()
	if err != nil {
		return nil, err
	}
	if matches, err := w.predicate.Matches(obj); err != nil || !matches {
		return nil, err
	}
	return obj, nil
}

// send delivers nothing once the watch has ended, since enqueue may have
// dropped an event by then and no later one may pass it.
func (w *watcher) send(ctx context.Context, result watch.Event) bool {
	if ctx.Err() != nil {
		return false
	}
	select {
	case w.results <- result:
		return true
	case <-ctx.Done():
		return false
	}
}
