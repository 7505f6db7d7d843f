package image

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"golang.org/x/sync/errgroup"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one with %q", err, text)
	}
}

type entry struct {
	tar.Header
	text string
}

func file(name, text string) entry {
	return entry{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644, Size: int64(len(text))}, text}
}

func link(kind byte, name, target string) entry {
	return entry{Header: tar.Header{Typeflag: kind, Name: name, Linkname: target, Mode: 0o755}}
}

func tarOf(entries ...entry) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, e := range entries {
		must(0, w.WriteHeader(&e.Header))
		must(io.WriteString(w, e.text))
	}
	must(0, w.Close())
	return out.Bytes()
}

// imageOf has a layer for each text, with it in the file "f".
func imageOf(arch string, texts ...string) v1.Image {
	img := must(mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: arch, Config: v1.Config{User: "web"}}))
	for _, text := range texts {
		img = must(mutate.AppendLayers(img, must(tarball.LayerFromOpener(func() (io.ReadCloser, error) {
			return io.NopCloser(bytes.NewReader(tarOf(file("f", text)))), nil
		}))))
	}
	return img
}

func indexOf(archs ...string) (index v1.ImageIndex) {
	index = empty.Index
	for _, arch := range archs {
		index = mutate.AppendManifests(index, mutate.IndexAddendum{
			Add: imageOf(arch, arch), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}},
		})
	}
	return index
}

func dockerArchive(tag string, img v1.Image) []byte {
	var out bytes.Buffer
	must(0, tarball.Write(must(name.NewTag(tag)), img, &out))
	return out.Bytes()
}

func ociArchive(t *testing.T, index v1.ImageIndex, annotations map[string]string) []byte {
	dir := t.TempDir()
	must(0, must(layout.Write(dir, empty.Index)).AppendIndex(index, layout.WithAnnotations(annotations)))
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	must(0, errors.Join(w.AddFS(os.DirFS(dir)), w.Close()))
	return out.Bytes()
}

// oldDockerArchive has uncompressed layers, and a link for one that repeats.
func oldDockerArchive(layer []byte, digest string) []byte {
	config := string(must(json.Marshal(v1.ConfigFile{RootFS: v1.RootFS{DiffIDs: slices.Repeat([]v1.Hash{must(v1.NewHash(digest))}, 2)}})))
	return tarOf(link(tar.TypeSymlink, "b/layer.tar", "../a/layer.tar"), file("a/layer.tar", string(layer)), file("c.json", config),
		file("manifest.json", `[{"Config":"c.json","RepoTags":["old:1"],"Layers":["b/layer.tar","a/layer.tar"]}]`))
}

func gzipped(data []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	must(w.Write(data))
	must(0, w.Close())
	return out.Bytes()
}

// content returns the file "f" of each of an image's layers.
func content(s *Store, name string) string {
	var texts []string
	for _, digest := range must(s.Get(name)).Layers {
		texts = append(texts, string(must(os.ReadFile(filepath.Join(s.layerDir(digest), "f")))))
	}
	return strings.Join(texts, " ")
}

func count(s *Store, dir string) int { return len(must(os.ReadDir(s.path(dir)))) }

func TestImport(t *testing.T) {
	layer := tarOf(file("f", "old"))
	for _, test := range []struct {
		archive          []byte
		name, as, layers string
	}{
		{dockerArchive("web", imageOf(runtime.GOARCH, "a", "b")), "docker.io/library/web:latest", "web", "a b"},
		{gzipped(dockerArchive("me/web:2", imageOf(runtime.GOARCH, "a"))), "docker.io/me/web:2", "index.docker.io/me/web:2", "a"},
		{oldDockerArchive(layer, digestOf(layer)), "docker.io/library/old:1", "old:1", "old old"},
		{ociArchive(t, indexOf("mips", runtime.GOARCH), map[string]string{fullNameAnnotation: "localhost/web:1", refNameAnnotation: "1"}), "localhost/web:1", "localhost/web:1", runtime.GOARCH},
		{ociArchive(t, indexOf(runtime.GOARCH), map[string]string{refNameAnnotation: "a.test/web:1"}), "a.test/web:1", "a.test/web:1", runtime.GOARCH},
	} {
		s := must(Open(t.TempDir(), nil))
		names, err := s.Import(t.Context(), io.MultiReader(bytes.NewReader(test.archive)))
		if err != nil || !slices.Equal(names, []string{test.name}) {
			t.Fatalf("%s: got %v, %v", test.name, names, err)
		}
		if got := content(s, test.as); got != test.layers || !must(s.Get(test.as)).Imported {
			t.Errorf("%s: got layers %q, want %q, imported", test.name, got, test.layers)
		}
	}
}

func TestBadArchivesLeaveNothing(t *testing.T) {
	named := map[string]string{fullNameAnnotation: "web"}
	good := ociArchive(t, indexOf(runtime.GOARCH), named)
	for message, archive := range map[string][]byte{
		"not a tar file":         []byte("FROM scratch\n"),
		"not an image archive":   tarOf(file("etc/passwd", "")),
		"neither index.json":     nil,
		"cut short":              tarOf(file("a", "a"), file("b", strings.Repeat("b", 5000)))[:3000],
		"is damaged":             bytes.Replace(good, []byte(`"web"}`), []byte(`"bad"}`), 1),
		"no image for linux/":    ociArchive(t, indexOf("mips"), named),
		"it is for linux/mips":   dockerArchive("web", imageOf("mips", "a")),
		"gives no image a name":  ociArchive(t, indexOf(runtime.GOARCH), map[string]string{refNameAnnotation: "1"}),
		"must be lowercase":      ociArchive(t, indexOf(runtime.GOARCH), map[string]string{fullNameAnnotation: "a/Web"}),
		"its content has digest": oldDockerArchive(tarOf(file("f", "changed")), digestOf(nil)),
		"the archive lacks c":    tarOf(link(tar.TypeSymlink, "c", "c"), file("manifest.json", `[{"Config":"c","RepoTags":["a"]}]`)),
	} {
		s := must(Open(t.TempDir(), nil))
		_, err := s.Import(t.Context(), bytes.NewReader(archive))
		wantError(t, err, message)
		if left := len(must(s.List())) + count(s, "layers") + count(s, "tmp"); left > 0 {
			t.Errorf("%s: %d things are left", message, left)
		}
	}
}

func TestNamesAndLayersAreSharedBetweenProcesses(t *testing.T) {
	dir := t.TempDir()
	s := must(Open(dir, nil))
	changes := s.Changes(t.Context())
	var g errgroup.Group
	for tag, top := range map[string]string{"one": "1", "uno": "1", "two": "2", "three": "3"} {
		g.Go(func() error {
			_, err := must(Open(dir, nil)).Import(t.Context(), bytes.NewReader(dockerArchive(tag, imageOf(runtime.GOARCH, "base", top))))
			return err
		})
	}
	must(0, g.Wait())
	<-changes
	want := func(step string, images, layers int) {
		t.Helper()
		if i, l := len(must(s.List())), count(s, "layers"); i != images || l != layers {
			t.Errorf("%s: %d images and %d layers, want %d and %d", step, i, l, images, layers)
		}
	}
	want("imported", 3, 4)
	must(0, s.Remove("uno"))
	want("one of two names removed", 3, 4)
	must(s.Import(t.Context(), bytes.NewReader(dockerArchive("three", imageOf(runtime.GOARCH, "base", "1")))))
	want("a name moved", 2, 3)
	held, err := s.Hold("node", "c", "two")
	must(0, errors.Join(err, s.Remove(held[0].ID[7:19])))
	want("removed while held", 1, 3)
	must(0, s.Release("node", "c"))
	want("released", 1, 2)
	if err := s.Remove("two"); !errors.Is(err, ErrNotFound) {
		t.Errorf("removed twice: %v", err)
	}
}

func TestPackedProgramsRun(t *testing.T) {
	data := t.TempDir()
	must(0, os.WriteFile(filepath.Join(data, "greeting"), []byte("hello"), 0o644))
	spec := PackSpec{Name: "tools", Items: []string{"bash", "busybox", data + ":/srv/data"}}
	var archive, again bytes.Buffer
	must(0, errors.Join(Pack(&archive, spec), Pack(&again, spec)))
	if !bytes.Equal(archive.Bytes(), again.Bytes()) {
		t.Error("packing twice gave different archives")
	}
	s := must(Open(t.TempDir(), nil))
	img := must(s.Get(must(s.Import(t.Context(), &archive))[0]))
	cmd := exec.Command(img.Config.Cmd[0], "-c", "cat /srv/data/greeting; stat -c %a /tmp; id -un")
	cmd.Dir, cmd.Env, cmd.SysProcAttr = "/", img.Config.Env, &syscall.SysProcAttr{Chroot: s.layerDir(img.Layers[0])}
	if out, err := cmd.CombinedOutput(); string(out) != "hello1777\nroot\n" {
		t.Errorf("got %q, %v", out, err)
	}

	must(0, os.Symlink(".", filepath.Join(data, "loop")))
	for message, item := range map[string]string{"no such program": "absent", "no such file": "./absent", "must begin with /": "bash:bin", "contains it": data} {
		wantError(t, Pack(io.Discard, PackSpec{Name: "a", Items: []string{item}}), message)
	}
}
