package kinds

import (
	"context"
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"
)

// List reads the objects of a namespace, or of all if it is empty, as they are
// now and without asking for authorisation. For a kind that has never held an
// object it costs nothing.
func List[T object](ctx context.Context, r *Registry, namespace string) (items []T, err error) {
	res := r.resources[reflect.TypeFor[T]()]
	if !r.config.Store.HasHeld(res.DefaultQualifiedResource) {
		return nil, nil
	}
	list, err := res.List(aside(ctx, namespace), nil)
	if err != nil {
		return nil, err
	}
	err = meta.EachListItem(list, func(obj runtime.Object) error {
		items = append(items, obj.(T))
		return nil
	})
	return items, err
}

// UpdateStatus stores an object's status, passing neither authorisation nor admission.
func UpdateStatus[T object](ctx context.Context, r *Registry, obj T) error {
	res := r.resources[reflect.TypeFor[T]()]
	for _, group := range r.Groups {
		if status, ok := group.Endpoints[res.DefaultQualifiedResource.Resource+"/status"].(rest.Updater); ok && group.Version == res.version {
			_, _, err := status.Update(aside(ctx, obj.GetNamespace()), obj.GetName(), rest.DefaultUpdatedObjectInfo(obj), nil, nil, false, &metav1.UpdateOptions{})
			return err
		}
	}
	return fmt.Errorf("%s have no status", res.DefaultQualifiedResource)
}
