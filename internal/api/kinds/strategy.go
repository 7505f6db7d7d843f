package kinds

import (
	"context"
	"reflect"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage/names"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"cluster.local/proa/internal/api/check"
	"cluster.local/proa/internal/semantic"
)

// A strategy answers the generic registry's questions from a kind's row.
type strategy[T object] struct {
	runtime.ObjectTyper
	kind    *kind[T]
	version schema.GroupVersion
}

type resetFields = map[fieldpath.APIVersion]*fieldpath.Set

func (s strategy[T]) NamespaceScoped() bool { return !s.kind.ClusterScoped }

func (s strategy[T]) AllowCreateOnUpdate(context.Context) bool { return s.kind.CreateOnUpdate }

func (s strategy[T]) AllowUnconditionalUpdate(context.Context) bool { return !s.kind.VersionRequired }

func (s strategy[T]) DefaultGarbageCollectionPolicy(context.Context) rest.GarbageCollectionPolicy {
	if s.kind.Orphans {
		return rest.OrphanDependents
	}
	return rest.DeleteDependents
}

func (strategy[T]) GenerateName(base string) string {
	return names.SimpleNameGenerator.GenerateName(base)
}

func (strategy[T]) Canonicalize(runtime.Object) {}

func (s strategy[T]) WarningsOnCreate(_ context.Context, obj runtime.Object) []string {
	if s.kind.Warn == nil {
		return nil
	}
	return s.kind.Warn(obj.(T))
}

func (s strategy[T]) WarningsOnUpdate(ctx context.Context, obj, _ runtime.Object) []string {
	return s.WarningsOnCreate(ctx, obj)
}

// GetResetFields keeps a writer from owning what its write cannot change.
func (s strategy[T]) GetResetFields() resetFields {
	if !s.kind.Status {
		return nil
	}
	return ignoring(s.version, "status")
}

func ignoring(version schema.GroupVersion, name string) resetFields {
	return resetFields{fieldpath.APIVersion(version.String()): fieldpath.NewSet(fieldpath.MakePathOrDie(name))}
}

// member returns a top-level field of an object, such as Spec or Status.
func member(obj runtime.Object, name string) reflect.Value {
	return reflect.ValueOf(obj).Elem().FieldByName(name)
}

// nothingToFinish ends a write whose beginning took hold of nothing.
func nothingToFinish(context.Context, bool) {}

// specOf is the Generation of most kinds.
func specOf[T object](obj T) any { return member(obj, "Spec").Addr().Interface() }

// variant returns a resource's rules, changed for one of its subresources.
func variant[T object](res *resource, change func(*kind[T])) strategy[T] {
	rules := res.CreateStrategy.(strategy[T])
	rules.kind = new(*rules.kind)
	change(rules.kind)
	return rules
}

func (s strategy[T]) PrepareForCreate(ctx context.Context, obj runtime.Object) {
	dropGated(ctx, obj)
	k := s.kind
	if k.Status && !k.StatusOnCreate {
		member(obj, "Status").SetZero()
	}
	if k.Generation != nil {
		obj.(T).SetGeneration(1)
	}
	if k.OnCreate != nil {
		k.OnCreate(obj.(T))
	}
}

func (s strategy[T]) PrepareForUpdate(ctx context.Context, newObj, oldObj runtime.Object) {
	dropGated(ctx, newObj)
	k, obj, old := s.kind, newObj.(T), oldObj.(T)
	if k.Status {
		member(obj, "Status").Set(member(old, "Status"))
	}
	if k.OnUpdate != nil {
		k.OnUpdate(obj, old)
	}
	if k.Generation != nil && !semantic.Equal(k.Generation(obj), k.Generation(old)) {
		obj.SetGeneration(old.GetGeneration() + 1)
	}
}

func (s strategy[T]) Validate(_ context.Context, newObj runtime.Object) field.ErrorList {
	k, obj := s.kind, newObj.(T)
	name := k.Name
	if name == nil {
		name = apivalidation.NameIsDNSSubdomain
	}
	return check.Run(func(f check.Field) {
		f.Add(apivalidation.ValidateObjectMetaAccessor(obj, !k.ClusterScoped, name, f.At("metadata").Path())...)
		if k.Validate != nil {
			k.Validate(f, obj)
		}
		if k.ValidateCreate != nil {
			k.ValidateCreate(f, obj)
		}
	})
}

func (s strategy[T]) ValidateUpdate(_ context.Context, obj, old runtime.Object) field.ErrorList {
	return check.Run(func(f check.Field) {
		if s.kind.Validate != nil {
			s.kind.Validate(f, obj.(T))
		}
		if s.kind.ValidateUpdate != nil {
			s.kind.ValidateUpdate(f, obj.(T), old.(T))
		}
	})
}

// A gracefulStrategy marks an object for deletion and leaves it time to stop.
type gracefulStrategy[T object] struct{ strategy[T] }

func (s gracefulStrategy[T]) CheckGracefulDelete(_ context.Context, obj runtime.Object, options *metav1.DeleteOptions) bool {
	options.GracePeriodSeconds = new(s.kind.Grace(obj.(T), options.GracePeriodSeconds))
	return true
}

// A statusStrategy changes the status, and neither the spec nor the owners.
type statusStrategy[T object] struct{ strategy[T] }

func (statusStrategy[T]) AllowCreateOnUpdate(context.Context) bool { return false }

func (s statusStrategy[T]) GetResetFields() resetFields { return ignoring(s.version, "spec") }

func (s statusStrategy[T]) PrepareForUpdate(ctx context.Context, newObj, oldObj runtime.Object) {
	dropGated(ctx, newObj)
	obj, old := newObj.(T), oldObj.(T)
	member(obj, "Spec").Set(member(old, "Spec"))
	obj.SetOwnerReferences(old.GetOwnerReferences())
	obj.SetDeletionTimestamp(old.GetDeletionTimestamp())
	if s.kind.OnStatus != nil {
		s.kind.OnStatus(obj, old)
	}
}

func (s statusStrategy[T]) ValidateUpdate(_ context.Context, obj, old runtime.Object) field.ErrorList {
	return check.Run(func(f check.Field) {
		if s.kind.ValidateStatus != nil {
			s.kind.ValidateStatus(f, obj.(T), old.(T))
		}
	})
}

// A part is a subresource that reads and updates whole objects, like status.
type part struct{ store *registry.Store }

func (p part) New() runtime.Object { return p.store.New() }

func (part) Destroy() {}

func (p part) GetResetFields() resetFields { return p.store.GetResetFields() }

func (p part) Get(ctx context.Context, name string, options *metav1.GetOptions) (runtime.Object, error) {
	return p.store.Get(ctx, name, options)
}

func (p part) Update(ctx context.Context, name string, update rest.UpdatedObjectInfo, onCreate rest.ValidateObjectFunc,
	onUpdate rest.ValidateObjectUpdateFunc, _ bool, options *metav1.UpdateOptions,
) (runtime.Object, bool, error) {
	return p.store.Update(ctx, name, update, onCreate, onUpdate, false, options)
}

func (p part) ConvertToTable(ctx context.Context, obj, options runtime.Object) (*metav1.Table, error) {
	return p.store.ConvertToTable(ctx, obj, options)
}
