package stats

import (
	"encoding/json"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
)

// Register adds the paths that monitoring scrapes.
func (c *Collector) Register(mux *http.ServeMux) {
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("ok")) })
	mux.HandleFunc("GET /pods", func(w http.ResponseWriter, _ *http.Request) {
		list := corev1.PodList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}, Items: []corev1.Pod{}}
		for _, pod := range c.Pods() {
			list.Items = append(list.Items, *pod.Pod)
		}
		reply(w, list)
	})
	mux.HandleFunc("GET /stats/summary", func(w http.ResponseWriter, r *http.Request) {
		if summary, ok := c.measure(w, r, r.FormValue("only_cpu_and_memory") != "true"); ok {
			reply(w, summary)
		}
	})
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) {
		nodeMetrics(r.Context(), c.NodeName, c.Pods()).ServeHTTP(w, r)
	})
	mux.HandleFunc("GET /metrics/resource", func(w http.ResponseWriter, r *http.Request) {
		if summary, ok := c.measure(w, r, false); ok {
			resourceMetrics(summary).ServeHTTP(w, r)
		}
	})
	mux.HandleFunc("GET /metrics/cadvisor", func(w http.ResponseWriter, r *http.Request) {
		if summary, ok := c.measure(w, r, true); ok {
			containerMetrics(summary, c.Pods()).ServeHTTP(w, r)
		}
	})
}

func (c *Collector) measure(w http.ResponseWriter, r *http.Request, disks bool) (*statsapi.Summary, bool) {
	summary, err := c.Summary(r.Context(), disks)
	if err != nil {
		http.Error(w, "measure the node: "+err.Error(), http.StatusInternalServerError)
	}
	return summary, err == nil
}

func reply[T any](w http.ResponseWriter, body T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(body) // fails only if the client has gone
}
