package kinds

import (
	"context"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apiserver/pkg/registry/rest"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"cluster.local/proa/internal/api/check"
)

// scalable gives a workload its scale subresource.
func scalable[T object](view func(T) workload) func(*Registry, *resource) {
	return func(r *Registry, res *resource) { r.serveBelow(res, "scale", scaleEndpoint[T]{res, view}) }
}

// A scaleEndpoint shows a workload's number of replicas as a Scale.
type scaleEndpoint[T object] struct {
	parent *resource
	view   func(T) workload
}

func (scaleEndpoint[T]) New() runtime.Object { return &autoscalingv1.Scale{} }

func (scaleEndpoint[T]) Destroy() {}

func (scaleEndpoint[T]) GroupVersionKind(schema.GroupVersion) schema.GroupVersionKind {
	return autoscalingv1.SchemeGroupVersion.WithKind("Scale")
}

func (e scaleEndpoint[T]) scaleOf(obj runtime.Object) *autoscalingv1.Scale {
	parent, w := obj.(T), e.view(obj.(T))
	return &autoscalingv1.Scale{
		ObjectMeta: metav1.ObjectMeta{
			Name: parent.GetName(), Namespace: parent.GetNamespace(), UID: parent.GetUID(),
			ResourceVersion: parent.GetResourceVersion(), CreationTimestamp: parent.GetCreationTimestamp(),
		},
		Spec:   autoscalingv1.ScaleSpec{Replicas: **w.replicas},
		Status: autoscalingv1.ScaleStatus{Replicas: w.observed, Selector: metav1.FormatLabelSelector(w.selector)},
	}
}

func (e scaleEndpoint[T]) Get(ctx context.Context, name string, options *metav1.GetOptions) (runtime.Object, error) {
	parent, err := e.parent.Get(ctx, name, options)
	if err != nil {
		return nil, err
	}
	return e.scaleOf(parent), nil
}

func (e scaleEndpoint[T]) Update(ctx context.Context, name string, update rest.UpdatedObjectInfo, _ rest.ValidateObjectFunc,
	admit rest.ValidateObjectUpdateFunc, _ bool, options *metav1.UpdateOptions,
) (runtime.Object, bool, error) {
	admitScale := func(ctx context.Context, obj, old runtime.Object) error {
		return admit(ctx, e.scaleOf(obj), e.scaleOf(old))
	}
	parent, _, err := e.parent.Update(ctx, name, scaleUpdate[T]{update, e}, nil, admitScale, false, options)
	if err != nil {
		return nil, false, err
	}
	return e.scaleOf(parent), false, nil
}

func (e scaleEndpoint[T]) ConvertToTable(ctx context.Context, obj, options runtime.Object) (*metav1.Table, error) {
	return printer[*autoscalingv1.Scale](columns(
		number("Desired", func(s *autoscalingv1.Scale) int32 { return s.Spec.Replicas }),
		number("Available", func(s *autoscalingv1.Scale) int32 { return s.Status.Replicas }),
	)).ConvertToTable(ctx, obj, options)
}

// A scaleUpdate turns the update of a Scale into one of its parent, and moves
// the ownership of the number with it.
type scaleUpdate[T object] struct {
	rest.UpdatedObjectInfo
	endpoint scaleEndpoint[T]
}

func (u scaleUpdate[T]) UpdatedObject(ctx context.Context, old runtime.Object) (runtime.Object, error) {
	parent, version := old.DeepCopyObject().(T), u.endpoint.parent.version
	owners := managedfields.NewScaleHandler(parent.GetManagedFields(), version,
		managedfields.ResourcePathMappings{version.String(): fieldpath.MakePathOrDie("spec", "replicas")})
	before := u.endpoint.scaleOf(parent)
	var err error
	if before.ManagedFields, err = owners.ToSubresource(); err != nil {
		return nil, err
	}
	updated, err := u.UpdatedObjectInfo.UpdatedObject(ctx, before)
	if err != nil {
		return nil, err
	}
	scale := updated.(*autoscalingv1.Scale)
	if errs := check.Run(func(f check.Field) { check.AtLeast(f.At("spec", "replicas"), &scale.Spec.Replicas, 0) }); len(errs) > 0 {
		return nil, apierrors.NewInvalid(u.endpoint.GroupVersionKind(version).GroupKind(), scale.Name, errs)
	}
	entries, err := owners.ToParent(scale.ManagedFields)
	if err != nil {
		return nil, err
	}
	*u.endpoint.view(parent).replicas = &scale.Spec.Replicas
	parent.SetResourceVersion(scale.ResourceVersion)
	parent.SetManagedFields(entries)
	return parent, nil
}
