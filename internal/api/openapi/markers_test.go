package openapi

import (
	"fmt"
	"reflect"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/applyconfigurations"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/utils/ptr"
	smdschema "sigs.k8s.io/structured-merge-diff/v6/schema"
)

// merging describes how apply treats a type.
func merging(ref smdschema.TypeRef, in *smdschema.Schema) string {
	atom, _ := in.Resolve(ref)
	switch {
	case atom.Scalar != nil:
		return "scalar"
	case atom.List != nil:
		return fmt.Sprintf("%s list by %v", atom.List.ElementRelationship, slices.Sorted(slices.Values(atom.Keys)))
	case atom.Map != nil && atom.Map.ElementRelationship == smdschema.Atomic:
		return "atomic map"
	}
	return "granular map"
}

func TestApplyMergesEveryFieldAsUpstreamDoes(t *testing.T) {
	ours, err := mergeSchema([]reflect.Type{
		reflect.TypeFor[corev1.Namespace](), reflect.TypeFor[corev1.Node](), reflect.TypeFor[corev1.Pod](), reflect.TypeFor[corev1.Service](),
		reflect.TypeFor[corev1.Endpoints](), //nolint:staticcheck // It is deprecated, and served.
		reflect.TypeFor[corev1.ConfigMap](), reflect.TypeFor[corev1.Secret](), reflect.TypeFor[corev1.ServiceAccount](), reflect.TypeFor[corev1.Event](),
		reflect.TypeFor[discoveryv1.EndpointSlice](), reflect.TypeFor[coordinationv1.Lease](),
		reflect.TypeFor[appsv1.Deployment](), reflect.TypeFor[appsv1.ReplicaSet](),
		reflect.TypeFor[rbacv1.Role](), reflect.TypeFor[rbacv1.ClusterRole](), reflect.TypeFor[rbacv1.RoleBinding](), reflect.TypeFor[rbacv1.ClusterRoleBinding](),
	})
	if err != nil {
		t.Fatal(err)
	}
	pod := &corev1.Pod{}
	pod.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Pod"))
	example, err := applyconfigurations.NewTypeConverter(scheme.Scheme).ObjectToTyped(pod)
	if err != nil {
		t.Fatal(err)
	}
	theirs, compared := example.Schema(), 0
	for _, definition := range ours.Types {
		upstream, ok := theirs.FindNamedType(definition.Name)
		if !ok || upstream.Map == nil {
			continue
		}
		whole := smdschema.TypeRef{NamedType: &definition.Name}
		if got, want := merging(whole, ours), merging(whole, theirs); got != want {
			t.Errorf("%s: got %s, want %s", definition.Name, got, want)
		}
		for _, want := range upstream.Fields {
			compared++
			got, ok := definition.FindField(want.Name)
			if !ok {
				t.Errorf("%s.%s is missing", definition.Name, want.Name)
			} else if merging(got.Type, ours) != merging(want.Type, theirs) {
				t.Errorf("%s.%s: got %s, want %s", definition.Name, want.Name, merging(got.Type, ours), merging(want.Type, theirs))
			} else if isKey(theirs, definition.Name, want.Name) && !isZero(want.Default) && got.Default != want.Default {
				t.Errorf("%s.%s: got the default %v, want %v", definition.Name, want.Name, got.Default, want.Default)
			}
		}
	}
	if compared < 500 {
		t.Errorf("compared only %d fields", compared)
	}
}

func isZero(value any) bool { return value == nil || reflect.ValueOf(value).IsZero() }

// isKey reports whether some list of the named type is keyed by the field.
func isKey(in *smdschema.Schema, typeName, field string) bool {
	return slices.ContainsFunc(in.Types, func(holder smdschema.TypeDef) bool {
		return holder.Map != nil && slices.ContainsFunc(holder.Fields, func(f smdschema.StructField) bool {
			list := f.Type.Inlined.List
			return list != nil && ptr.Deref(list.ElementType.NamedType, "") == typeName && slices.Contains(list.Keys, field)
		})
	})
}
