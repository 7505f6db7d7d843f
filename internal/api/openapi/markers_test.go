package openapi

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/applyconfigurations"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/utils/ptr"
	smdschema "sigs.k8s.io/structured-merge-diff/v6/schema"

	"cluster.local/proa/internal/api/kinds"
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
	served, err := kinds.NewScheme()
	if err != nil {
		t.Fatal(err)
	}
	var roots []reflect.Type
	for _, root := range served.AllKnownTypes() {
		if strings.HasPrefix(root.PkgPath(), "k8s.io/api/") {
			roots = append(roots, root)
		}
	}
	ours, err := mergeSchema(roots)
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
		// client-go describes free-form JSON as a map, where the server leaves it untyped.
		if !ok || upstream.Map == nil || strings.HasSuffix(definition.Name, ".RawExtension") {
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
	if compared < 1500 {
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
