package image

import (
	"archive/tar"
	"bytes"
	"errors"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/untar"
)

// An archive's documents are fuzzed around sound layers. FuzzLayer has those.
func FuzzImport(f *testing.F) {
	layer := tarOf(file("f", "a"))
	digest, blob := digestOf(layer), "blobs/sha256/"+strings.TrimPrefix(digestOf(layer), "sha256:")
	config := `{"config":{"Env":["a=b"]},"rootfs":{"type":"layers","diff_ids":["` + digest + `"]}}`
	f.Add(`[{"Config":"@config","RepoTags":["a:1"],"Layers":["`+blob+`"]}]`, "", "", config)
	f.Add("", `{"manifests":[{"digest":"@manifest","annotations":{"`+fullNameAnnotation+`":"a:1"}}]}`, `{"config":{"digest":"@config"},"layers":[{"digest":"`+digest+`"}]}`, config)
	f.Fuzz(func(t *testing.T, docker, index, manifest, config string) {
		pathOf := func(text string) string { return "blobs/" + strings.Replace(digestOf([]byte(text)), ":", "/", 1) }
		manifest = strings.ReplaceAll(manifest, "@config", digestOf([]byte(config)))
		s := must(Open(t.TempDir(), nil))
		names, err := s.Import(t.Context(), bytes.NewReader(tarOf(
			file(blob, string(layer)), file(pathOf(config), config), file(pathOf(manifest), manifest),
			file("manifest.json", strings.ReplaceAll(docker, "@config", pathOf(config))),
			file("index.json", strings.ReplaceAll(index, "@manifest", digestOf([]byte(manifest)))),
		)))
		if (err == nil) != (len(must(s.List())) > 0) || count(s, "tmp") > 0 {
			t.Fatalf("the store has %v after %v", must(s.List()), err)
		}
		for _, name := range names {
			if _, err := s.Get(name); err != nil {
				t.Fatal(err)
			}
		}
	})
}

func FuzzArchive(f *testing.F) {
	seed := tarOf(link(tar.TypeSymlink, "manifest.json", "a"), file("a", "[]"))
	f.Add(seed)
	f.Add(gzipped(seed))
	f.Fuzz(func(t *testing.T, data []byte) {
		a, err := spool(bytes.NewReader(data), filepath.Join(t.TempDir(), "archive"))
		if err != nil {
			return
		}
		defer a.content.Close()
		if sources, err := a.sources(); err == nil && len(sources) == 0 {
			t.Fatal("no image, and no reason")
		}
	})
}

// Each three bytes are an entry. Its paths are too short to climb out of the test's folder, whatever the unpacker does.
func FuzzLayer(f *testing.F) {
	f.Add([]byte{0, 0x01, 0x30, 3, 0x51, 0, 1, 0x02, 0x15, 2, 0x61, 0})
	f.Fuzz(func(t *testing.T, plan []byte) {
		const mostEntries = 6
		outside := filepath.Join(t.TempDir(), strings.Repeat("d/", 2*mostEntries))
		root, witness := filepath.Join(outside, "root"), filepath.Join(outside, "witness")
		must(0, errors.Join(os.MkdirAll(root, 0o755), os.WriteFile(witness, nil, 0o600)))
		var before, after unix.Stat_t
		must(0, unix.Stat(witness, &before))
		words := []string{"", "a", "b", "..", ".", "witness", ".wh.a", ".wh.witness", ".wh..wh..opq", ".wh...", outside}
		pathOf := func(b byte) string { return path.Join(words[int(b&15)%len(words)], words[int(b>>4)%len(words)]) }
		var entries []entry
		for ; len(plan) >= 3 && len(entries) < mostEntries; plan = plan[3:] {
			kinds := []byte{tar.TypeSymlink, tar.TypeLink, tar.TypeDir, tar.TypeReg, tar.TypeFifo}
			entries = append(entries, link(kinds[int(plan[0])%len(kinds)], pathOf(plan[1]), pathOf(plan[2])))
		}
		_ = untar.Layer(root, bytes.NewReader(tarOf(entries...))) // Refusing is as good.
		if must(0, unix.Stat(witness, &after)); after != before || len(must(os.ReadDir(outside))) != 2 {
			t.Fatal("something outside the root changed")
		}
	})
}
