package image

import (
	"archive/tar"
	"bytes"
	"context"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"cluster.local/proa/internal/untar"
)

// A layer may hold tmp/file and say nothing of tmp, which then stays as the layers below made
// it. But overlayfs shows a folder as its highest layer has it, and a layer is shared by images
// that differ below it. So such an image gets one more layer, of only those folders.

// restoreFolders adds that layer, if the image needs it.
func (s *Store) restoreFolders(ctx context.Context, scratch string, img *Image) error {
	stated, hidden := map[string]*tar.Header{}, map[string]bool{}
	for _, digest := range img.Layers {
		if err := noteFolders(s.layerDir(digest), stated, hidden); err != nil {
			return err
		}
	}
	var layer bytes.Buffer
	archive, wanted := tar.NewWriter(&layer), map[string]bool{}
	for name := range hidden {
		if h := stated[name]; h != nil && (h.Mode != 0o755 || h.Uid != 0 || h.Gid != 0) {
			for ; name != "."; name = filepath.Dir(name) { // This layer would hide those above it too.
				wanted[name] = true
			}
		}
	}
	if len(wanted) == 0 {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		if h := stated[name]; h != nil {
			if err := archive.WriteHeader(h); err != nil {
				return err
			}
		}
	}
	if err := archive.Close(); err != nil {
		return err
	}
	digest := digestOf(layer.Bytes())
	img.Layers = append(img.Layers, digest)
	return s.ensureLayer(ctx, scratch, digest, func() (io.ReadCloser, error) { return io.NopCloser(&layer), nil })
}

// noteFolders brings up to date what was last stated of each folder, and whether a layer has since only implied it.
func noteFolders(root string, stated map[string]*tar.Header, hidden map[string]bool) error {
	forgetBelow := func(name string) {
		maps.DeleteFunc(stated, func(other string, _ *tar.Header) bool { return strings.HasPrefix(other, name+"/") })
	}
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		name, below := strings.CutPrefix(path, root+"/")
		if err != nil || !below {
			return err
		}
		if !entry.IsDir() {
			if stated[name] != nil || hidden[name] {
				forgetBelow(name)
				delete(stated, name)
				delete(hidden, name)
			}
			return nil
		}
		info, err := os.Lstat(path)
		if err != nil {
			return err
		}
		if untar.Opaque(path) {
			forgetBelow(name)
		}
		if untar.Implied(info) {
			hidden[name] = true
			return nil
		}
		stat := info.Sys().(*syscall.Stat_t)
		stated[name] = &tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: int64(stat.Mode & 0o7777), Uid: int(stat.Uid), Gid: int(stat.Gid), ModTime: info.ModTime().Truncate(time.Second)}
		delete(hidden, name)
		return nil
	})
}
