package store

import (
	"context"
	"errors"
	"fmt"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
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

// errOvertaken reports that another server wrote between a read and a write.
var errOvertaken = errors.New("overtaken")

// Plant writes the seeds that are absent or stale, in as few transactions as
// their size allows. Other servers may be doing the same.
func (s *Store) Plant(ctx context.Context, seeds []Seed) error {
	for {
		if err := s.CatchUp(ctx); err != nil {
			return err
		}
		if err := s.plant(ctx, seeds); !errors.Is(err, errOvertaken) {
			return err
		}
	}
}

// A batch is writes, and the revisions that their keys must still have.
type batch struct {
	conditions []clientv3.Cmp
	writes     []clientv3.Op
	size       int
}

func (s *Store) plant(ctx context.Context, seeds []Seed) error {
	var b batch
	for _, seed := range seeds {
		key, revision, value, err := s.pending(ctx, seed)
		if err != nil {
			return fmt.Errorf("prepare %s: %w", key, err)
		}
		if value == nil {
			continue
		}
		if b.size+len(value) > maxTransactionBytes || len(b.writes)+len(seed.Claims) >= s.transactionOps() {
			if err := s.writeAll(ctx, b); err != nil {
				return err
			}
			b = batch{}
		}
		s.usage.mark(seed.Resource)
		b.conditions = append(b.conditions, clientv3.Compare(clientv3.ModRevision(key), "=", revision))
		b.writes, b.size = append(b.writes, clientv3.OpPut(key, string(value))), b.size+len(value)
		for _, claim := range seed.Claims {
			b.writes = append(b.writes, clientv3.OpPut(claimPrefix+claim, key))
		}
	}
	return s.writeAll(ctx, b)
}

func (s *Store) transactionOps() int {
	if s.member == nil {
		return int(embed.DefaultMaxTxnOps)
	}
	return maxTransactionOps
}

// pending returns what must be written for a seed: no value if nothing.
func (s *Store) pending(ctx context.Context, seed Seed) (key string, revision int64, value []byte, err error) {
	object, err := meta.Accessor(seed.Object)
	if err != nil {
		return "", 0, nil, err
	}
	key = objectKey(seed.Resource, object.GetNamespace(), object.GetName())
	found, err := s.client.KV.Get(ctx, key, clientv3.WithSerializable())
	transformer := s.transformer(seed.Resource)
	switch {
	case err != nil:
		return key, 0, nil, err
	case len(found.Kvs) == 0:
		rest.FillObjectMetaSystemFields(object)
		value, err = seal(ctx, seed.Codec, transformer, key, seed.Object)
		return key, 0, value, err
	case seed.Refresh == nil:
		return key, 0, nil, nil
	}
	stored, err := unseal(ctx, seed.Codec, transformer, key, found.Kvs[0].Value)
	if err == nil && seed.Refresh(stored) {
		value, err = seal(ctx, seed.Codec, transformer, key, stored)
	}
	return key, found.Kvs[0].ModRevision, value, err
}

func (s *Store) writeAll(ctx context.Context, b batch) error {
	if len(b.writes) == 0 {
		return nil
	}
	written, err := s.client.KV.Txn(ctx).If(b.conditions...).Then(b.writes...).Commit()
	if err != nil {
		return fmt.Errorf("write the initial objects: %w", err)
	} else if !written.Succeeded {
		return errOvertaken
	}
	s.usage.settle(uint64(written.Header.Revision))
	return nil
}
