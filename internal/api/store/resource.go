package store

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/etcd3"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"
	"k8s.io/apiserver/pkg/storage/value"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/api/stack"
)

// Options connects k8s.io/apiserver's registries to a Store.
type Options struct {
	Store *Store
	Codec runtime.Codec
	// Claims, if set, names what an object holds to the exclusion of all others.
	Claims func(runtime.Object) []string
	Index  *Index
}

// GetRESTOptions implements generic.RESTOptionsGetter.
func (o Options) GetRESTOptions(name schema.GroupResource, _ runtime.Object) (generic.RESTOptions, error) {
	config := storagebackend.Config{Codec: o.Codec}
	return generic.RESTOptions{
		StorageConfig:           config.ForResource(name),
		Decorator:               o.newResource,
		ResourcePrefix:          "/" + name.String(),
		EnableGarbageCollection: true,
		DeleteCollectionWorkers: 8,
	}, nil
}

func (o Options) newResource(config *storagebackend.ConfigForResource, prefix string, _ func(runtime.Object) (string, error),
	newObject, newList func() runtime.Object, _ storage.AttrFunc, _ storage.IndexerFuncs, _ *cache.Indexers,
) (storage.Interface, factory.DestroyFunc, error) {
	versioner := storage.APIObjectVersioner{}
	transformer := o.Store.transformer(config.GroupResource)
	direct, err := etcd3.New(o.Store.client, nil, config.Codec, newObject, newList, objectRoot, prefix, config.GroupResource,
		transformer, etcd3.NewDefaultLeaseManagerConfig(), etcd3.NewDefaultDecoder(config.Codec, versioner), versioner)
	if err != nil {
		return nil, nil, err
	}
	r := &resource{Interface: direct, store: o.Store, name: config.GroupResource, codec: config.Codec, transformer: transformer, newObject: newObject}
	if o.Index != nil {
		r.index = &index{Index: *o.Index, resource: r}
	}
	if o.Claims != nil {
		return claimingResource{Interface: r, claims: o.Claims}, direct.Close, nil
	}
	return r, direct.Close, nil
}

// A resource is k8s.io/apiserver's etcd storage for one kind, with its watches
// taken over by the feed.
type resource struct {
	storage.Interface
	store       *Store
	name        schema.GroupResource
	codec       runtime.Codec
	transformer value.Transformer
	newObject   func() runtime.Object
	index       *index // nil for most
}

func (r *resource) Create(ctx context.Context, key string, obj, out runtime.Object, ttl uint64) error {
	r.store.usage.mark(r.name)
	return r.report(out, r.Interface.Create(ctx, key, obj, out, ttl))
}

func (r *resource) GuaranteedUpdate(ctx context.Context, key string, out runtime.Object, mayCreate bool,
	preconditions *storage.Preconditions, update storage.UpdateFunc, cached runtime.Object,
) error {
	if stack.Reserve(); mayCreate {
		r.store.usage.mark(r.name)
	}
	return r.report(out, r.Interface.GuaranteedUpdate(ctx, key, out, mayCreate, preconditions, update, cached))
}

func (r *resource) Delete(ctx context.Context, key string, out runtime.Object, preconditions *storage.Preconditions,
	validate storage.ValidateObjectFunc, cached runtime.Object, opts storage.DeleteOptions,
) error {
	return r.report(out, r.Interface.Delete(ctx, key, out, preconditions, validate, cached, opts))
}

func (r *resource) decode(key string, data []byte, revision int64) (runtime.Object, error) {
	obj, err := unseal(context.Background(), r.codec, r.transformer, key, data)
	if err != nil {
		return nil, err
	}
	return obj, r.Versioner().UpdateObject(obj, uint64(revision))
}
