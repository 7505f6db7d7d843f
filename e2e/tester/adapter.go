package main

import (
	"encoding/json"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// serveMetrics stands in for a metrics adapter. Each file of the folder is named
// after a metric, and has a line "OBJECT VALUE" for each item. A request whose
// path and query differ from the file's first line is refused.
func serveMetrics(folder string) error {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if version, ok := strings.CutPrefix(r.URL.Path, "/apis/"); ok && strings.Count(version, "/") == 1 {
			_ = json.NewEncoder(w).Encode(map[string]string{"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": version})
			return
		}
		data, _ := os.ReadFile(filepath.Join(folder, path.Base(r.URL.Path)))
		asked, values, _ := strings.Cut(string(data), "\n")
		query := r.URL.Query()
		if query.Del("timeout"); r.URL.Path+"?"+query.Encode() != asked {
			http.NotFound(w, r)
			return
		}
		type item struct {
			Object map[string]string `json:"describedObject"`
			Value  string            `json:"value"`
		}
		var items []item
		for line := range strings.Lines(values) {
			name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
			items = append(items, item{map[string]string{"name": name}, value})
		}
		_ = json.NewEncoder(w).Encode(map[string][]item{"items": items})
	}))
	listener, err := net.Listen("tcp", ":8443")
	if err != nil {
		return err
	}
	server.Listener = listener
	server.StartTLS()
	select {}
}
