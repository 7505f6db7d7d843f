// Package openapi describes the built-in kinds, for clients and for
// server-side apply.
//
// The schemas come from the k8s.io/api types by reflection, plus a table of the
// markers that those types carry only in comments. Nothing is built until it is
// asked for.
package openapi

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	generated "k8s.io/apiextensions-apiserver/pkg/generated/openapi"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/util"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// Definitions returns the definitions of the given types and all that they
// contain, added to those of CRDs and the meta types.
func Definitions(roots []reflect.Type) common.GetOpenAPIDefinitions {
	return func(ref common.ReferenceCallback) map[string]common.OpenAPIDefinition {
		d := definer{ref: ref, defined: generated.GetOpenAPIDefinitions(ref)}
		for _, root := range roots {
			d.define(root)
		}
		return d.defined
	}
}

type definer struct {
	ref     common.ReferenceCallback
	defined map[string]common.OpenAPIDefinition
}

// define adds the definition of a struct type and returns its name.
func (d definer) define(t reflect.Type) string {
	value := reflect.New(t).Interface()
	name := util.GetCanonicalTypeName(value)
	if _, ok := d.defined[name]; ok {
		return name
	}
	if custom, ok := value.(intOrString); ok {
		d.defined[name] = defineUnion(custom)
		return name
	}
	d.defined[name] = common.OpenAPIDefinition{} // ends any recursion
	var definition common.OpenAPIDefinition
	definition.Schema.Type = []string{"object"}
	definition.Schema.Description = documentation(t)[""]
	if slices.Contains(atomicStructs, shortName(t)) {
		definition.Schema.AddExtension(mapType, "atomic")
	}
	d.addFields(&definition, t)
	d.defined[name] = definition
	return name
}

type intOrString interface {
	OpenAPISchemaType() []string
	OpenAPISchemaFormat() string
	OpenAPIV3OneOfTypes() []string
}

func defineUnion(custom intOrString) common.OpenAPIDefinition {
	var v2, v3 common.OpenAPIDefinition
	v2.Schema.Type, v2.Schema.Format = custom.OpenAPISchemaType(), custom.OpenAPISchemaFormat()
	v3.Schema.OneOf, v3.Schema.Format = common.GenerateOpenAPIV3OneOfSchema(custom.OpenAPIV3OneOfTypes()), custom.OpenAPISchemaFormat()
	return common.EmbedOpenAPIDefinitionIntoV2Extension(v3, v2)
}

func (d definer) addFields(definition *common.OpenAPIDefinition, t reflect.Type) {
	docs, owner := documentation(t), shortName(t)
	for field := range t.Fields() {
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" && field.Anonymous {
			d.addFields(definition, field.Type)
			continue
		}
		if name == "" || name == "-" {
			continue
		}
		property := d.schemaOf(field.Type, definition)
		property.Description = docs[name]
		mark(&property, owner+"."+name, field.Tag)
		definition.Schema.SetProperty(name, property)
		if !strings.Contains(options, "omit") && !slices.Contains(optionalFields, owner+"."+name) {
			definition.Schema.AddRequired(name)
		}
	}
}

// schemaOf returns the schema of a field's type, and notes in the definition
// that holds the field which others it refers to.
func (d definer) schemaOf(t reflect.Type, holder *common.OpenAPIDefinition) spec.Schema {
	switch t.Kind() {
	case reflect.Pointer:
		return d.schemaOf(t.Elem(), holder)
	case reflect.Struct:
		name := d.define(t)
		holder.Dependencies = append(holder.Dependencies, name)
		return spec.Schema{SchemaProps: spec.SchemaProps{Ref: d.ref(name)}}
	case reflect.Map:
		return *spec.MapProperty(new(d.schemaOf(t.Elem(), holder)))
	case reflect.Slice:
		if t.Elem().Kind() == reflect.Uint8 {
			return *spec.StrFmtProperty("byte")
		}
		return *spec.ArrayProperty(new(d.schemaOf(t.Elem(), holder)))
	default:
		typeName, format := common.OpenAPITypeFormat(t.Kind().String())
		return spec.Schema{SchemaProps: spec.SchemaProps{Type: []string{cmp.Or(typeName, "string")}, Format: format}}
	}
}

func documentation(t reflect.Type) map[string]string {
	if documented, ok := reflect.Zero(t).Interface().(interface{ SwaggerDoc() map[string]string }); ok {
		return documented.SwaggerDoc()
	}
	return nil
}

// shortName turns k8s.io/api/core/v1.Pod into core.Pod.
func shortName(t reflect.Type) string {
	group, _, _ := strings.Cut(strings.TrimPrefix(t.PkgPath(), "k8s.io/api/"), "/")
	return group + "." + t.Name()
}
