package runtime_test

import (
	"archive/tar"
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// importImage adds an image with a layer for each list of entries, which are NAME, NAME=TEXT or NAME->TARGET.
func (n *node) importImage(tag string, layers ...[]string) {
	img := empty.Image
	for _, entries := range layers {
		var layer bytes.Buffer
		w := tar.NewWriter(&layer)
		for _, entry := range entries {
			file, text, _ := strings.Cut(entry, "=")
			header := &tar.Header{Name: file, Mode: 0o755, Size: int64(len(text))}
			if link, target, ok := strings.Cut(entry, "->"); ok {
				header = &tar.Header{Name: link, Typeflag: tar.TypeSymlink, Linkname: target}
			}
			n.check(w.WriteHeader(header))
			must(io.WriteString(w, text))
		}
		n.check(w.Close())
		img = must(mutate.AppendLayers(img, must(tarball.LayerFromOpener(func() (io.ReadCloser, error) {
			return io.NopCloser(bytes.NewReader(layer.Bytes())), nil
		}))))
	}
	var archive bytes.Buffer
	n.check(tarball.Write(must(name.NewTag(tag)), img, &archive))
	must(n.cfg.Images.Import(n.ctx, &archive))
}

func imageVolume(image, subPath string) edit {
	return mount(&cri.Mount{Image: &cri.ImageSpec{Image: image}, ImageSubPath: subPath, ContainerPath: "/v", Readonly: true})
}

func TestImageVolumes(t *testing.T) {
	n := newNode(t)
	outside := t.TempDir()
	n.check(os.WriteFile(filepath.Join(outside, "witness"), nil, 0o644))
	n.importImage("data",
		[]string{"a/gone", "a/kept=low", "b/hidden", "absolute->/a", "up->../../../../a", "host->" + outside, "climb->../../../../../../../.." + outside},
		[]string{"a/.wh.gone", "a/new=high", "b/.wh..wh..opq", "b/shown"})
	pod := n.pod()
	for subPath, want := range map[string]string{"a": "kept new", "b": "shown", "absolute": "kept new", "up": "kept new", "a/new": "/v", "": "a absolute b climb host up"} {
		equal(t, "sub-path "+subPath, n.output(n.run(pod, "ls /v | xargs", imageVolume("data", subPath))), want)
	}
	equal(t, "writing", n.output(n.run(pod, "touch /v/x 2>&1", imageVolume("data", ""))), "touch: /v/x: Read-only file system")
	for subPath, message := range map[string]string{"host": "the image has no host", "climb": "the image has no climb", "a/gone": "the image has no", "../x": "stay inside the image"} {
		_, err := n.tryRun(pod, "ls /v", imageVolume("data", subPath))
		wantError(t, err, message)
	}

	c := must(n.tryCreate(pod, "cat /v/kept", imageVolume("data", "a")))
	n.check(n.cfg.Images.Remove("data"))
	must(n.StartContainer(n.ctx, &cri.StartContainerRequest{ContainerId: c}))
	equal(t, "after the image's removal", n.output(c), "low")
}

func TestMountFlags(t *testing.T) {
	n := newNode(t)
	volume, pod := t.TempDir(), n.pod()
	below := filepath.Join(volume, "below")
	n.check(os.Mkdir(below, 0o755))
	n.check(unix.Mount("tmpfs", below, "tmpfs", 0, ""))
	defer func() { n.check(unix.Unmount(below, unix.MNT_DETACH)) }()
	n.check(os.WriteFile(filepath.Join(volume, "script"), []byte("#!/bin/sh\n"), 0o755))
	const script = `touch /v/x 2>/dev/null && echo top; touch /v/below/x 2>/dev/null && echo below; /v/script 2>/dev/null && echo run`
	for want, m := range map[string]*cri.Mount{
		"below\nrun": {Readonly: true}, "run": {Readonly: true, RecursiveReadOnly: true}, "top\nbelow": {MountOptions: []string{"noexec"}},
	} {
		m.HostPath, m.ContainerPath = volume, "/v"
		equal(t, m.String(), n.output(n.run(pod, script, mount(m))), want)
	}
	for message, m := range map[string]*cri.Mount{
		"must be read-only":     {RecursiveReadOnly: true},
		"not one of noexec":     {MountOptions: []string{"suid"}},
		"not on a shared mount": {Propagation: cri.MountPropagation_PROPAGATION_BIDIRECTIONAL},
	} {
		m.HostPath, m.ContainerPath = volume, "/v"
		_, err := n.tryCreate(pod, "true", mount(m))
		wantError(t, err, message)
	}
}
