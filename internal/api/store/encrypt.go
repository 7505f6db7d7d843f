package store

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage/value"
	"k8s.io/apiserver/pkg/storage/value/encrypt/identity"
)

// Encrypt sets what each resource's bytes pass through on their way to and from
// etcd. It must precede all other use of the store.
func (s *Store) Encrypt(transformers func(schema.GroupResource) value.Transformer) {
	s.transformers = transformers
}

func (s *Store) transformer(resource schema.GroupResource) value.Transformer {
	if s.transformers == nil {
		return identity.NewEncryptCheckTransformer()
	}
	return s.transformers(resource)
}

// seal returns the bytes to store. They are tied to their key, so they cannot
// be moved to another.
func seal(ctx context.Context, codec runtime.Codec, t value.Transformer, key string, obj runtime.Object) ([]byte, error) {
	plain, err := runtime.Encode(codec, obj)
	if err != nil {
		return nil, err
	}
	return t.TransformToStorage(ctx, plain, value.DefaultContext(key))
}

func unseal(ctx context.Context, codec runtime.Codec, t value.Transformer, key string, stored []byte) (runtime.Object, error) {
	plain, _, err := t.TransformFromStorage(ctx, stored, value.DefaultContext(key))
	if err != nil {
		return nil, err
	}
	return runtime.Decode(codec, plain)
}
