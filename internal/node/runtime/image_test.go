package runtime_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/untar"
)

func (n *node) add(tag string, img v1.Image) {
	var archive bytes.Buffer
	n.check(tarball.Write(must(name.NewTag(tag)), img, &archive))
	must(n.cfg.Images.Import(n.ctx, &archive))
}

func busyboxImage(t *testing.T) v1.Image {
	dir := t.TempDir()
	must(0, untar.Layer(dir, bytes.NewReader(busyboxArchive())))
	index := must(layout.ImageIndexFromPath(dir))
	return must(index.Image(must(index.IndexManifest()).Manifests[0].Digest))
}

func TestAnImagesVolumesStayWritableInAReadOnlyRoot(t *testing.T) {
	n, delegated := withHandler(t, "runc")
	n.add("localhost/volumes:1", must(mutate.Config(busyboxImage(t), v1.Config{Volumes: map[string]struct{}{
		"/data/db": {}, "/etc": {}, "/var/run": {}, "/": {}, "/etc/passwd": {},
	}})))
	for _, pod := range []string{n.pod(), delegated()} {
		id := n.run(pod, `for dir in /data/db /etc /run / /data /bin; do touch $dir/new 2>/dev/null && echo $dir; done; head -c4 /etc/passwd; cat /etc/hostname`,
			security(&sc{ReadonlyRootfs: true}), func(c *cri.ContainerConfig) { c.Image.Image = "localhost/volumes:1" })
		equal(t, "output", n.output(id), "/data/db\n/etc\n/run\nrootpod")
	}
}

func TestEvenAnEmptyImageHasASize(t *testing.T) {
	n := newNode(t)
	n.add("localhost/empty:1", empty.Image)
	answer := must(n.ImageStatus(n.ctx, &cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: "localhost/empty:1"}}))
	equal(t, "size", answer.Image.Size, 1)
}

func TestTheConsoleIsTheContainersTerminal(t *testing.T) {
	n := newNode(t)
	id := n.run(n.pod(), `test -c /dev/console && echo heard >/dev/console`, func(c *cri.ContainerConfig) { c.Tty = true })
	equal(t, "output", strings.TrimSpace(n.output(id)), "heard")
}
