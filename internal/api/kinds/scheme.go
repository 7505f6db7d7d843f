package kinds

import (
	"fmt"
	"maps"
	"reflect"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// NewScheme returns the types, defaults and field selectors of the table.
func NewScheme() (*runtime.Scheme, error) {
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(
		corev1.AddToScheme, appsv1.AddToScheme, authenticationv1.AddToScheme, authorizationv1.AddToScheme,
		autoscalingv1.AddToScheme, coordinationv1.AddToScheme, discoveryv1.AddToScheme, rbacv1.AddToScheme,
		batchv1.AddToScheme,
		addInternalVersions, addPodOptions,
	)
	for _, row := range table() {
		builder.Register(row.register)
	}
	if err := builder.AddToScheme(scheme); err != nil {
		return nil, fmt.Errorf("register the built-in kinds: %w", err)
	}
	return scheme, nil
}

// addInternalVersions makes each type its own internal version.
func addInternalVersions(scheme *runtime.Scheme) error {
	for gvk, t := range maps.Clone(scheme.AllKnownTypes()) {
		if strings.HasPrefix(t.PkgPath(), "k8s.io/api/") {
			internal := schema.GroupVersion{Group: gvk.Group, Version: runtime.APIVersionInternal}
			scheme.AddKnownTypes(internal, reflect.New(t).Interface().(runtime.Object))
		}
	}
	scheme.AddUnversionedTypes(corev1.SchemeGroupVersion,
		&metav1.Status{}, &metav1.APIVersions{}, &metav1.APIGroupList{}, &metav1.APIGroup{}, &metav1.APIResourceList{})
	return nil
}
