package openapi

import (
	"fmt"
	"reflect"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/kube-openapi/pkg/schemaconv"
	"k8s.io/kube-openapi/pkg/util"
	"k8s.io/kube-openapi/pkg/validation/spec"
	smdschema "sigs.k8s.io/structured-merge-diff/v6/schema"
	"sigs.k8s.io/structured-merge-diff/v6/typed"
	"sigs.k8s.io/structured-merge-diff/v6/value"
)

// A TypeConverter gives field management the schemas of the built-in kinds.
type TypeConverter struct {
	scheme *runtime.Scheme
	parser func() (*typed.Parser, error)
}

// NewTypeConverter returns a converter for the given types of the scheme. It
// builds its schema on first use.
func NewTypeConverter(scheme *runtime.Scheme, roots []reflect.Type) TypeConverter {
	return TypeConverter{scheme, sync.OnceValues(func() (*typed.Parser, error) {
		schema, err := mergeSchema(roots)
		if err != nil {
			return nil, fmt.Errorf("build the schema for server-side apply: %w", err)
		}
		return &typed.Parser{Schema: smdschema.Schema{Types: schema.Types}}, nil
	})}
}

func mergeSchema(roots []reflect.Type) (*smdschema.Schema, error) {
	definitions := Definitions(roots)(func(name string) spec.Ref { return spec.MustCreateRef("#/definitions/" + name) })
	reached := map[string]*spec.Schema{}
	var reach func(name string)
	reach = func(name string) {
		if reached[name] == nil {
			reached[name] = new(definitions[name].Schema)
			for _, dependency := range definitions[name].Dependencies {
				reach(dependency)
			}
		}
	}
	for _, root := range roots {
		reach(util.GetCanonicalTypeName(reflect.New(root).Interface()))
	}
	return schemaconv.ToSchemaFromOpenAPI(reached, false)
}

// ObjectToTyped implements managedfields.TypeConverter.
func (c TypeConverter) ObjectToTyped(obj runtime.Object, opts ...typed.ValidationOptions) (*typed.TypedValue, error) {
	parser, err := c.parser()
	if err != nil {
		return nil, err
	}
	model, isStruct := obj.(util.OpenAPIModelNamer)
	if !isStruct || !slices.Contains(opts, typed.AllowDuplicates) {
		return managedfields.NewSchemeTypeConverter(c.scheme, parser).ObjectToTyped(obj, opts...)
	}
	// The schema was made from this very struct, so checking one against the
	// other could only find duplicate list keys, which the caller allows.
	content, err := value.NewValueReflect(obj)
	if err != nil {
		return nil, err
	}
	//nolint:staticcheck // Deprecated on the ground that checking is cheap; it is most of field management's time.
	return typed.AsTypedUnvalidated(content, &parser.Schema, smdschema.TypeRef{NamedType: new(model.OpenAPIModelName())}), nil
}

// TypedToObject implements managedfields.TypeConverter.
func (c TypeConverter) TypedToObject(content *typed.TypedValue) (runtime.Object, error) {
	return managedfields.NewDeducedTypeConverter().TypedToObject(content) // It needs no schema.
}
