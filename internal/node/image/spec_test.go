package image

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/klauspost/compress/zstd"
)

// quirky returns a store whose registry, at localhost, has a quirk for the paths with a word in them.
func quirky(t *testing.T, served http.Handler, word string, quirk http.HandlerFunc) *Store {
	return storeWith(t, "", map[string]http.Handler{"localhost": http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, word) {
			quirk(w, r)
		} else {
			served.ServeHTTP(w, r)
		}
	})})
}

func shelfOfIndex(t *testing.T, index v1.ImageIndex) http.Handler {
	served := shelf(t, nil)
	server := httptest.NewServer(served)
	defer server.Close()
	must(0, remote.WriteIndex(must(name.NewTag(server.Listener.Addr().String()+"/web:1")), index))
	return served
}

func TestAMediaTypeMayHaveParameters(t *testing.T) {
	served := shelfOfIndex(t, indexOf(runtime.GOARCH))
	must(quirky(t, served, "/manifests/", func(w http.ResponseWriter, r *http.Request) {
		answer := httptest.NewRecorder()
		served.ServeHTTP(answer, r)
		w.Header().Set("Content-Type", answer.Header().Get("Content-Type")+"; charset=utf-8")
		must(answer.Body.WriteTo(w))
	}).Pull(t.Context(), "localhost/web:1", nil))
}

func TestABusyRegistryIsLeftAloneForAsLongAsItAsks(t *testing.T) {
	served := shelf(t, map[string]v1.Image{"web:1": imageOf(runtime.GOARCH, "a")})
	busy := func(wait string, until time.Time) (asked int32, err error) {
		var count atomic.Int32
		_, err = quirky(t, served, "/manifests/", func(w http.ResponseWriter, r *http.Request) {
			if count.Add(1); time.Now().After(until) {
				served.ServeHTTP(w, r)
				return
			}
			w.Header().Set("Retry-After", wait)
			http.Error(w, "over the limit", http.StatusTooManyRequests)
		}).Pull(t.Context(), "localhost/web:1", nil)
		return count.Load(), err
	}
	if asked, err := busy("2", time.Now().Add(2*time.Second)); asked > 2 || err != nil {
		t.Errorf("a short wait: asked %d times, %v", asked, err)
	}
	later := time.Now().Add(time.Hour)
	for _, wait := range []string{"3600", later.UTC().Format(http.TimeFormat)} {
		asked, err := busy(wait, later)
		if wantError(t, err, "over the limit"); asked != 1 {
			t.Errorf("%s: asked %d times", wait, asked)
		}
	}
}

func TestNoAnswerOfARegistryIsEndless(t *testing.T) {
	img := imageOf(runtime.GOARCH, "a")
	served := shelf(t, map[string]v1.Image{"web:1": img})
	for _, word := range []string{"/manifests/", must(img.ConfigName()).Hex, must(must(img.Layers())[0].Digest()).Hex} {
		s := quirky(t, served, word, func(w http.ResponseWriter, r *http.Request) {
			must(0, http.NewResponseController(w).Flush())
			<-r.Context().Done()
		})
		s.stall = 50 * time.Millisecond
		_, err := s.Pull(t.Context(), "localhost/web:1", nil)
		wantError(t, err, "sent nothing")
	}
	_, err := quirky(t, served, "/manifests/", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.Copy(w, rand.Reader) // until the client has gone
	}).Pull(t.Context(), "localhost/web:1", nil)
	wantError(t, err, "larger than 8 MiB")
}

func TestABrokenDownloadGoesOnWhereItStopped(t *testing.T) {
	text := rand.Text() + rand.Text()
	img := imageOf(runtime.GOARCH, text)
	layer := must(img.Layers())[0]
	blob := must(io.ReadAll(must(layer.Compressed())))
	s := quirky(t, shelf(t, map[string]v1.Image{"web:1": img}), must(layer.Digest()).Hex, func(w http.ResponseWriter, r *http.Request) {
		var from int
		if _, err := fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-", &from); err == nil {
			w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", from, len(blob)-1, len(blob)))
		}
		if w.Header().Set("Content-Length", fmt.Sprint(len(blob)-from)); from > 0 {
			w.WriteHeader(http.StatusPartialContent)
		}
		must(w.Write(blob[from:min(from+len(blob)/3, len(blob))]))
	})
	if must(s.Pull(t.Context(), "localhost/web:1", nil)); content(s, "localhost/web:1") != text {
		t.Error("the layer differs")
	}
}

func TestAMirrorIsToldWhichRegistryItStandsFor(t *testing.T) {
	served := shelf(t, map[string]v1.Image{"library/web:1": imageOf(runtime.GOARCH, "a")})
	wanting := func(origin string) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if got := r.FormValue("ns"); r.URL.Path != "/v2/" && got != origin {
				t.Errorf("%s: ns is %q, want %q", r.URL.Path, got, origin)
			}
			served.ServeHTTP(w, r)
		})
	}
	must(storeWith(t, "docker.io: {mirrors: [localhost]}", map[string]http.Handler{"localhost": wanting("docker.io")}).Pull(t.Context(), "web:1", nil))
	must(storeWith(t, "", map[string]http.Handler{"localhost": wanting("")}).Pull(t.Context(), "localhost/library/web:1", nil))
}

func TestWhichEntryOfAnIndexIsTaken(t *testing.T) {
	variant := func(text, variant string) mutate.IndexAddendum {
		return mutate.IndexAddendum{Add: imageOf(runtime.GOARCH, text), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: runtime.GOARCH, Variant: variant}}}
	}
	list := func(entries ...mutate.IndexAddendum) v1.ImageIndex {
		return mutate.AppendManifests(empty.Index, entries...)
	}
	foreign := mutate.IndexAddendum{Add: static.NewLayer([]byte("<notes/>"), "application/xml")}
	for want, index := range map[string]v1.ImageIndex{
		"baseline":  list(variant("newer", "v9"), variant("baseline", ""), variant("second", "")),
		"only":      list(variant("only", "v9")),
		"nested":    list(foreign, mutate.IndexAddendum{Add: list(variant("nested", ""))}),
		"no image ": list(foreign),
	} {
		pulled := storeWith(t, "", map[string]http.Handler{"localhost": shelfOfIndex(t, index)})
		_, pullErr := pulled.Pull(t.Context(), "localhost/web:1", nil)
		imported := must(Open(t.TempDir(), nil))
		_, importErr := imported.Import(t.Context(), bytes.NewReader(ociArchive(t, index, map[string]string{fullNameAnnotation: "localhost/web:1"})))
		for s, err := range map[*Store]error{pulled: pullErr, imported: importErr} {
			if err != nil {
				wantError(t, err, want)
			} else if got := content(s, "localhost/web:1"); got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		}
	}
}

func TestAChartIsNotAnImage(t *testing.T) {
	chart := mutate.ConfigMediaType(imageOf("", "a"), "application/vnd.cncf.helm.config.v1+json")
	s := storeWith(t, "", map[string]http.Handler{"localhost": shelf(t, map[string]v1.Image{"web:1": chart})})
	_, err := s.Pull(t.Context(), "localhost/web:1", nil)
	wantError(t, err, "not a container image")
	_, err = s.Import(t.Context(), bytes.NewReader(ociArchive(t, mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: chart}), map[string]string{fullNameAnnotation: "web"})))
	wantError(t, err, "not a container image")
}

// archiveWith has the image "web", with these members in its configuration before the layers' digests.
func archiveWith(members string, layer []byte, digest string, layers int) io.Reader {
	list := func(text string) string { return strings.Join(slices.Repeat([]string{`"` + text + `"`}, layers), ",") }
	return bytes.NewReader(tarOf(file("l", string(layer)), file("c", `{`+members+`"diff_ids":[`+list(digest)+`]}}`),
		file("manifest.json", `[{"Config":"c","RepoTags":["web"],"Layers":[`+list("l")+`]}]`)))
}

func TestWhatAConfigurationMayHold(t *testing.T) {
	layer := tarOf(file("f", "a"))
	skippable := must(zstd.NewWriter(nil)).EncodeAll(layer, []byte("\x5a\x2a\x4d\x18\x01\x00\x00\x00x"))
	for _, test := range []struct {
		members string
		blob    []byte
		layers  int
		failure string
	}{
		{`"created":"","container":{},"config":{"Healthcheck":7,"Env":null},"rootfs":{"type":"layers",`, layer, 1, ""},
		{`"rootfs":{`, skippable, 1, ""},
		{`"rootfs":{`, layer, 0, ""},
		{`"rootfs":{"type":"blocks",`, layer, 1, `unknown type "blocks"`},
		{`"rootfs":{`, layer, maxLayers + 1, "at most 480"},
	} {
		if _, err := must(Open(t.TempDir(), nil)).Import(t.Context(), archiveWith(test.members, test.blob, digestOf(layer), test.layers)); test.failure != "" {
			wantError(t, err, test.failure)
		} else if err != nil {
			t.Errorf("%s: %v", test.members, err)
		}
	}
}

func TestAFolderThatALayerOnlyImpliesStaysAsItWas(t *testing.T) {
	folder := func(name string, mode int64, uid int) entry {
		e := link(tar.TypeDir, name, "")
		e.Mode, e.Uid = mode, uid
		return e
	}
	img := must(mutate.AppendLayers(imageOf(runtime.GOARCH),
		zstdLayer(folder("tmp", 0o1777, 0), folder("home", 0o711, 0), folder("home/me", 0o700, 7), folder("gone", 0o700, 7), folder("anew", 0o700, 7), folder("emptied/in", 0o700, 7), folder("reset", 0o700, 7)),
		zstdLayer(file(".wh.gone", ""), file(".wh.anew", ""), file("anew/f", ""), file("emptied/.wh..wh..opq", ""), file("reset/f", ""), folder("reset", 0o755, 0)),
		zstdLayer(file("tmp/f", ""), folder("home", 0o750, 0), file("home/me/f", ""), file("gone/f", ""), file("emptied/in/f", "")),
	))
	s := must(Open(t.TempDir(), nil))
	must(s.Import(t.Context(), bytes.NewReader(dockerArchive("web", img))))
	for name, want := range map[string]string{"tmp": "1777 0", "home": "750 0", "home/me": "700 7", "gone": "755 0", "anew": "755 0", "emptied/in": "755 0", "reset": "755 0"} {
		var got string
		for _, layer := range s.Folders(must(s.Get("web"))) {
			if info, err := os.Lstat(filepath.Join(layer, name)); err == nil {
				stat := info.Sys().(*syscall.Stat_t)
				got = fmt.Sprintf("%o %d", stat.Mode&0o7777, stat.Uid)
			}
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}
