package api

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// The flood's requests never finish, so the others get through only if they do
// not have to wait for any of them.
func TestFloodIsRefusedWhileOthersAreServed(t *testing.T) {
	s := ownServer(t, t.TempDir(), func(c *Config) {
		c.Groups = []Group{{Version: schema.GroupVersion{Group: "slow.example.com", Version: "v1"}, Handler: http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
			<-req.Context().Done()
		})}}
	})
	must(s.admin.RbacV1().ClusterRoleBindings().Create(t.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: named("all"), RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"}, Subjects: []rbacv1.Subject{{Kind: "Group", Name: "system:authenticated"}},
	}, metav1.CreateOptions{}))(t)
	flooder := s.certified(s.config.CA, "flooder")
	client := must(rest.HTTPClientFor(flooder))(t)
	eventually(t, func() error {
		return holds(statusOf(t, flooder, "/api/v1/pods") == http.StatusOK, "the role is not bound yet")
	})

	const requests = 950 // more than all seats and one user's queues hold
	var flood sync.WaitGroup
	defer flood.Wait()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	answers := make(chan string, requests)
	for range requests {
		flood.Go(func() {
			req, _ := http.NewRequestWithContext(ctx, http.MethodGet, flooder.Host+"/apis/slow.example.com/v1/things/one", nil) // The URL is good.
			response, err := client.Do(req)
			if err != nil {
				answers <- err.Error()
				return
			}
			response.Body.Close()
			answers <- response.Status
		})
	}
	if first := <-answers; first != "429 Too Many Requests" {
		t.Fatalf("the flood's first answer is %s", first)
	}
	for _, c := range []struct{ user, group, namespace, name string }{
		{"system:node:a", "system:nodes", corev1.NamespaceNodeLease, "a"},
		{"system:kube-scheduler", "", metav1.NamespaceSystem, "kube-scheduler"},
		{"system:serviceaccount:default:operator", "system:serviceaccounts", metav1.NamespaceDefault, "operator"},
	} {
		leases := kubernetes.NewForConfigOrDie(s.certified(s.config.CA, c.user, c.group)).CoordinationV1().RESTClient()
		succeed(t, leases.Post().Namespace(c.namespace).Resource("leases").Body(&coordinationv1.Lease{ObjectMeta: named(c.name)}).MaxRetries(0).Do(ctx).Error())
	}
}

func TestFlowSchemasClassifyAndTheStandardOnesComeBack(t *testing.T) {
	ns, ctx, schemas := newNamespace(t), t.Context(), shared.admin.FlowcontrolV1().FlowSchemas()
	create(t, ns, `
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: $NS}
spec:
  priorityLevelConfiguration: {name: workload-low}
  rules: [{subjects: [{kind: User, user: {name: $NS}}], nonResourceRules: [{verbs: ["*"], nonResourceURLs: ["*"]}]}]`)
	config := shared.certified(shared.config.CA, ns)
	client := must(rest.HTTPClientFor(config))(t)
	eventually(t, func() error {
		response := must(client.Get(config.Host + "/version"))(t) //nolint:bodyclose // It cannot see through must.
		response.Body.Close()
		own := must(schemas.Get(ctx, ns, metav1.GetOptions{}))(t)
		return holds(response.Header.Get("X-Kubernetes-PF-FlowSchema-UID") == string(own.UID) && len(own.Status.Conditions) == 1, "the schema is not in force")
	})
	succeed(t, schemas.Delete(ctx, "probes", metav1.DeleteOptions{}))
	eventually(t, func() error { return failure(schemas.Get(ctx, "probes", metav1.GetOptions{})) })
}

func TestHostileBodiesAreRefused(t *testing.T) {
	const head, deep = `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"a"},"data":`, 500_000
	laughs := "a0: &a0 [x,x,x,x,x,x,x,x,x]\n"
	for i := '1'; i <= '9'; i++ {
		laughs += "a" + string(i) + ": &a" + string(i) + " [" + strings.Repeat("*a"+string(i-1)+",", 9) + "x]\n"
	}
	bodies := map[string]string{
		"oversized":      head + `{"a":"` + strings.Repeat("x", 4<<20) + `"}}`,
		"nested arrays":  head + strings.Repeat("[", deep) + strings.Repeat("]", deep) + "}",
		"nested objects": head + strings.Repeat(`{"a":`, deep) + "1" + strings.Repeat("}", deep+1),
		"cut short":      head,
		"aliases":        laughs,
		"binary":         "k8s\x00\xff\xff\xff\xff\xff",
	}
	ns, config := newNamespace(t), shared.adminConfig()
	must(shared.admin.CoreV1().ConfigMaps(ns).Create(t.Context(), &corev1.ConfigMap{ObjectMeta: named("a")}, metav1.CreateOptions{}))(t)
	maps, widgets := "/api/v1/namespaces/"+ns+"/configmaps", "/apis/seeded.example.com/v1/namespaces/"+ns+"/widgets"
	client := must(rest.HTTPClientFor(config))(t)
	for _, target := range []struct{ method, path, format string }{
		{http.MethodPost, maps, "json"}, {http.MethodPost, maps, "yaml"}, {http.MethodPost, maps, "vnd.kubernetes.protobuf"}, {http.MethodPost, widgets, "json"},
		{http.MethodPatch, maps + "/a", "merge-patch+json"}, {http.MethodPatch, maps + "/a", "strategic-merge-patch+json"},
		{http.MethodPatch, maps + "/a", "json-patch+json"}, {http.MethodPatch, maps + "/a?fieldManager=a", "apply-patch+yaml"},
	} {
		for name, body := range bodies {
			req := must(http.NewRequestWithContext(t.Context(), target.method, config.Host+target.path, strings.NewReader(body)))(t)
			req.Header.Set("Content-Type", "application/"+target.format)
			response, err := client.Do(req)
			succeed(t, err)
			answer := must(io.ReadAll(response.Body))(t)
			response.Body.Close()
			if response.StatusCode/100 != 4 {
				t.Errorf("%v, %s: got %d: %.200s", target, name, response.StatusCode, answer)
			}
		}
	}
}

func TestAWriteWhoseBodyStallsIsCutOff(t *testing.T) {
	for _, protocol := range []string{"http/1.1", "h2"} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			config := shared.adminConfig()
			config.NextProtos = []string{protocol}
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			stalled, sender := io.Pipe()
			context.AfterFunc(ctx, func() { sender.Close() })
			req := must(http.NewRequestWithContext(ctx, http.MethodPost, config.Host+"/api/v1/namespaces/default/configmaps?timeout=50ms", stalled))(t)
			response, err := must(rest.HTTPClientFor(config))(t).Do(req)
			succeed(t, err)
			if response.Body.Close(); response.StatusCode != http.StatusGatewayTimeout {
				t.Errorf("got %s", response.Status)
			}
		})
	}
}

func TestAnonymousCallersGetOnlyHealthAndVersion(t *testing.T) {
	var index metav1.RootPaths
	succeed(t, json.Unmarshal(must(shared.admin.Discovery().RESTClient().Get().AbsPath("/").DoRaw(t.Context()))(t), &index))
	if !slices.Contains(index.Paths, "/metrics") {
		t.Fatalf("the index is %v", index.Paths)
	}
	for _, path := range append(index.Paths, "/", "/api/v1/namespaces/kube-public/configmaps", "/debug/pprof/") {
		want := http.StatusForbidden
		if slices.Contains([]string{"/healthz", "/livez", "/readyz", "/version"}, path) {
			want = http.StatusOK
		}
		if got := statusOf(t, shared.anonymous(), path); got != want {
			t.Errorf("%s: got %d, want %d", path, got, want)
		}
	}
	monitor := kubernetes.NewForConfigOrDie(shared.certified(shared.config.CA, "prometheus", "system:monitoring"))
	if metrics := must(monitor.RESTClient().Get().AbsPath("/metrics").DoRaw(t.Context()))(t); !bytes.Contains(metrics, []byte("apiserver_request_total{")) {
		t.Error("the metrics count no requests")
	}
	if got := statusOf(t, shared.certified(shared.config.CA, "alice"), "/metrics"); got != http.StatusForbidden {
		t.Errorf("a plain user got %d for the metrics", got)
	}
}

func TestAnOversizedHeadIsRefused(t *testing.T) {
	config := shared.anonymous()
	config.NextProtos = []string{"http/1.1"}
	for size, want := range map[int]int{200 << 10: http.StatusOK, 300 << 10: http.StatusRequestHeaderFieldsTooLarge} {
		config.UserAgent = strings.Repeat("a", size)
		if got := statusOf(t, config, "/version"); got != want {
			t.Errorf("%d bytes: got %d, want %d", size, got, want)
		}
	}
}
