package api

import (
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/emicklei/go-restful/v3"
	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cluster.local/proa/internal/api/store"
)

func TestDiscoveryMatchesTheCompiledRoutes(t *testing.T) {
	config := shared.config
	config.DataDir = t.TempDir()
	a := must(New(config, slog.New(slog.DiscardHandler)).newAssembly(t.Context()))(t)
	a.objects = must(store.Open(t.Context(), store.Config{Dir: t.TempDir()}, &a.usage, a.log))(t)
	defer a.objects.Close()
	succeed(t, a.makeParts(t.Context()))
	succeed(t, a.makeRoutes(t.Context()))
	for path, compile := range a.builtIn.Services() {
		compiled := httptest.NewRecorder()
		restful.NewContainer().Add(must(compile())(t)).Dispatch(compiled, httptest.NewRequest(http.MethodGet, path, nil))
		var got, want metav1.APIResourceList
		succeed(t, json.Unmarshal(compiled.Body.Bytes(), &want))
		succeed(t, json.Unmarshal(must(shared.admin.Discovery().RESTClient().Get().AbsPath(path).DoRaw(t.Context()))(t), &got))
		if diff := cmp.Diff(want, got); diff != "" || len(got.APIResources) == 0 {
			t.Errorf("%s: %s", path, diff)
		}
	}
}
