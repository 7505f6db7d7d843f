package statusport

import (
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestProbesPassOnTheStatusAlone(t *testing.T) {
	app := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/away":
			http.Redirect(w, r, "http://elsewhere.invalid/", http.StatusFound)
		case r.URL.Path == "/near":
			http.Redirect(w, r, "/sick", http.StatusFound)
		case r.URL.RawQuery == "deep=1" && r.Host == "shop.test":
			http.Error(w, "secret", http.StatusOK)
		default:
			http.Error(w, "secret", http.StatusServiceUnavailable)
		}
	}))
	defer app.Close()
	port := int32(app.Listener.Addr().(*net.TCPAddr).Port)
	server := &Server{Address: "127.0.0.1", Probes: map[string]Probe{
		"/well":  {HTTP: &Action{Port: port, Path: "ok?deep=1", Headers: []Header{{"Host", "shop.test"}}}},
		"/sick":  {HTTP: &Action{Port: port}},
		"/away":  {HTTP: &Action{Port: port, Path: "/away"}},
		"/near":  {HTTP: &Action{Port: port, Path: "/near"}},
		"/notls": {HTTP: &Action{Port: port, Path: "/?secret", Scheme: "HTTPS"}},
		"/open":  {TCP: &Action{Port: port}},
		"/shut":  {TCP: &Action{Port: 0}},
	}}
	for path, want := range map[string]int{"/well": 200, "/sick": 503, "/away": 200, "/near": 503, "/notls": 500, "/open": 200, "/shut": 500, "/other": 404} {
		got := httptest.NewRecorder()
		if server.ServeHTTP(got, httptest.NewRequest(http.MethodGet, path, nil)); got.Code != want || strings.Contains(got.Body.String(), "secret") {
			t.Errorf("%s: got %d %q, want %d", path, got.Code, got.Body, want)
		}
	}
}
