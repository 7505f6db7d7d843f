package image

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/atomicfile"
	"cluster.local/proa/internal/untar"
)

const (
	parallelLayers = 4
	parallelSyncs  = 32
	maxPadding     = 64 << 20  // bytes after a layer's last entry
	maxWindow      = 128 << 20 // of zstd, as `zstd --long` has it
	maxLayers      = 480       // overlayfs takes 500, and some are ours
)

// source is an image on its way in, from an archive or a registry.
type source struct {
	names   []string
	digests []string
	config  []byte
	layers  []func() (io.ReadCloser, error) // each may be compressed
}

func (s *Store) layerDir(digest string) string {
	return s.path("layers", strings.TrimPrefix(digest, "sha256:"))
}

// withScratch runs f with a temporary folder, while no layer can be deleted.
func (s *Store) withScratch(f func(scratch string) error) error {
	lock, err := s.lock(layersLock, unix.LOCK_SH)
	if err != nil {
		return err
	}
	scratch, err := os.MkdirTemp(s.path("tmp"), "work")
	if err == nil {
		err = errors.Join(f(scratch), os.RemoveAll(scratch))
	}
	return errors.Join(err, lock.Close(), s.collect())
}

// ingest unpacks the layers of src that the store lacks, and describes the image.
func (s *Store) ingest(ctx context.Context, scratch string, src source) (Image, error) {
	var file struct { // Whatever else it holds must cause no error.
		OS, Architecture string
		Config           Config
		RootFS           struct {
			Type    string
			DiffIDs []v1.Hash `json:"diff_ids"`
		}
	}
	if err := json.Unmarshal(src.config, &file); err != nil {
		return Image{}, fmt.Errorf("read its configuration: %w", err)
	}
	if platform := (&v1.Platform{OS: file.OS, Architecture: file.Architecture}); !runsHere(platform) {
		return Image{}, fmt.Errorf("it is for %s, and this machine is linux/%s", platform, runtime.GOARCH)
	}
	if len(file.RootFS.DiffIDs) != len(src.layers) {
		return Image{}, fmt.Errorf("its manifest has %d layers and its configuration %d", len(src.layers), len(file.RootFS.DiffIDs))
	}
	if kind := file.RootFS.Type; kind != "layers" && kind != "" {
		return Image{}, fmt.Errorf("its root has the unknown type %.100q", kind)
	} else if len(src.layers) > maxLayers {
		return Image{}, fmt.Errorf("it has %d layers, and at most %d can be stacked", len(src.layers), maxLayers)
	}
	img := Image{ID: digestOf(src.config), Names: src.names, Digests: src.digests, Config: file.Config}
	for _, id := range file.RootFS.DiffIDs {
		if id.Algorithm != "sha256" {
			return Image{}, fmt.Errorf("layer digest %q is not a SHA-256", id)
		}
		img.Layers = append(img.Layers, id.String())
	}
	sizes := make([]int64, len(img.Layers))
	g, unpacking := errgroup.WithContext(ctx)
	g.SetLimit(parallelLayers)
	for i, digest := range img.Layers {
		g.Go(func() (err error) {
			if err := s.ensureLayer(unpacking, scratch, digest, src.layers[i]); err != nil {
				return fmt.Errorf("layer %d: %w", i+1, err)
			}
			sizes[i], err = treeSize(s.layerDir(digest))
			return err
		})
	}
	if err := g.Wait(); err != nil {
		return Image{}, err
	}
	for _, size := range sizes {
		img.Size += size
	}
	if len(img.Layers) > 1 {
		if err := s.restoreFolders(ctx, scratch, &img); err != nil {
			return Image{}, err
		}
	}
	return img, atomicfile.SyncDir(s.path("layers"))
}

func (s *Store) ensureLayer(ctx context.Context, scratch, digest string, open func() (io.ReadCloser, error)) error {
	if _, err := os.Stat(s.layerDir(digest)); err == nil {
		return nil
	}
	blob, err := open()
	if err != nil {
		return err
	}
	defer blob.Close()
	archive, err := decompress(cancellable{ctx, blob})
	if err != nil {
		return err
	}
	defer archive.Close()
	dir, err := os.MkdirTemp(scratch, "layer")
	if err != nil {
		return err
	}
	sum := sha256.New()
	if err := untar.Layer(dir, io.TeeReader(archive, sum)); err != nil {
		return err
	}
	if _, err := io.Copy(sum, io.LimitReader(archive, maxPadding)); err != nil { // it counts too
		return err
	}
	if got := formatDigest(sum); got != digest {
		return fmt.Errorf("its content has digest %s, and should have %s", got, digest)
	}
	if err := syncTree(dir); err != nil {
		return err
	}
	// If another process got there first, its copy is as good.
	if err := os.Rename(dir, s.layerDir(digest)); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// decompress undoes gzip or zstd, and passes anything else through.
func decompress(r io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(r, 256<<10)
	magic, err := buffered.Peek(4)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	case bytes.HasPrefix(magic, []byte{0x1f, 0x8b}):
		return gzip.NewReader(buffered)
	case bytes.HasPrefix(magic, []byte{0x28, 0xb5, 0x2f, 0xfd}), len(magic) == 4 && magic[0]&0xf0 == 0x50 && string(magic[1:]) == "\x2a\x4d\x18": // or a frame to skip
		decoder, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	}
	return io.NopCloser(buffered), nil
}

// cancellable is a reader that fails once its context has ended.
type cancellable struct {
	ctx context.Context
	r   io.Reader
}

func (c cancellable) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.r.Read(p)
}

func formatDigest(sum hash.Hash) string { return "sha256:" + hex.EncodeToString(sum.Sum(nil)) }

func digestOf(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }

// syncTree makes a tree durable. Syncs made together share journal commits and,
// unlike syncfs, do not wait for what other programs have written.
func syncTree(root string) error {
	var g errgroup.Group
	g.SetLimit(parallelSyncs)
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && (entry.IsDir() || entry.Type().IsRegular()) {
			g.Go(func() error {
				file, err := os.Open(path)
				if err != nil {
					return err
				}
				defer file.Close()
				return file.Sync()
			})
		}
		return err
	})
	return errors.Join(err, g.Wait())
}

func treeSize(root string) (size int64, err error) {
	counted := map[uint64]bool{} // by inode, for hard links
	err = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		var stat unix.Stat_t
		if err := unix.Lstat(path, &stat); err != nil {
			return err
		}
		if !counted[stat.Ino] {
			counted[stat.Ino] = true
			size += stat.Size
		}
		return nil
	})
	return size, err
}
