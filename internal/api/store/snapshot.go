package store

import (
	"context"
	"iter"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/storage"
)

// A snapshot is the present, with which a watch may begin. Its objects stay as
// they are stored until their turn, since decoded they are several times as large.
type snapshot struct {
	stored    []*mvccpb.KeyValue
	revision  int64
	announced bool // a bookmark marks its end
}

// snapshot reads all that a watcher may select, at a revision no lower than least.
func (r *resource) snapshot(ctx context.Context, w *watcher, least uint64) (s snapshot, err error) {
	if w.topic.value != "" {
		var keys []string
		if keys, s.revision, err = r.indexedKeys(ctx, w.key, w.topic.value); err == nil {
			s.stored, err = r.read(ctx, keys, s.revision)
		}
	} else {
		var span []clientv3.OpOption
		if strings.HasSuffix(w.key, "/") {
			span = append(span, clientv3.WithPrefix())
		}
		var found *clientv3.GetResponse
		if found, err = r.store.client.KV.Get(ctx, w.key, span...); err == nil {
			s.stored, s.revision = found.Kvs, found.Header.Revision
		}
	}
	if err == nil && least > uint64(s.revision) {
		err = storage.NewTooLargeResourceVersionError(least, uint64(s.revision), 0)
	}
	return s, err
}

// matching decodes objects one at a time, and lets go of what they were stored as.
func (r *resource) matching(stored []*mvccpb.KeyValue, predicate storage.SelectionPredicate) iter.Seq2[runtime.Object, error] {
	return func(yield func(runtime.Object, error) bool) {
		for i, kv := range stored {
			stored[i] = nil
			obj, err := r.decode(string(kv.Key), kv.Value, kv.ModRevision)
			if err != nil {
				yield(nil, err)
				return
			}
			if matches, err := predicate.Matches(obj); err == nil && matches && !yield(obj, nil) {
				return
			}
		}
	}
}

// replay sends a snapshot's objects as added.
func (w *watcher) replay(ctx context.Context, s snapshot) error {
	for obj, err := range w.resource.matching(s.stored, w.predicate) {
		if err != nil || !w.send(ctx, watch.Event{Type: watch.Added, Object: obj}) {
			return err
		}
	}
	if !s.announced {
		return nil
	}
	end, err := w.resource.bookmark(s.revision)
	if err == nil {
		err = storage.AnnotateInitialEventsEndBookmark(end.Object)
	}
	if err == nil {
		w.send(ctx, end)
	}
	return err
}
