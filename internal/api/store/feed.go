package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// historyBytes bounds the changes kept for watches that start in the past. It
// only has to cover the gap between a list and its watch: older revisions are
// served by etcd itself, which takes up to 500 ms to begin.
const historyBytes = 2 << 20

// A change is one write to one key.
type change struct {
	key           string
	revision      int64
	before, after []byte // nil where the object did not exist
}

func (c change) size() int { return len(c.key) + len(c.before) + len(c.after) }

// A feed hands each change of the store to the watchers of its resource, in
// the order of revisions.
type feed struct {
	client *clientv3.Client
	usage  *Usage

	mu       sync.Mutex
	revision int64    // every change up to this one has been handed out
	floor    int64    // every change after this one is in history
	history  []change // oldest first
	size     int
	moved    chan struct{} // if anyone waits, closed when revision grows
	watchers map[topic]map[*watcher]struct{}
	indexes  map[string]*index // by RESOURCE.GROUP
}

// A topic is the changes that a watcher is offered: all of a resource's, or those
// of one key, or those of one value in its index.
type topic struct{ resource, key, value string }

func newFeed(client *clientv3.Client, usage *Usage, revision int64) *feed {
	return &feed{client: client, usage: usage, revision: revision, floor: revision, watchers: map[topic]map[*watcher]struct{}{}, indexes: map[string]*index{}}
}

// follow opens the etcd watch. It must precede the first write, as etcd is slow
// to catch up a watch that starts behind.
func (f *feed) follow() clientv3.WatchChan {
	return f.client.Watch(f.client.Ctx(), objectRoot+"/", clientv3.WithPrefix(), clientv3.WithPrevKV(), clientv3.WithRev(f.revision+1))
}

func (f *feed) run(ctx context.Context, responses clientv3.WatchChan, stopped <-chan struct{}) error {
	defer f.endWatches()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-stopped:
			return ErrRemoved // Nothing else makes a member stop itself.
		case response, open := <-responses:
			if !open {
				return errors.New("etcd ended the watch on the store")
			}
			if err := response.Err(); response.CompactRevision != 0 {
				return ErrLeftBehind
			} else if err != nil {
				return fmt.Errorf("watch the store: %w", err)
			}
			if f.publish(response.Events); response.IsProgressNotify() {
				f.progress(response.Header.Revision)
			} else {
				f.progress(0)
			}
		}
	}
}

func (f *feed) endWatches() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, watchers := range f.watchers {
		for w := range watchers {
			w.cancel()
		}
	}
}

func (f *feed) publish(events []*clientv3.Event) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, e := range events {
		c := change{key: string(e.Kv.Key), revision: e.Kv.ModRevision, before: e.PrevKv.GetValue()}
		if e.Type == clientv3.EventTypePut {
			c.after = e.Kv.Value
		}
		if f.remember(c); e.IsCreate() { // It may be another server's.
			f.usage.mark(schema.ParseGroupResource(resourceOf(c.key)))
		}
		f.usage.wrote(schema.ParseGroupResource(resourceOf(c.key)), uint64(c.revision))
		f.offer(c)
	}
}

func (f *feed) offer(c change) {
	// Each served version of a custom resource decodes in its own way.
	decoded := map[*resource]*event{}
	name := resourceOf(c.key)
	topics := []topic{{resource: name}, {resource: name, key: c.key}}
	if x := f.indexes[name]; x != nil {
		decoded[x.resource] = newEvent(x.resource, c)
		was, is := x.note(c.key, decoded[x.resource])
		for _, value := range slices.Compact([]string{was, is}) {
			if value != "" {
				topics = append(topics, topic{resource: name, value: value})
			}
		}
	}
	for _, t := range topics {
		for w := range f.watchers[t] {
			if !w.covers(c) {
				continue
			}
			if decoded[w.resource] == nil {
				decoded[w.resource] = newEvent(w.resource, c)
			}
			w.enqueue(decoded[w.resource])
		}
	}
}

func (f *feed) remember(c change) {
	f.revision = c.revision
	f.history, f.size = append(f.history, c), f.size+c.size()
	for f.size > historyBytes {
		f.floor, f.size = f.history[0].revision, f.size-f.history[0].size()
		f.history[0] = change{}
		f.history = f.history[1:]
	}
}

// present asks subscribe for no change that has been handed out already.
const present = -1

// subscribe queues for w every change after the given revision, and reports
// false if the history does not reach back that far.
func (f *feed) subscribe(w *watcher, after int64) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if after != present {
		if after < f.floor {
			return false
		}
		for _, c := range f.history {
			if c.revision > after && w.covers(c) {
				w.enqueue(newEvent(w.resource, c))
			}
		}
	}
	if f.watchers[w.topic] == nil {
		f.watchers[w.topic] = map[*watcher]struct{}{}
	}
	f.watchers[w.topic][w] = struct{}{}
	return true
}

func (f *feed) unsubscribe(w *watcher) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if delete(f.watchers[w.topic], w); len(f.watchers[w.topic]) == 0 {
		delete(f.watchers, w.topic)
	}
}

// bookmark queues for w the news that it has seen everything so far.
func (f *feed) bookmark(w *watcher) {
	f.mu.Lock()
	defer f.mu.Unlock()
	w.enqueue(&event{revision: f.revision})
}
