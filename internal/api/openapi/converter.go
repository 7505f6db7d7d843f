package openapi

import (
	"fmt"
	"reflect"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/kube-openapi/pkg/schemaconv"
	"k8s.io/kube-openapi/pkg/util"
	"k8s.io/kube-openapi/pkg/validation/spec"
	smdschema "sigs.k8s.io/structured-merge-diff/v6/schema"
	"sigs.k8s.io/structured-merge-diff/v6/typed"
)

// A TypeConverter gives field management the schemas of the built-in kinds.
type TypeConverter struct {
	load func() (managedfields.TypeConverter, error)
}

// NewTypeConverter returns a converter for the given types of the scheme. It
// builds its schema on first use.
func NewTypeConverter(scheme *runtime.Scheme, roots []reflect.Type) TypeConverter {
	return TypeConverter{load: sync.OnceValues(func() (managedfields.TypeConverter, error) {
		schema, err := mergeSchema(roots)
		if err != nil {
			return nil, fmt.Errorf("build the schema for server-side apply: %w", err)
		}
		return managedfields.NewSchemeTypeConverter(scheme, &typed.Parser{Schema: smdschema.Schema{Types: schema.Types}}), nil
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
	converter, err := c.load()
	if err != nil {
		return nil, err
	}
	return converter.ObjectToTyped(obj, opts...)
}

// TypedToObject implements managedfields.TypeConverter.
func (c TypeConverter) TypedToObject(value *typed.TypedValue) (runtime.Object, error) {
	converter, err := c.load()
	if err != nil {
		return nil, err
	}
	return converter.TypedToObject(value)
}
