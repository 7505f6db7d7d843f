package api

import (
	"bytes"
	"crypto/x509"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	registrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	registration "k8s.io/kube-aggregator/pkg/client/clientset_generated/clientset/typed/apiregistration/v1"
)

func things() []metav1.APIResource {
	return []metav1.APIResource{{Name: "things", Kind: "Thing", Namespaced: true, Verbs: []string{"list"}}}
}

// extensionServer trusts the callers that the authentication ConfigMap tells it to.
func extensionServer(t *testing.T, group string) http.Handler {
	notice := must(shared.admin.CoreV1().ConfigMaps("kube-system").Get(t.Context(), "extension-apiserver-authentication", metav1.GetOptions{}))(t)
	proxies := x509.NewCertPool()
	proxies.AppendCertsFromPEM([]byte(notice.Data["requestheader-client-ca-file"]))
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		caller := req.TLS.PeerCertificates[0]
		_, err := caller.Verify(x509.VerifyOptions{Roots: proxies, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
		switch {
		case err != nil || !strings.Contains(notice.Data["requestheader-allowed-names"], caller.Subject.CommonName):
			http.Error(w, "not the front proxy", http.StatusUnauthorized)
		case req.URL.Path == "/apis/"+group+"/v1":
			reply(w, metav1.APIResourceList{GroupVersion: group + "/v1", APIResources: things()})
		case req.URL.Path == "/openapi/v2":
			fmt.Fprintf(w, `{"swagger":"2.0","paths":{"/apis/%s/v1/things":{},"/unrelated":{}}}`, group)
		case req.URL.Path == "/openapi/v3":
			fmt.Fprintf(w, `{"paths":{"apis/%s/v1":{"serverRelativeURL":"/openapi/v3/apis/%[1]s/v1"}}}`, group)
		default:
			fmt.Fprint(w, req.URL.RequestURI(), " ", req.Header["X-Remote-User"], req.Header["X-Remote-Group"], req.Header["Authorization"])
		}
	})
}

func awaitAvailability(t *testing.T, name, reason string) {
	t.Helper()
	eventually(t, func() error {
		service, err := registration.NewForConfigOrDie(shared.adminConfig()).APIServices().Get(t.Context(), name, metav1.GetOptions{})
		return holds(err == nil && slices.ContainsFunc(service.Status.Conditions, func(c registrationv1.APIServiceCondition) bool { return c.Reason == reason }),
			fmt.Sprint(name, " is not ", reason, ": ", service.Status, err))
	})
}

func TestExtensionServerIsProxiedAndDescribed(t *testing.T) {
	ns, ctx := newNamespace(t), t.Context()
	group := ns + ".example.com"
	create(t, ns, `
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: things, namespace: $NS}
rules: [{verbs: [list], apiGroups: [$NS.example.com], resources: [things]}]
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.$NS.example.com}
spec: {group: $NS.example.com, version: v1, groupPriorityMinimum: 100, versionPriority: 1, caBundle: $CA, service: {namespace: $NS, name: backend}}`)
	must(shared.admin.RbacV1().RoleBindings(ns).Create(ctx, grant("alice", "Role", "things", "alice"), metav1.CreateOptions{}))(t)
	awaitAvailability(t, "v1."+group, "ServiceNotFound")
	newBackend(t, ns, extensionServer(t, group))
	awaitAvailability(t, "v1."+group, "Passed")

	path, alice := "/apis/"+group+"/v1/namespaces/"+ns+"/things", shared.certified(shared.config.CA, "alice")
	got := must(kubernetes.NewForConfigOrDie(alice).RESTClient().Get().AbsPath(path).Param("limit", "1").SetHeader("X-Remote-Group", "system:masters").DoRaw(ctx))(t)
	if want := path + "?limit=1 [alice] [system:authenticated] []"; string(got) != want {
		t.Errorf("the server saw %q, want %q", got, want)
	}
	if got := statusOf(t, shared.certified(shared.config.CA, "bob"), path); got != http.StatusForbidden {
		t.Errorf("a user without a role got %d", got)
	}
	if got := described(t, group); got != 4 || statusOf(t, alice, "/apis/"+group) != http.StatusOK {
		t.Errorf("%d places list the group, or it has no page of its own", got)
	}
	if resources := must(shared.admin.Discovery().ServerPreferredResources())(t); !slices.ContainsFunc(resources, func(l *metav1.APIResourceList) bool {
		return l.GroupVersion == group+"/v1" && len(l.APIResources) == 1
	}) {
		t.Error("discovery lacks its resources")
	}

	succeed(t, shared.admin.DiscoveryV1().EndpointSlices(ns).Delete(ctx, "backend", metav1.DeleteOptions{}))
	awaitAvailability(t, "v1."+group, "MissingEndpoints")
	if got := statusOf(t, alice, path); got != http.StatusServiceUnavailable {
		t.Errorf("without endpoints, got %d", got)
	}
	succeed(t, registration.NewForConfigOrDie(shared.adminConfig()).APIServices().Delete(ctx, "v1."+group, metav1.DeleteOptions{}))
	eventually(t, func() error { return holds(described(t, group) == 0, "the group is still listed") })
}

func TestGroupOfThisProcessGivesWayToAnAPIService(t *testing.T) {
	ctx, version := t.Context(), schema.GroupVersion{Group: "own.example.com", Version: "v1"}
	s := ownServer(t, t.TempDir(), func(c *Config) {
		c.Groups = []Group{{Version: version, Resources: things(), Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			info, _ := request.RequestInfoFrom(req.Context())
			fmt.Fprint(w, info.Verb, " ", info.Resource)
		})}}
	})
	const path = "/apis/own.example.com/v1/things"
	answers := func() error {
		got, err := s.admin.Discovery().RESTClient().Get().AbsPath(path).DoRaw(ctx)
		_, all, _ := s.admin.Discovery().ServerGroupsAndResources()
		listed := slices.ContainsFunc(all, func(l *metav1.APIResourceList) bool {
			return l.GroupVersion == version.String() && len(l.APIResources) == 1
		})
		return holds(string(got) == "list things" && listed, fmt.Sprintf("got %q, %v; listed: %v", got, err, listed))
	}
	succeed(t, answers())
	must(s.admin.Discovery().ServerResourcesForGroupVersion(version.String()))(t)

	services := registration.NewForConfigOrDie(s.adminConfig()).APIServices()
	must(services.Create(ctx, &registrationv1.APIService{ObjectMeta: named("v1.own.example.com"), Spec: registrationv1.APIServiceSpec{
		Group: version.Group, Version: "v1", GroupPriorityMinimum: 1, VersionPriority: 1, Service: &registrationv1.ServiceReference{Namespace: "default", Name: "absent"},
	}}, metav1.CreateOptions{}))(t)
	eventually(t, func() error {
		return holds(statusOf(t, s.adminConfig(), path) == http.StatusServiceUnavailable, "the handler still answers")
	})
	succeed(t, services.Delete(ctx, "v1.own.example.com", metav1.DeleteOptions{}))
	eventually(t, answers)
}

func TestCRDWithConversionRulesSubresourcesAndFields(t *testing.T) {
	ns, ctx := newNamespace(t), t.Context()
	group := ns + ".example.com"
	newBackend(t, ns, answering(func(review *apiextensionsv1.ConversionReview) {
		review.Response = &apiextensionsv1.ConversionResponse{UID: review.Request.UID, Result: metav1.Status{Status: metav1.StatusSuccess}}
		for _, obj := range review.Request.Objects {
			converted := strings.NewReplacer(`"apiVersion":"`+group+`/v1"`, `"apiVersion":"`+group+`/v2"`, `"size":`, `"count":`).Replace(string(obj.Raw))
			if review.Request.DesiredAPIVersion == group+"/v1" {
				converted = strings.NewReplacer(`"apiVersion":"`+group+`/v2"`, `"apiVersion":"`+group+`/v1"`, `"count":`, `"size":`).Replace(string(obj.Raw))
			}
			review.Response.ConvertedObjects = append(review.Response.ConvertedObjects, runtime.RawExtension{Raw: []byte(converted)})
		}
	}))
	create(t, ns, `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.$NS.example.com}
spec:
  group: $NS.example.com
  scope: Namespaced
  names: {plural: widgets, kind: Widget}
  conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {caBundle: $CA, service: {namespace: $NS, name: backend}}}}
  versions:
  - name: v1
    served: true
    storage: true
    selectableFields: [{jsonPath: .spec.size}]
    subresources: {status: {}, scale: {specReplicasPath: .spec.size, statusReplicasPath: .status.ready}}
    schema:
      openAPIV3Schema:
        type: object
        description: `+strings.Repeat("long ", 60<<10)+`
        properties:
          status: {type: object, properties: {ready: {type: integer}}}
          spec: {type: object, properties: {size: {type: integer}}, x-kubernetes-validations: [{rule: self.size >= oldSelf.size, message: only grows}]}
  - {name: v2, served: true, storage: false, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}`)
	awaitAvailability(t, "v2."+group, "Local")
	in := func(version string) dynamic.ResourceInterface {
		return dynamic.NewForConfigOrDie(shared.adminConfig()).Resource(schema.GroupVersionResource{Group: group, Version: version, Resource: "widgets"}).Namespace(ns)
	}
	patch := func(text string, subresource ...string) error {
		_, err := in("v1").Patch(ctx, "w", types.MergePatchType, []byte(text), metav1.PatchOptions{}, subresource...)
		return err
	}
	must(in("v1").Create(ctx, newWidget(group, 2), metav1.CreateOptions{}))(t)
	refused(t, patch(`{"spec":{"size":1}}`), "only grows")
	succeed(t, patch(`{"spec":{"replicas":3}}`, "scale"))
	succeed(t, patch(`{"spec":{"size":9},"status":{"ready":1}}`, "status"))
	for selector, want := range map[string]int{"spec.size=3": 1, "spec.size=9": 0} {
		if got := must(in("v1").List(ctx, metav1.ListOptions{FieldSelector: selector}))(t).Items; len(got) != want {
			t.Errorf("%s selects %d, want %d", selector, len(got), want)
		}
	}
	if got := must(must(in("v2").Get(ctx, "w", metav1.GetOptions{}))(t).MarshalJSON())(t); !bytes.Contains(got, []byte(`"spec":{"count":3},"status":{"ready":1}`)) {
		t.Errorf("as v2 it is %s", got)
	}

	crds := clientset.NewForConfigOrDie(shared.adminConfig()).ApiextensionsV1().CustomResourceDefinitions()
	succeed(t, crds.Delete(ctx, "widgets."+group, metav1.DeleteOptions{}))
	eventually(t, func() error {
		return holds(statusOf(t, shared.adminConfig(), "/apis/apiregistration.k8s.io/v1/apiservices/v2."+group) == http.StatusNotFound, "its APIService is left")
	})
}
