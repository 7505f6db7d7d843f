package e2e

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"

	"github.com/rogpeppe/go-internal/testscript"
)

// private-registry USER PASSWORD serves the registry's images, to that login alone, at $PRIVATE.
func privateRegistry(ts *testscript.TestScript, _ bool, args []string) {
	open := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: registryHost})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != args[0] || password != args[1] {
			w.Header().Set("WWW-Authenticate", `Basic realm="private"`)
			http.Error(w, "log in first", http.StatusUnauthorized)
			return
		}
		open.ServeHTTP(w, r)
	}))
	ts.Defer(server.Close)
	ts.Setenv("PRIVATE", server.Listener.Addr().String())
}
