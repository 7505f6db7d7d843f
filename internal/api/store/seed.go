package store

import (
	"context"
	"fmt"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/rest"
)

const (
	maxTransactionOps   = 1024
	maxTransactionBytes = 1 << 20
)

// A Seed is an object that exists from the first request on.
type Seed struct {
	Resource schema.GroupResource
	Object   runtime.Object
	Codec    runtime.Codec
	Claims   []string
	// Refresh, if set, brings a stored copy up to date and reports whether that
	// changed it. Otherwise a stored copy is left as it is.
	Refresh func(stored runtime.Object) bool
}

// Plant writes the seeds that are absent or stale, in as few transactions as
// their size allows. Nothing else may write meanwhile.
func (s *Store) Plant(ctx context.Context, seeds []Seed) error {
	var batch []clientv3.Op
	size := 0
	for _, seed := range seeds {
		key, value, err := s.pending(ctx, seed)
		if err != nil {
			return fmt.Errorf("prepare %s: %w", key, err)
		}
		if value == nil {
			continue
		}
		if size+len(value) > maxTransactionBytes || len(batch)+len(seed.Claims) >= maxTransactionOps {
			if err := s.writeAll(ctx, batch); err != nil {
				return err
			}
			batch, size = nil, 0
		}
		s.usage.mark(seed.Resource)
		batch, size = append(batch, clientv3.OpPut(key, string(value))), size+len(value)
		for _, claim := range seed.Claims {
			batch = append(batch, clientv3.OpPut(claimPrefix+claim, key))
		}
	}
	return s.writeAll(ctx, batch)
}

// pending returns what must be written for a seed: no value if nothing.
func (s *Store) pending(ctx context.Context, seed Seed) (key string, value []byte, err error) {
	object, err := meta.Accessor(seed.Object)
	if err != nil {
		return "", nil, err
	}
	key = objectKey(seed.Resource, object.GetNamespace(), object.GetName())
	found, err := s.client.KV.Get(ctx, key, clientv3.WithSerializable())
	transformer := s.transformer(seed.Resource)
	switch {
	case err != nil:
		return key, nil, err
	case len(found.Kvs) == 0:
		rest.FillObjectMetaSystemFields(object)
		value, err = seal(ctx, seed.Codec, transformer, key, seed.Object)
		return key, value, err
	case seed.Refresh == nil:
		return key, nil, nil
	}
	stored, err := unseal(ctx, seed.Codec, transformer, key, found.Kvs[0].Value)
	if err == nil && seed.Refresh(stored) {
		value, err = seal(ctx, seed.Codec, transformer, key, stored)
	}
	return key, value, err
}

func (s *Store) writeAll(ctx context.Context, writes []clientv3.Op) error {
	if len(writes) == 0 {
		return nil
	}
	written, err := s.client.KV.Txn(ctx).Then(writes...).Commit()
	if err != nil {
		return fmt.Errorf("write the initial objects: %w", err)
	}
	s.usage.settle(uint64(written.Header.Revision))
	return nil
}
