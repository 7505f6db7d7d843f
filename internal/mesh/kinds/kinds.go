// Package kinds defines Istio's and Gateway API's kinds for the API server.
//
// Schemas come from the API modules' types. None uses CEL, so a rule that spans
// fields is checked by whoever acts on the object, and shows in its status.
package kinds

import (
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

type column = apiextensionsv1.CustomResourceColumnDefinition

type kind struct {
	name, short   string
	resource      schema.GroupVersionResource // in the version that is stored
	also          []string                    // the other served versions
	clusterScoped bool
	schema        func() props // of the whole object
	columns       []column
	warnings      func(*unstructured.Unstructured) []string
}

var table = slices.Concat(istioKinds, gatewayKinds)

// CRDs returns the definitions of the kinds.
func CRDs() []*apiextensionsv1.CustomResourceDefinition {
	crds := make([]*apiextensionsv1.CustomResourceDefinition, len(table))
	for i, k := range table {
		crds[i] = k.definition()
	}
	return crds
}

// Warnings says what of an object is not enforced as written. Objects of other
// kinds draw none.
func Warnings(object *unstructured.Unstructured) []string {
	for _, k := range table {
		if k.warnings != nil && object.GroupVersionKind().GroupKind() == (schema.GroupKind{Group: k.resource.Group, Kind: k.name}) {
			return k.warnings(object)
		}
	}
	return nil
}

// inert is the warnings of a kind that nothing acts on.
func inert(why string) func(*unstructured.Unstructured) []string {
	return func(*unstructured.Unstructured) []string { return []string{"proa stores this, but " + why} }
}

func text(name, path string) column { return column{Name: name, Type: "string", JSONPath: path} }

func (k kind) definition() *apiextensionsv1.CustomResourceDefinition {
	crd := &apiextensionsv1.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{Name: k.resource.GroupResource().String()},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: k.resource.Group,
			Scope: apiextensionsv1.NamespaceScoped,
			Names: apiextensionsv1.CustomResourceDefinitionNames{
				Kind: k.name, ListKind: k.name + "List", Plural: k.resource.Resource, Singular: strings.ToLower(k.name),
				ShortNames: strings.Fields(k.short), Categories: []string{"istio-io", strings.ReplaceAll(k.resource.Group, ".", "-")},
			},
		},
	}
	if k.clusterScoped {
		crd.Spec.Scope = apiextensionsv1.ClusterScoped
	}
	if k.resource.Group == gatewayGroup {
		crd.Spec.Names.Categories, crd.Annotations = []string{"gateway-api"}, gatewayAnnotations()
	}
	whole := k.schema()
	version := apiextensionsv1.CustomResourceDefinitionVersion{
		Served: true, Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &whole},
		AdditionalPrinterColumns: append(slices.Clone(k.columns), column{Name: "Age", Type: "date", JSONPath: ".metadata.creationTimestamp"}),
	}
	if _, ok := whole.Properties["status"]; ok {
		version.Subresources = &apiextensionsv1.CustomResourceSubresources{Status: &apiextensionsv1.CustomResourceSubresourceStatus{}}
	}
	for i, name := range append([]string{k.resource.Version}, k.also...) {
		version.Name, version.Storage = name, i == 0
		crd.Spec.Versions = append(crd.Spec.Versions, version)
	}
	return crd
}
