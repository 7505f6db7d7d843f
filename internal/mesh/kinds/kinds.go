// Package kinds defines Istio's kinds for the API server.
package kinds

import (
	"strings"

	"google.golang.org/protobuf/proto"
	istio "istio.io/api/security/v1beta1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"cluster.local/proa/internal/mesh/model"
)

const group = "security.istio.io"

// The resources that the control plane reads.
var (
	AuthorizationPolicies = schema.GroupVersionResource{Group: group, Version: "v1", Resource: "authorizationpolicies"}
	PeerAuthentications   = schema.GroupVersionResource{Group: group, Version: "v1", Resource: "peerauthentications"}
)

type kind struct {
	name, short string
	resource    schema.GroupVersionResource
	spec        proto.Message
	column      apiextensionsv1.CustomResourceColumnDefinition
	warnings    func(*unstructured.Unstructured) []string
}

var table = []kind{
	{
		name: "AuthorizationPolicy", short: "ap", resource: AuthorizationPolicies, spec: &istio.AuthorizationPolicy{},
		column:   apiextensionsv1.CustomResourceColumnDefinition{Name: "Action", Type: "string", JSONPath: ".spec.action"},
		warnings: model.AuthorizationWarnings,
	},
	{
		name: "PeerAuthentication", short: "pa", resource: PeerAuthentications, spec: &istio.PeerAuthentication{},
		column:   apiextensionsv1.CustomResourceColumnDefinition{Name: "Mode", Type: "string", JSONPath: ".spec.mtls.mode"},
		warnings: model.AuthenticationWarnings,
	},
}

// CRDs returns the definitions of the kinds that the mesh acts on.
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
		if object.GroupVersionKind().GroupKind() == (schema.GroupKind{Group: k.resource.Group, Kind: k.name}) {
			return k.warnings(object)
		}
	}
	return nil
}

func (k kind) definition() *apiextensionsv1.CustomResourceDefinition {
	crd := &apiextensionsv1.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{Name: k.resource.GroupResource().String()},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: k.resource.Group,
			Scope: apiextensionsv1.NamespaceScoped,
			Names: apiextensionsv1.CustomResourceDefinitionNames{
				Kind: k.name, ListKind: k.name + "List", Plural: k.resource.Resource, Singular: strings.ToLower(k.name),
				ShortNames: []string{k.short}, Categories: []string{"istio-io", strings.ReplaceAll(k.resource.Group, ".", "-")},
			},
		},
	}
	for _, version := range []string{"v1", "v1beta1"} {
		crd.Spec.Versions = append(crd.Spec.Versions, apiextensionsv1.CustomResourceDefinitionVersion{
			Name: version, Served: true, Storage: version == k.resource.Version,
			Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &props{Type: "object", Properties: map[string]props{
				"spec":   messageSchema(k.spec.ProtoReflect().Descriptor()),
				"status": {Type: "object", XPreserveUnknownFields: new(true)},
			}}},
			Subresources: &apiextensionsv1.CustomResourceSubresources{Status: &apiextensionsv1.CustomResourceSubresourceStatus{}},
			AdditionalPrinterColumns: []apiextensionsv1.CustomResourceColumnDefinition{
				k.column, {Name: "Age", Type: "date", JSONPath: ".metadata.creationTimestamp"},
			},
		})
	}
	return crd
}
