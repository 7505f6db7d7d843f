package kinds

import (
	"context"
	"crypto/ecdsa"
	"fmt"
	"net/http"
	"net/netip"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage"
	storageerrors "k8s.io/apiserver/pkg/storage/errors"

	"cluster.local/proa/internal/api/backend"
	"cluster.local/proa/internal/api/rbac"
	"cluster.local/proa/internal/api/store"
	"cluster.local/proa/internal/api/token"
)

// Config is what the kinds need of the server.
type Config struct {
	Store        *store.Store
	Authorizer   *rbac.Authorizer
	TokenKey     *ecdsa.PrivateKey
	ServiceCIDRs []netip.Prefix
	// Nodes carries requests for logs and streams to the nodes.
	Nodes  *http.Transport
	Tunnel backend.Tunnel
}

// A Registry is the table of kinds, connected to a store.
type Registry struct {
	Scheme *runtime.Scheme
	Codecs serializer.CodecFactory
	Tokens token.Authority
	// Groups holds the endpoints, in the order that discovery lists them.
	Groups []Group

	config    Config
	resources map[reflect.Type]*resource
	workloads *http.Transport
	views     []reflect.Type
}

// A Group is the endpoints of one group version, by their paths.
type Group struct {
	Version   schema.GroupVersion
	Endpoints map[string]rest.Storage
}

// NewRegistry connects every row of the table to the store.
func NewRegistry(config Config) (*Registry, error) {
	scheme, err := NewScheme()
	if err != nil {
		return nil, err
	}
	r := &Registry{
		Scheme: scheme, config: config, workloads: newWorkloadTransport(config.Tunnel), resources: map[reflect.Type]*resource{},
		Codecs: serializer.NewCodecFactory(scheme, serializer.WithStreamingCollectionEncodingToJSON(), serializer.WithStreamingCollectionEncodingToProtobuf()),
	}
	r.Tokens = token.Authority{Key: config.TokenKey, Find: r.findCore}
	for _, row := range table() {
		if err := row.install(r); err != nil {
			return nil, fmt.Errorf("install %T: %w", row, err)
		}
	}
	return r, nil
}

func (r *Registry) serve(version schema.GroupVersion, path string, endpoint rest.Storage) {
	i := slices.IndexFunc(r.Groups, func(g Group) bool { return g.Version == version })
	if i < 0 {
		i, r.Groups = len(r.Groups), append(r.Groups, Group{version, map[string]rest.Storage{}})
	}
	r.Groups[i].Endpoints[path] = endpoint
}

func (r *Registry) serveBelow(parent *resource, name string, endpoint rest.Storage) {
	r.serve(parent.version, parent.DefaultQualifiedResource.Resource+"/"+name, endpoint)
}

func (r *Registry) storageCodec(version schema.GroupVersion) runtime.Codec {
	format := protobuf.NewSerializer(r.Scheme, r.Scheme)
	return kindless{r.Codecs.CodecForVersions(format, format, version, runtime.InternalGroupVersioner)}
}

// kindless decodes objects without their apiVersion and kind, as a conversion to
// an internal type would. The items of a list then go out without them.
type kindless struct{ runtime.Codec }

func (c kindless) Decode(data []byte, defaults *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	obj, gvk, err := c.Codec.Decode(data, defaults, into)
	if err == nil {
		obj.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	}
	return obj, gvk, err
}

// Types returns the types that the endpoints take and return.
func (r *Registry) Types() []reflect.Type {
	types := slices.Clone(r.views)
	for _, group := range r.Groups {
		for _, endpoint := range group.Endpoints {
			types = append(types, reflect.TypeOf(endpoint.New()).Elem())
			if lister, ok := endpoint.(rest.Lister); ok {
				types = append(types, reflect.TypeOf(lister.NewList()).Elem())
			}
		}
	}
	return types
}

// Seed describes, for the store, an object that must exist from the start.
func (r *Registry) Seed(obj runtime.Object) store.Seed {
	res := r.resources[reflect.TypeOf(obj)]
	r.Scheme.Default(obj)
	seed := store.Seed{Resource: res.DefaultQualifiedResource, Object: obj, Codec: res.Storage.Codec}
	if res.claims != nil {
		seed.Claims = res.claims(obj)
	}
	return seed
}

// Get reads an object as it is now, without asking for authorisation.
func Get[T object](ctx context.Context, r *Registry, namespace, name string) (T, error) {
	obj, err := r.resources[reflect.TypeFor[T]()].Get(aside(ctx, namespace), name, &metav1.GetOptions{})
	found, _ := obj.(T)
	return found, err
}

// modify changes the stored copy of an object atomically, and outside its kind's rules.
func modify[T object](ctx context.Context, r *Registry, obj T, only *storage.Preconditions, dryRun bool, change func(T) error) error {
	res := r.resources[reflect.TypeFor[T]()]
	ctx = aside(ctx, obj.GetNamespace())
	key, err := res.KeyFunc(ctx, obj.GetName())
	if err != nil {
		return err
	}
	update := storage.SimpleUpdate(func(stored runtime.Object) (runtime.Object, error) { return stored, change(stored.(T)) })
	err = res.Storage.GuaranteedUpdate(ctx, key, res.New(), false, only, update, dryRun, nil)
	return storageerrors.InterpretUpdateError(err, res.DefaultQualifiedResource, obj.GetName())
}

// Await is Get for an object that may be about to appear. It waits until ctx ends.
func Await[T object](ctx context.Context, r *Registry, namespace, name string) (T, error) {
	var none T
	only := &internalversion.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name)}
	changes, err := r.resources[reflect.TypeFor[T]()].Watch(aside(ctx, namespace), only)
	if err != nil {
		return none, err
	}
	defer changes.Stop()
	for change := range changes.ResultChan() {
		if change.Type == watch.Added {
			return change.Object.(T), nil
		}
	}
	return none, fmt.Errorf("%q did not appear in time", name)
}

func (r *Registry) findCore(ctx context.Context, plural, namespace, name string) (metav1.Object, error) {
	for _, res := range r.resources {
		if res.DefaultQualifiedResource == (schema.GroupResource{Resource: plural}) {
			obj, err := res.Get(aside(ctx, namespace), name, &metav1.GetOptions{})
			found, _ := obj.(metav1.Object)
			return found, err
		}
	}
	return nil, fmt.Errorf("resource %q is not served", plural)
}

// aside returns a context for reading something other than what the request is
// about, so that errors name the right resource.
func aside(ctx context.Context, namespace string) context.Context {
	return request.WithNamespace(withoutValues{ctx}, namespace)
}

type withoutValues struct{ context.Context }

func (withoutValues) Value(any) any { return nil }
