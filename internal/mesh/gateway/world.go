package gateway

import (
	"cmp"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
)

// A world is the cluster's objects. Nobody may change them.
type world struct {
	typed map[reflect.Type]cache.Store
	istio map[schema.GroupVersionResource]cache.Store
	specs *specs
}

// get returns nil for an object that does not exist.
func get[T metav1.Object](w world, namespace, name string) (object T) {
	if store := w.typed[reflect.TypeFor[T]()]; store != nil {
		found, _, _ := store.GetByKey(cache.NewObjectName(namespace, name).String()) // A store reads memory and cannot fail.
		object, _ = found.(T)
	}
	return object
}

// list returns the objects of a kind, oldest first, which is how conflicts are settled.
func list[T metav1.Object](w world) []T { return oldestFirst[T](w.typed[reflect.TypeFor[T]()]) }

func (w world) listIstio(resource schema.GroupVersionResource) []*unstructured.Unstructured {
	return oldestFirst[*unstructured.Unstructured](w.istio[resource])
}

// getIstio returns nil for an object that does not exist.
func (w world) getIstio(resource schema.GroupVersionResource, name types.NamespacedName) (object *unstructured.Unstructured) {
	if store := w.istio[resource]; store != nil {
		found, _, _ := store.GetByKey(name.String()) // A store reads memory and cannot fail.
		object, _ = found.(*unstructured.Unstructured)
	}
	return object
}

func oldestFirst[T metav1.Object](store cache.Store) (objects []T) {
	if store != nil {
		for _, object := range store.List() {
			objects = append(objects, object.(T))
		}
	}
	// An unstructured object parses its time whenever it is asked.
	type dated struct {
		object  T
		created time.Time
	}
	all := make([]dated, len(objects))
	for i, object := range objects {
		all[i] = dated{object, object.GetCreationTimestamp().Time}
	}
	slices.SortFunc(all, func(a, b dated) int {
		if order := a.created.Compare(b.created); order != 0 {
			return order
		}
		return byName(a.object, b.object)
	})
	for i := range all {
		objects[i] = all[i].object
	}
	return objects
}

func byAge(a, b metav1.Object) int {
	return cmp.Or(a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time), byName(a, b))
}

func byName(a, b metav1.Object) int {
	return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
}

func nameOf(object metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}

// valueOr reads one of Gateway API's optional strings.
func valueOr[T ~string](value *T, otherwise string) string {
	if value == nil {
		return otherwise
	}
	return string(*value)
}

// A referrer is the kind and namespace of an object that names another.
type referrer struct{ kind, namespace string }

// permits returns a fault unless the referrer may use an object of the core group.
func (w world) permits(from referrer, kind, namespace, name string) *fault {
	if from.namespace == namespace {
		return nil
	}
	for _, grant := range list[*gatewayv1.ReferenceGrant](w) {
		if grant.Namespace == namespace &&
			slices.Contains(grant.Spec.From, gatewayv1.ReferenceGrantFrom{Group: gatewayv1.GroupName, Kind: gatewayv1.Kind(from.kind), Namespace: gatewayv1.Namespace(from.namespace)}) &&
			slices.ContainsFunc(grant.Spec.To, func(to gatewayv1.ReferenceGrantTo) bool {
				return to.Group == "" && string(to.Kind) == kind && valueOr(to.Name, name) == name
			}) {
			return nil
		}
	}
	return faultf("RefNotPermitted", "no ReferenceGrant in %s lets a %s of %s use the %s %s", namespace, from.kind, from.namespace, kind, name)
}

// admits reports whether a Gateway in home takes an attachment from a namespace.
func (w world) admits(from string, selector *metav1.LabelSelector, home, namespace string) bool {
	switch gatewayv1.FromNamespaces(from) {
	case gatewayv1.NamespacesFromAll:
		return true
	case gatewayv1.NamespacesFromSame:
		return namespace == home
	case gatewayv1.NamespacesFromSelector:
		matcher, err := metav1.LabelSelectorAsSelector(selector)
		found := get[*corev1.Namespace](w, "", namespace)
		return err == nil && found != nil && matcher.Matches(labels.Set(found.Labels))
	}
	return false
}
