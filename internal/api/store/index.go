package store

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/storage"
)

// An Index spares those who select on one value of a field, as each node does for
// its pods, the cost of all other objects. It is filled when first needed.
type Index struct {
	Field string
	Value func(runtime.Object) string
}

// An index says which keys had which value at the feed's revision. The feed keeps
// it, under its lock. Empty values are left out.
type index struct {
	Index
	resource *resource
	values   map[string]string
	keys     map[string]sets.Set[string]

	filling sync.Mutex
	filled  bool
	newer   sets.Set[string] // while it is filled: the keys that the feed has already told of
}

func (x *index) set(key, value string) (was string) {
	if was = x.values[key]; was == value {
		return was
	}
	delete(x.values, key)
	if x.keys[was].Delete(key); len(x.keys[was]) == 0 {
		delete(x.keys, was)
	}
	if value != "" {
		if x.keys[value] == nil {
			x.keys[value] = sets.New[string]()
		}
		x.values[key] = value
		x.keys[value].Insert(key)
	}
	return was
}

// note takes in a change, and returns the values on either side of it.
func (x *index) note(key string, e *event) (was, is string) {
	if x.newer != nil {
		x.newer.Insert(key)
	}
	if e.after != nil {
		is = x.values[key] // so that those who read it learn that it cannot be decoded
		if obj, err := e.after(); err == nil {
			is = x.Value(obj)
		}
	}
	return x.set(key, is), is
}

// fill returns once the feed keeps the index.
func (x *index) fill(ctx context.Context) error {
	x.filling.Lock()
	defer x.filling.Unlock()
	if x.filled {
		return nil
	}
	r, f := x.resource, x.resource.store.feed
	if err := r.store.reachPresent(ctx); err != nil {
		return err
	}
	f.mu.Lock()
	x.values, x.keys, x.newer = map[string]string{}, map[string]sets.Set[string]{}, sets.New[string]()
	f.indexes[r.name.String()] = x
	revision := f.revision
	f.mu.Unlock()

	values, err := x.scan(ctx, revision)
	f.mu.Lock()
	defer f.mu.Unlock()
	for key, value := range values {
		if !x.newer.Has(key) {
			x.set(key, value)
		}
	}
	if x.newer, x.filled = nil, err == nil; err != nil {
		delete(f.indexes, r.name.String())
	}
	return err
}

func (x *index) scan(ctx context.Context, revision int64) (map[string]string, error) {
	r, values := x.resource, map[string]string{}
	from := objectKey(r.name, "", "") + "/"
	for end := clientv3.GetPrefixRangeEnd(from); ; {
		page, err := r.store.client.KV.Get(ctx, from, clientv3.WithRange(end), clientv3.WithRev(revision), clientv3.WithLimit(5000))
		if err != nil {
			return nil, err
		}
		for _, kv := range page.Kvs {
			obj, err := r.decode(string(kv.Key), kv.Value, kv.ModRevision)
			if err != nil {
				return nil, err
			}
			values[string(kv.Key)], from = x.Value(obj), string(kv.Key)+"\x00"
		}
		if !page.More {
			return values, nil
		}
	}
}

// indexedValue returns the one value that a request asks for, if the index can serve it.
func (r *resource) indexedValue(ctx context.Context, opts storage.ListOptions) (string, error) {
	if r.index == nil || !opts.Recursive || opts.Predicate.Field == nil {
		return "", nil
	}
	value, _ := opts.Predicate.Field.RequiresExactMatch(r.index.Field)
	if value == "" {
		return "", nil
	}
	return value, r.index.fill(ctx)
}

// GetList implements storage.Interface. The index serves a list of the present that
// fits in one page.
func (r *resource) GetList(ctx context.Context, key string, opts storage.ListOptions, list runtime.Object) error {
	prefix, keyErr := storage.PrepareKey("/"+r.name.String(), key, opts.Recursive)
	past, _, optionsErr := storage.ValidateListOptions(objectRoot+prefix, r.Versioner(), opts)
	if keyErr != nil || optionsErr != nil || past != 0 || opts.Predicate.Continue != "" {
		return r.Interface.GetList(ctx, key, opts, list)
	}
	value, err := r.indexedValue(ctx, opts)
	if err != nil {
		return err
	} else if value == "" {
		return r.Interface.GetList(ctx, key, opts, list)
	}
	keys, revision, err := r.indexedKeys(ctx, objectRoot+prefix, value)
	if err != nil {
		return err
	}
	least, _ := r.Versioner().ParseResourceVersion(opts.ResourceVersion) // It has been validated.
	if limit := int(opts.Predicate.Limit); limit > 0 && len(keys) > limit || int64(least) > revision {
		return r.Interface.GetList(ctx, key, opts, list)
	}
	stored, err := r.read(ctx, keys, revision)
	if err != nil {
		return err
	}
	var items []runtime.Object
	for obj, err := range r.matching(stored, opts.Predicate) {
		if err != nil {
			return err
		}
		items = append(items, obj)
	}
	if err := meta.SetList(list, items); err != nil {
		return err
	}
	return r.Versioner().UpdateList(list, uint64(revision), "", nil)
}

// indexedKeys returns those that have a prefix and a value now, and the revision that is now.
func (r *resource) indexedKeys(ctx context.Context, prefix, value string) ([]string, int64, error) {
	if err := r.store.reachPresent(ctx); err != nil {
		return nil, 0, err
	}
	r.store.feed.mu.Lock()
	keys, revision := slices.Collect(maps.Keys(r.index.keys[value])), r.store.feed.revision
	r.store.feed.mu.Unlock()
	return slices.DeleteFunc(keys, func(key string) bool { return !strings.HasPrefix(key, prefix) }), revision, nil
}

// read returns, in order, what some of the index's keys held at a revision.
func (r *resource) read(ctx context.Context, keys []string, revision int64) (stored []*mvccpb.KeyValue, err error) {
	slices.Sort(keys)
	for keys := range slices.Chunk(keys, 100) { // An external etcd takes 128 operations at once.
		var gets []clientv3.Op
		for _, key := range keys {
			gets = append(gets, clientv3.OpGet(key, clientv3.WithRev(revision)))
		}
		found, err := r.store.client.KV.Txn(ctx).Then(gets...).Commit()
		if err != nil {
			return nil, err
		}
		for _, response := range found.Responses {
			stored = append(stored, response.GetResponseRange().Kvs...)
		}
	}
	return stored, nil
}
