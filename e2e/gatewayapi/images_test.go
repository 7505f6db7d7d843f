package gatewayapi

import (
	"archive/tar"
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// importImages gives every node the images that the suite's manifests name.
func importImages(t *testing.T) {
	basic, mesh := imageOf(t, "echo-basic", "echo-basic"), imageOf(t, "meshecho", "client")
	images := map[name.Tag]v1.Image{}
	for suffix, image := range map[string]v1.Image{
		"gateway-api/echo-basic:v1.5.1": basic, "gateway-api/echo-basic:v1.6.0-dev.2": basic, "gateway-api/echo-basic:v1.6.0-dev.3": basic,
		"gateway-api/echo-advanced:v1.5.1": mesh,
		"coredns/coredns:v1.12.2":          basic, // Its pod must run, but only the tests of UDP talk to it.
	} {
		tag, err := name.NewTag("registry.k8s.io/" + suffix)
		must(t, err)
		images[tag] = image
	}
	archive := filepath.Join(t.TempDir(), "images.tar")
	must(t, tarball.MultiWriteToFile(archive, images))
	if output, err := exec.Command(filepath.Join(*programs, "proa"), "image", "import", "--data-dir", *dataDir, archive).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
}

// imageOf returns an image whose entry point is a program, installed under another name.
func imageOf(t *testing.T, program, as string) v1.Image {
	content, err := os.ReadFile(filepath.Join(*programs, program))
	must(t, err)
	var layer bytes.Buffer
	files := tar.NewWriter(&layer)
	must(t, files.WriteHeader(&tar.Header{Name: as, Mode: 0o755, Size: int64(len(content))}))
	_, err = files.Write(content)
	must(t, err)
	must(t, files.Close())
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"}, Config: v1.Config{Entrypoint: []string{"/" + as}, Env: []string{"PATH=/"}},
	})
	must(t, err)
	image, err = mutate.AppendLayers(image, static.NewLayer(layer.Bytes(), types.DockerUncompressedLayer))
	must(t, err)
	return image
}
