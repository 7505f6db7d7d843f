package metrics

import (
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
)

// threeNodes has a pod named after each node. Node c cannot measure, and the others report every pod.
func threeNodes(t *testing.T, asked map[string]bool) http.Handler {
	shared := informers.NewSharedInformerFactory(nil, 0)
	var summary statsapi.Summary
	for _, name := range []string{"a", "b", "c"} {
		meta := metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": name}}
		nodeErr := shared.Core().V1().Nodes().Informer().GetStore().Add(&corev1.Node{ObjectMeta: meta})
		meta.Namespace = "ns"
		podErr := shared.Core().V1().Pods().Informer().GetStore().Add(&corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{NodeName: name}})
		if nodeErr != nil || podErr != nil {
			t.Fatal(nodeErr, podErr)
		}
		summary.Pods = append(summary.Pods, statsapi.PodStats{
			PodRef: statsapi.PodReference{Namespace: "ns", Name: name, UID: name}, Containers: []statsapi.ContainerStats{{Name: "main"}},
		})
	}
	return Handler(func(node string) http.RoundTripper {
		asked[node] = true
		return Direct(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if node == "c" {
				http.Error(w, "broken", http.StatusInternalServerError)
				return
			}
			reply(w, http.StatusOK, summary)
		}))
	}, shared)
}

func TestOnlyTheNodesInQuestionAreAsked(t *testing.T) {
	for _, c := range []struct {
		path         string
		code         int
		asked, names string
	}{
		{"/nodes", http.StatusOK, "abc", "ab"},
		{"/nodes/b", http.StatusOK, "b", "b"},
		{"/nodes/c", http.StatusInternalServerError, "c", ""},
		{"/nodes/d", http.StatusNotFound, "", ""},
		{"/pods", http.StatusOK, "abc", "ab"},
		{"/pods?fieldSelector=metadata.name=b", http.StatusOK, "b", "b"},
		{"/namespaces/ns/pods?labelSelector=app!=b", http.StatusOK, "ac", "a"},
		{"/namespaces/ns/pods/a", http.StatusOK, "a", "a"},
		{"/namespaces/other/pods", http.StatusOK, "", ""},
	} {
		synctest.Test(t, func(t *testing.T) {
			asked, w := map[string]bool{}, httptest.NewRecorder()
			threeNodes(t, asked).ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/apis/"+Version.String()+c.path, nil))
			var answer struct {
				Metadata metav1.ObjectMeta
				Items    []metav1.PartialObjectMetadata
			}
			if err := json.Unmarshal(w.Body.Bytes(), &answer); err != nil {
				t.Fatal(err)
			}
			names := []string{answer.Metadata.Name}
			for _, item := range answer.Items {
				names = append(names, item.Name)
			}
			if nodes := strings.Join(slices.Sorted(maps.Keys(asked)), ""); w.Code != c.code || nodes != c.asked || strings.Join(names, "") != c.names {
				t.Errorf("%s asked %q and answered %d %s, want %q, %d and %q", c.path, nodes, w.Code, w.Body, c.asked, c.code, c.names)
			}
		})
	}
}
