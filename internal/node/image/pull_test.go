package image

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/compression"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/untar"
)

func TestPull(t *testing.T) {
	handler, corrupt := registry.New(registry.Logger(log.New(io.Discard, "", 0))), "/v2/bad/blobs/"+must(must(imageOf("", "bad").Layers())[0].Digest()).String()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "secret" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
		} else if r.Method == http.MethodGet && r.URL.Path == corrupt {
			must(w.Write(gzipped(tarOf(file("f", "other")))))
		} else {
			handler.ServeHTTP(w, r)
		}
	}))
	defer server.Close()
	host, auth := server.Listener.Addr().String(), &authn.Basic{Username: "me", Password: "secret"}
	index := indexOf("mips", runtime.GOARCH)
	must(0, remote.WriteIndex(must(name.NewTag(host+"/web:1")), index, remote.WithAuth(auth)))
	must(0, remote.Write(must(name.NewTag(host+"/bad:1")), imageOf(runtime.GOARCH, "bad"), remote.WithAuth(auth)))
	// Every name leads to the test's server.
	s := must(Open(t.TempDir(), func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, host)
	}))

	_, err := s.Pull(t.Context(), host+"/web:1", nil)
	wantError(t, err, "401")
	_, err = s.Pull(t.Context(), host+"/bad:1", auth)
	wantError(t, err, "layer 1")
	_, err = s.Pull(t.Context(), "10.0.0.1:5000/web:1", auth)
	wantError(t, err, "must serve HTTPS")
	if _, err = s.Pull(t.Context(), host+"/web:2", auth); !errors.Is(err, ErrNotFound) || count(s, "layers") != 0 {
		t.Errorf("an absent tag: %v", err)
	}
	for _, repository := range []string{host + "/web", "localhost/web"} {
		img := must(s.Pull(t.Context(), repository+":1", auth))
		if got := content(s, repository+"@"+must(index.Digest()).String()); got != runtime.GOARCH || img.Imported || img.Config.User != "web" {
			t.Errorf("pulled %+v with %q", img, got)
		}
	}
}

// shelf is a registry's content.
func shelf(t *testing.T, images map[string]v1.Image) http.Handler {
	handler := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(handler)
	defer server.Close()
	for tag, img := range images {
		must(0, remote.Write(must(name.NewTag(server.Listener.Addr().String()+"/"+tag)), img, remote.WithContext(t.Context())))
	}
	return handler
}

// storeWith returns a store with a registries file, which reaches only the given servers.
// Those below example.com speak TLS, with a certificate that is in ca.pem and key.pem.
func storeWith(t *testing.T, registries string, hosts map[string]http.Handler) *Store {
	dir, addresses := t.TempDir(), map[string]string{}
	for host, handler := range hosts {
		server := httptest.NewUnstartedServer(handler)
		server.Config.ErrorLog = log.New(io.Discard, "", 0)
		if t.Cleanup(server.Close); strings.HasSuffix(host, "example.com") {
			server.TLS = &tls.Config{ClientAuth: tls.RequestClientCert}
			server.StartTLS()
			key := must(x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey))
			must(0, os.WriteFile(filepath.Join(dir, "key.pem"), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
			must(0, os.WriteFile(filepath.Join(dir, "ca.pem"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
		} else {
			server.Start()
		}
		addresses[host] = server.Listener.Addr().String()
	}
	s := must(Open(t.TempDir(), func(ctx context.Context, network, address string) (net.Conn, error) {
		host, _, _ := net.SplitHostPort(address)
		if addresses[host] == "" {
			return nil, fmt.Errorf("the test has no %s", host)
		}
		return new(net.Dialer).DialContext(ctx, network, addresses[host])
	}))
	s.RegistriesFile = filepath.Join(dir, "registries.yaml")
	must(0, os.WriteFile(s.RegistriesFile, []byte(registries), 0o600))
	return s
}

// withTokens guards a registry as Docker Hub does, and admits one password, or any client certificate.
func withTokens(password string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, given, _ := r.BasicAuth()
		switch {
		case r.URL.Path == "/token" && (given == password || len(r.TLS.PeerCertificates) > 0 || r.PostFormValue("refresh_token") == password):
			fmt.Fprint(w, `{"token": "granted"}`)
		case r.Header.Get("Authorization") == "Bearer granted":
			next.ServeHTTP(w, r)
		default:
			w.Header().Set("WWW-Authenticate", `Bearer realm="https://`+r.Host+`/token",service="test"`)
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
}

func TestPrivateRegistries(t *testing.T) {
	helpers := t.TempDir()
	t.Setenv("PATH", helpers+":"+os.Getenv("PATH"))
	for name, script := range map[string]string{
		"good":   `[ "$1 $(cat)" = "get a.example.com" ] && echo '{"Username": "me", "Secret": "secret"}'`,
		"token":  `echo '{"Username": "<token>", "Secret": "secret"}'`,
		"empty":  `echo credentials not found in native keychain; exit 1`,
		"broken": `echo session expired >&2; exit 1`,
	} {
		must(0, os.WriteFile(filepath.Join(helpers, "docker-credential-"+name), []byte("#!/bin/sh\n"+script), 0o700))
	}
	hosts := map[string]http.Handler{"a.example.com": withTokens("secret", shelf(t, map[string]v1.Image{"web:1": imageOf(runtime.GOARCH, "a")}))}
	for _, test := range []struct {
		registries string
		auth       authn.Authenticator
		failure    string
	}{
		{"", nil, "name its CA in"},
		{"a.example.com: {ca: ca.pem}", nil, "401"},
		{"a.example.com: {ca: ca.pem, username: me, password: stale}", &authn.Basic{Username: "pod", Password: "secret"}, ""},
		{"\ufeff---\r\n# none\r\n---\r\na.example.com:\r\n  ca: ca.pem\r\n  username: me\r\n  password: secret\r\n---\r\n", nil, ""},
		{"'*.example.com': {ca: ca.pem, credentialHelper: good}\n'*': {}", nil, ""},
		{"a.example.com: {ca: ca.pem, certificate: ca.pem, key: key.pem}", nil, ""},
		{"a.example.com: {ca: ca.pem, credentialHelper: token}", nil, ""},
		{"a.example.com: {ca: ca.pem, credentialHelper: empty}", nil, "401"},
		{"a.example.com: {ca: ca.pem, credentialHelper: broken}", nil, "session expired"},
		{"a.example.com: {credentialHelper: absent}", nil, "docker-credential-absent"},
		{"a.example.com: {caFile: ca.pem}", nil, `unknown field "caFile"`},
		{"a.example.com: {ca: registries.yaml}", nil, "holds no certificate"},
		{"a.example.com: {key: ca.pem}", nil, "certificate and key"},
		{"https://a.example.com: {}", nil, "no scheme"},
		{"a: {mirrors: ['http://b']}", nil, "plainHTTP"},
		{"a: {}\n---\na: {}", nil, "listed twice"},
	} {
		_, err := storeWith(t, test.registries, hosts).Pull(t.Context(), "a.example.com/web:1", test.auth)
		if test.failure != "" {
			wantError(t, err, test.failure)
		} else if err != nil {
			t.Errorf("%q: %v", test.registries, err)
		}
	}
}

func TestMirrors(t *testing.T) {
	mirrored := shelf(t, map[string]v1.Image{"cache/team/both:1": imageOf(runtime.GOARCH, "mirror"), "library/web:latest": imageOf(runtime.GOARCH, "hub")})
	s := storeWith(t, `
example.com: {ca: ca.pem, mirrors: [down.test, "mirror.test:5000/cache/"]}
docker.io: {mirrors: ["mirror.test:5000"]}
mirror.test:5000: {plainHTTP: true}`, map[string]http.Handler{
		"example.com": withTokens("secret", shelf(t, map[string]v1.Image{"team/both:1": imageOf(runtime.GOARCH, "origin"), "team/own:1": imageOf(runtime.GOARCH, "origin")})),
		"mirror.test": http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Authorization") != "" {
				t.Error("the mirror was shown the registry's credentials")
			}
			mirrored.ServeHTTP(w, r)
		}),
	})
	auth := &authn.Basic{Username: "pod", Password: "secret"}
	for ref, want := range map[string]string{"example.com/team/both:1": "mirror", "example.com/team/own:1": "origin", "web": "hub"} {
		must(s.Pull(t.Context(), ref, auth))
		if got := content(s, ref); got != want {
			t.Errorf("%s came from %s, and should from %s", ref, got, want)
		}
	}
	_, err := s.Pull(t.Context(), "example.com/team/absent:1", auth)
	if wantError(t, err, "from the mirror down.test"); !errors.Is(err, ErrNotFound) {
		t.Errorf("an image that none has: %v", err)
	}
}

func zstdLayer(entries ...entry) v1.Layer {
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(tarOf(entries...))), nil }
	return must(tarball.LayerFromOpener(open, tarball.WithCompression(compression.ZStd), tarball.WithMediaType(types.OCILayerZStd)))
}

func TestLayersComeTogether(t *testing.T) {
	marked := file("f", "b")
	marked.PAXRecords = map[string]string{untar.XattrRecord + "user.note": "kept"}
	served := shelf(t, map[string]v1.Image{"web:1": must(mutate.AppendLayers(imageOf(runtime.GOARCH, "a"), zstdLayer(marked), zstdLayer(file("f", "c"), file(".wh.g", ""))))})
	var blobs atomic.Int32
	var together sync.WaitGroup
	together.Add(3)
	s := storeWith(t, "", map[string]http.Handler{"localhost": http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "/blobs/") && blobs.Add(1) > 1 { // the first is the configuration
			together.Done()
			together.Wait()
		}
		served.ServeHTTP(w, r)
	})})
	layers := s.Folders(must(s.Pull(t.Context(), "localhost/web:1", nil)))
	note := make([]byte, 4)
	must(unix.Getxattr(filepath.Join(layers[1], "f"), "user.note", note))
	if got := fmt.Sprint(content(s, "localhost/web:1"), " ", string(note), " ", must(os.Lstat(filepath.Join(layers[2], "g"))).Mode().Type()); got != "a b c kept Dc---------" {
		t.Errorf("got %s", got)
	}
}

func TestAFaultyPullLeavesNothing(t *testing.T) {
	noise := make([]byte, 1<<20)
	must(rand.Read(noise))
	good := imageOf(runtime.GOARCH, "small", string(noise))
	served := shelf(t, map[string]v1.Image{"web:1": good, "web:other": imageOf(runtime.GOARCH, "other")})
	large := must(good.Layers())[1]
	blob, digest := must(io.ReadAll(must(large.Compressed()))), must(good.Digest()).String()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()

	type fault struct {
		path   string
		answer http.HandlerFunc
	}
	half := func(then func(*http.Request)) fault {
		return fault{must(large.Digest()).String(), func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Length", fmt.Sprint(len(blob)))
			_, _ = w.Write(blob[:len(blob)/2]) // the client may have gone
			then(r)
		}}
	}
	var current atomic.Pointer[fault]
	s := storeWith(t, "", map[string]http.Handler{"localhost": http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if f := current.Load(); f != nil && strings.HasSuffix(r.URL.Path, f.path) {
			f.answer(w, r)
		} else {
			served.ServeHTTP(w, r)
		}
	})})
	for _, test := range []struct {
		message string
		fault
	}{
		{"unexpected EOF", half(func(*http.Request) {})},
		{"does not match requested digest", fault{digest, func(w http.ResponseWriter, r *http.Request) {
			r.URL.Path = "/v2/web/manifests/other"
			served.ServeHTTP(w, r)
		}}},
		{"error verifying", fault{must(good.ConfigName()).String(), func(w http.ResponseWriter, _ *http.Request) {
			must(w.Write(bytes.Replace(must(good.RawConfigFile()), []byte("web"), []byte("bad"), 1)))
		}}},
		{"context canceled", half(func(r *http.Request) {
			cancel()
			<-r.Context().Done()
		})},
	} {
		current.Store(&test.fault)
		_, err := s.Pull(ctx, "localhost/web@"+digest, nil)
		wantError(t, err, test.message)
		if left := len(must(s.List())) + count(s, "layers") + count(s, "tmp"); left > 0 {
			t.Errorf("%s: %d things are left", test.message, left)
		}
	}
	current.Store(nil)
	must(0, os.MkdirAll(s.path("tmp", "work1", "layer1", "half"), 0o700)) // as a killed process leaves it
	must(s.Pull(t.Context(), "localhost/web:1", nil))
	if content(s, "localhost/web:1") != "small "+string(noise) || count(s, "tmp") > 0 {
		t.Error("the next pull did not make it good")
	}
}
