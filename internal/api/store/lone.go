package store

import (
	"context"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// loneKV reads from a member that has no peers without asking raft whether it
// still leads, which would wait behind the log's next sync. Such a member has
// applied every write that was acknowledged, so the answer is as consistent.
type loneKV struct {
	clientv3.KV
	feed *feed
}

func (kv loneKV) Get(ctx context.Context, key string, options ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	kv.feed.mu.Lock()
	announced := kv.feed.revision
	kv.feed.mu.Unlock()
	found, err := kv.KV.Get(ctx, key, append(options[:len(options):len(options)], clientv3.WithSerializable())...)
	if err == nil && found.Header.Revision >= announced {
		return found, nil
	}
	// etcd tells its watchers of a write an instant before its readers can see it.
	return kv.KV.Get(ctx, key, options...)
}
