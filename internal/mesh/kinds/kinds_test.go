package kinds

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	definitions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/validation"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

// objections returns what the API server would say of an object, in order:
// unknown fields, errors and warnings.
func objections(t *testing.T, crd *apiextensionsv1.CustomResourceDefinition, spec string) string {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	var internal apiextensions.JSONSchemaProps
	must(apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(crd.Spec.Versions[0].Schema.OpenAPIV3Schema, &internal, nil))
	structural, err := schema.NewStructural(&internal)
	must(err)
	must(schema.ValidateStructural(nil, structural).ToAggregate())
	validator, _, err := validation.NewSchemaValidator(&internal)
	must(err)

	object := &unstructured.Unstructured{}
	must(yaml.Unmarshal(fmt.Appendf(nil, "{apiVersion: %s/v1, kind: %s, spec: %s}", crd.Spec.Group, crd.Spec.Names.Kind, spec), &object.Object))
	said := pruning.PruneWithOptions(object.Object, structural, true, schema.UnknownFieldPathOptions{TrackUnknownFieldPaths: true})
	for _, err := range validation.ValidateCustomResource(nil, object.Object, validator) {
		said = append(said, err.Error())
	}
	return strings.Join(append(said, Warnings(object)...), "\n")
}

func TestSchemasNameWhatIsWrong(t *testing.T) {
	crds := map[string]*apiextensionsv1.CustomResourceDefinition{}
	for _, crd := range CRDs() {
		crds[crd.Spec.Names.Kind] = crd
	}
	authorization, authentication := crds["AuthorizationPolicy"], crds["PeerAuthentication"]
	for _, c := range []struct {
		crd        *apiextensionsv1.CustomResourceDefinition
		spec, want string
	}{
		{authorization, "{action: DENY, rules: [{from: [{source: {ipBlocks: [10.0.0.0/8]}}], to: [{operation: {ports: ['80']}}]}]}", ""},
		{authorization, "{action: PERMIT}", `spec.action: Unsupported value: "PERMIT"`},
		{authorization, "{rules: [{form: []}]}", "spec.rules[0].form"},
		{authorization, "{rules: [{from: []}]}", "at least 1 items"},
		{authorization, "{rules: [{to: [{operation: {ports: [http]}}]}]}", `ports[0]: Invalid value: "http"`},
		{authorization, "{rules: [{when: [{values: [x]}]}]}", "key: Required"},
		{authorization, "{rules: [{to: [{operation: {methods: [GET]}}]}]}", ""},
		{authentication, "{selector: {matchLabels: {a: b}}, mtls: {mode: STRICT}, portLevelMtls: {80: {mode: PERMISSIVE}}}", ""},
		{authentication, "{mtls: {mode: strict}}", `Unsupported value: "strict"`},
		{authentication, "{portLevelMtls: {80: {mode: STRICT}}}", "spec.selector: Required"},
		{crds["VirtualService"], "{http: [{timeout: soon}]}", `timeout: Invalid value: "soon"`},
		{crds["DestinationRule"], "{}", "spec.host: Required"},
		{crds["EnvoyFilter"], "{configPatches: []}", "not Envoy"},
		{crds["HTTPRoute"], "{parentRefs: [{name: a}], rules: [{backendRefs: [{name: a, port: 80}]}]}", ""},
		{crds["HTTPRoute"], "{rules: [{backendRefs: [{name: a, port: 0}]}]}", "port: Invalid value: 0"},
		{crds["HTTPRoute"], "{hostnames: [Not_a_host]}", "hostnames[0]: Invalid value"},
		{crds["HTTPRoute"], "{rules: [{sessionPersistence: {}}]}", "spec.rules[0].sessionPersistence"},
	} {
		if got := objections(t, c.crd, c.spec); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%s: got %q, want %q", c.spec, got, c.want)
		}
	}
}

// The server stores the definitions without checking them.
func TestDefinitionsAreValid(t *testing.T) {
	for _, crd := range CRDs() {
		apiextensionsv1.SetObjectDefaults_CustomResourceDefinition(crd)
		var internal apiextensions.CustomResourceDefinition
		if err := apiextensionsv1.Convert_v1_CustomResourceDefinition_To_apiextensions_CustomResourceDefinition(crd, &internal, nil); err != nil {
			t.Fatal(err)
		}
		for _, err := range definitions.ValidateCustomResourceDefinition(t.Context(), &internal) {
			t.Errorf("%s: %v", crd.Name, err)
		}
	}
}
