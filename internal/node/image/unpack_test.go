package image

import (
	"archive/tar"
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"cluster.local/proa/internal/untar"
)

func TestUnpackKeepsMetadataAndConvertsWhiteouts(t *testing.T) {
	root := t.TempDir()
	dir, program := link(tar.TypeDir, "bin/", ""), file("bin/a", "program")
	dir.ModTime = time.Unix(1000, 0)
	program.Mode, program.Uid, program.Gid = 0o4750, 7, 8
	program.PAXRecords = map[string]string{untar.XattrRecord + "user.note": "kept", untar.XattrRecord + "trusted.overlay.redirect": "/etc"}
	must(0, untar.Layer(root, bytes.NewReader(tarOf(
		dir, program, link(tar.TypeLink, "bin/b", "bin/a"), link(tar.TypeSymlink, "sbin", "/bin"), file("sbin/c", "through"),
		file("etc/.wh.gone", ""), file("var/.wh..wh..opq", ""), file(".wh.opt", ""), link(tar.TypeDir, "opt/", ""),
	))))
	stat := func(name string) (s unix.Stat_t) {
		must(0, unix.Lstat(filepath.Join(root, name), &s))
		return s
	}
	xattr := func(name, key string) string {
		value := make([]byte, 64)
		n, _ := unix.Lgetxattr(filepath.Join(root, name), key, value)
		return string(value[:max(n, 0)])
	}
	for what, ok := range map[string]bool{
		"owner and mode":    stat("bin/a").Uid == 7 && stat("bin/a").Gid == 8 && stat("bin/a").Mode&0o7777 == 0o4750,
		"hard link":         stat("bin/a").Ino == stat("bin/b").Ino,
		"through a link":    stat("bin/c").Size == 7,
		"folder's time":     stat("bin").Mtim.Sec == 1000,
		"implied folder":    stat("etc").Mode&0o777 == 0o755,
		"attribute":         xattr("bin/a", "user.note") == "kept",
		"trusted attribute": xattr("bin/a", "trusted.overlay.redirect") == "",
		"whiteout":          stat("etc/gone").Mode&unix.S_IFMT == unix.S_IFCHR && stat("etc/gone").Rdev == 0,
		"opaque folder":     xattr("var", "trusted.overlay.opaque") == "y",
		"replaced folder":   xattr("opt", "trusted.overlay.opaque") == "y",
	} {
		if !ok {
			t.Errorf("wrong: %s", what)
		}
	}
}

func TestNoEntryReachesOutsideItsRoot(t *testing.T) {
	outside := t.TempDir()
	root, witness := filepath.Join(outside, "root"), filepath.Join(outside, "witness")
	must(0, os.WriteFile(witness, []byte("safe"), 0o600))
	var before, after unix.Stat_t
	must(0, unix.Stat(witness, &before))
	paths := rapid.SampledFrom([]string{"a", "b", "a/b", "a/witness", "a/.wh.witness", "a/.wh...", ".wh...", "..", "../witness", "../new", outside, witness})
	rapid.Check(t, func(t *rapid.T) {
		must(0, os.Mkdir(root, 0o755))
		defer os.RemoveAll(root)
		var entries []entry
		for range 4 {
			kind := rapid.SampledFrom([]byte{tar.TypeSymlink, tar.TypeLink, tar.TypeDir, tar.TypeReg}).Draw(t, "kind")
			entries = append(entries, link(kind, paths.Draw(t, "name"), paths.Draw(t, "target")))
		}
		_ = untar.Layer(root, bytes.NewReader(tarOf(entries...))) // refusing is as good
		must(0, unix.Stat(witness, &after))
		if after != before || len(must(os.ReadDir(outside))) != 2 {
			t.Fatal("something outside the root changed")
		}
	})
}
