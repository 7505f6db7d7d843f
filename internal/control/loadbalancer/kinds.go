package loadbalancer

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// namespace is the only one whose pools count, or anyone could claim any address.
const namespace = "metallb-system"

var (
	version               = schema.GroupVersion{Group: "metallb.io", Version: "v1beta1"}
	poolResource          = version.WithResource("ipaddresspools")
	advertisementResource = version.WithResource("l2advertisements")
)

type (
	props  = apiextensionsv1.JSONSchemaProps
	fields = map[string]props
)

// CRDs returns the definitions of MetalLB's kinds for layer 2.
func CRDs() []*apiextensionsv1.CustomResourceDefinition {
	listOf := func(item props) props {
		return props{Type: "array", Items: &apiextensionsv1.JSONSchemaPropsOrArray{Schema: &item}}
	}
	object := func(f fields, required ...string) props {
		return props{Type: "object", Properties: f, Required: required}
	}
	flag := func(value string) props {
		return props{Type: "boolean", Default: &apiextensionsv1.JSON{Raw: []byte(value)}}
	}
	text := props{Type: "string"}
	texts := listOf(text)
	selectors := listOf(object(fields{
		"matchLabels":      {Type: "object", AdditionalProperties: &apiextensionsv1.JSONSchemaPropsOrBool{Allows: true, Schema: &text}},
		"matchExpressions": listOf(object(fields{"key": text, "operator": text, "values": texts}, "key", "operator")),
	}))
	return []*apiextensionsv1.CustomResourceDefinition{
		definition(poolResource, "IPAddressPool", "Addresses", "addresses", object(fields{
			"addresses": texts, "autoAssign": flag("true"), "avoidBuggyIPs": flag("false"),
			"serviceAllocation": object(fields{"priority": {Type: "integer"}, "namespaces": texts, "namespaceSelectors": selectors, "serviceSelectors": selectors}),
		}, "addresses")),
		definition(advertisementResource, "L2Advertisement", "Pools", "ipAddressPools", object(fields{
			"ipAddressPools": texts, "ipAddressPoolSelectors": selectors, "serviceSelectors": selectors, "nodeSelectors": selectors, "interfaces": texts,
			"preferredNodeSelectors": listOf(props{Type: "object", XPreserveUnknownFields: new(true)}),
		})),
	}
}

func definition(resource schema.GroupVersionResource, kind, column, field string, spec props) *apiextensionsv1.CustomResourceDefinition {
	return &apiextensionsv1.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{Name: resource.GroupResource().String()},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: resource.Group, Scope: apiextensionsv1.NamespaceScoped,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: kind, ListKind: kind + "List", Plural: resource.Resource, Singular: strings.ToLower(kind)},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
				Name: resource.Version, Served: true, Storage: true,
				Schema:                   &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &props{Type: "object", Properties: fields{"spec": spec}}},
				AdditionalPrinterColumns: []apiextensionsv1.CustomResourceColumnDefinition{{Name: column, Type: "string", JSONPath: ".spec." + field}},
			}},
		},
	}
}

// Warnings says what of a pool or an advertisement has no effect. Objects of
// other kinds draw none.
func Warnings(object *unstructured.Unstructured) (warnings []string) {
	if kind := object.GroupVersionKind(); kind != version.WithKind("IPAddressPool") && kind != version.WithKind("L2Advertisement") {
		return nil
	}
	if object.GetNamespace() != namespace {
		warnings = append(warnings, "this has no effect outside the namespace "+namespace)
	}
	addresses, _, _ := unstructured.NestedStringSlice(object.Object, "spec", "addresses")
	if _, err := ParseRanges(addresses); err != nil {
		warnings = append(warnings, "spec.addresses: "+err.Error())
	}
	if preferred, _, _ := unstructured.NestedSlice(object.Object, "spec", "preferredNodeSelectors"); len(preferred) > 0 {
		warnings = append(warnings, "spec.preferredNodeSelectors has no effect: an address stays with its node for as long as that lives")
	}
	return warnings
}

// ServiceWarnings does the same for a Service.
func ServiceWarnings(service *corev1.Service) []string {
	if ours(service) && annotation(service, "allow-shared-ip") != "" {
		return []string{"the annotation allow-shared-ip has no effect: an address has one Service, which may mix protocols"}
	}
	return nil
}
