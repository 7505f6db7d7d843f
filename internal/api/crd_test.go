package api

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"

	"cluster.local/proa/internal/api/admit"
)

func newWidget(group string, size int64) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": group + "/v1", "kind": "Widget", "metadata": map[string]any{"name": "w"}, "spec": map[string]any{"size": size},
	}}
}

func TestSeededCRDIsServedInProcess(t *testing.T) {
	ns, ctx, config := newNamespace(t), t.Context(), shared.ClientConfig("admin", "system:masters")
	resource := schema.GroupVersionResource{Group: "seeded.example.com", Version: "v1", Resource: "widgets"}
	w := must(metadata.NewForConfigOrDie(config).Resource(resource).Namespace(ns).Watch(ctx, metav1.ListOptions{}))(t)
	defer w.Stop()
	widgets := dynamic.NewForConfigOrDie(config).Resource(resource).Namespace(ns)
	_, err := widgets.Create(ctx, newWidget(resource.Group, 11), metav1.CreateOptions{})
	refused(t, err, "spec.size")
	must(widgets.Apply(ctx, "w", newWidget(resource.Group, 3), metav1.ApplyOptions{FieldManager: "test"}))(t)
	expect(t, w, watch.Added, "w")
	if used, _ := shared.UsedResources(); !slices.Contains(used, resource.GroupResource()) {
		t.Errorf("widgets are not among %v", used)
	}
}

// described counts the places that list a group: both forms of discovery, and
// both versions of OpenAPI.
func described(t *testing.T, group string) (count int) {
	client := discovery.NewDiscoveryClientForConfigOrDie(shared.adminConfig())
	for _, client.UseLegacyDiscovery = range []bool{false, true} {
		if slices.ContainsFunc(must(client.ServerGroups())(t).Groups, func(g metav1.APIGroup) bool { return g.Name == group }) {
			count++
		}
	}
	for _, path := range []string{"/openapi/v2", "/openapi/v3"} {
		if strings.Contains(string(must(client.RESTClient().Get().AbsPath(path).DoRaw(t.Context()))(t)), "apis/"+group+"/v1") {
			count++
		}
	}
	return count
}

func TestNewCRDIsServedAndThenRemoved(t *testing.T) {
	ns, ctx := newNamespace(t), t.Context()
	group := ns + ".example.com"
	describedIn := func(want int) func() error {
		return func() error {
			if got := described(t, group); got != want {
				return fmt.Errorf("%d places list the group, want %d", got, want)
			}
			return nil
		}
	}
	crds := clientset.NewForConfigOrDie(shared.adminConfig()).ApiextensionsV1().CustomResourceDefinitions()
	crd := must(crds.Create(ctx, newCRD(group), metav1.CreateOptions{}))(t)
	eventually(t, func() error {
		if crd = must(crds.Get(ctx, crd.Name, metav1.GetOptions{}))(t); !apihelpers.IsCRDConditionTrue(crd, apiextensionsv1.Established) {
			return errors.New("not established")
		}
		return nil
	})
	if since := apihelpers.FindCRDCondition(crd, apiextensionsv1.Established).LastTransitionTime; time.Since(since.Time) < admit.EstablishedHold {
		t.Errorf("established at %v, so creates will be held back", since)
	}
	eventually(t, describedIn(4))
	widgets := dynamic.NewForConfigOrDie(shared.adminConfig()).Resource(schema.GroupVersionResource{Group: group, Version: "v1", Resource: "widgets"})
	must(widgets.Namespace(ns).Create(ctx, newWidget(group, 1), metav1.CreateOptions{}))(t)

	succeed(t, crds.Delete(ctx, crd.Name, metav1.DeleteOptions{}))
	eventually(t, describedIn(0))
}

func TestOpenAPIDescribesBuiltInKinds(t *testing.T) {
	client := shared.admin.Discovery()
	if got := must(client.ServerVersion())(t); got.GitVersion != gitVersion || got.Major+"."+got.Minor != "1.37" {
		t.Errorf("got the version %#v", got)
	}
	if v2 := must(client.OpenAPISchema())(t); len(v2.GetDefinitions().GetAdditionalProperties()) == 0 {
		t.Error("the protobuf form of v2 has no definitions")
	}
	document := string(must(must(client.OpenAPIV3().Paths())(t)["apis/apps/v1"].Schema("application/json"))(t))
	for _, want := range []string{`"x-kubernetes-patch-merge-key":"containerPort"`, "Number of desired pods", `"name":"fieldValidation"`} {
		if !strings.Contains(document, want) {
			t.Errorf("apps/v1 lacks %s", want)
		}
	}
	if strings.Contains(document, "__internal") {
		t.Error("apps/v1 names the internal version")
	}
}
