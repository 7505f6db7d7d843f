package kinds

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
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
	must(apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(crd.Spec.Versions[1].Schema.OpenAPIV3Schema, &internal, nil))
	structural, err := schema.NewStructural(&internal)
	must(err)
	must(schema.ValidateStructural(nil, structural).ToAggregate())
	validator, _, err := validation.NewSchemaValidator(&internal)
	must(err)

	object := &unstructured.Unstructured{}
	must(yaml.Unmarshal(fmt.Appendf(nil, "{apiVersion: security.istio.io/v1beta1, kind: %s, spec: %s}", crd.Spec.Names.Kind, spec), &object.Object))
	said := pruning.PruneWithOptions(object.Object, structural, true, schema.UnknownFieldPathOptions{TrackUnknownFieldPaths: true})
	for _, err := range validation.ValidateCustomResource(nil, object.Object, validator) {
		said = append(said, err.Error())
	}
	return strings.Join(append(said, Warnings(object)...), "\n")
}

func TestSchemasNameWhatIsWrong(t *testing.T) {
	crds := CRDs()
	authorization, authentication := crds[0], crds[1]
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
		{authorization, "{rules: [{to: [{operation: {methods: [GET]}}]}]}", "methods cannot be enforced"},
		{authentication, "{selector: {matchLabels: {a: b}}, mtls: {mode: STRICT}, portLevelMtls: {80: {mode: PERMISSIVE}}}", ""},
		{authentication, "{mtls: {mode: strict}}", `Unsupported value: "strict"`},
		{authentication, "{portLevelMtls: {80: {mode: STRICT}}}", "spec.selector: Required"},
	} {
		if got := objections(t, c.crd, c.spec); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%s: got %q, want %q", c.spec, got, c.want)
		}
	}
}
