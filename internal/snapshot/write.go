package snapshot

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/atomicfile"
	"cluster.local/proa/internal/untar"
	"cluster.local/proa/internal/version"
)

// A Writer adds to a snapshot.
type Writer struct {
	ctx     context.Context
	archive *tar.Writer
	own     fs.FileInfo
	dir     string               // for scratch files
	linked  map[[2]uint64]string // the first name of each file that has several
}

// Save makes a snapshot that only its owner can read. It replaces a file only if that is a snapshot too.
func Save(ctx context.Context, path, kind, cluster string, fill func(*Writer) error) error {
	if info, err := os.Lstat(path); err == nil && (!info.Mode().IsRegular() || info.Size() > 0) {
		earlier, err := Open(path)
		if err != nil {
			return fmt.Errorf("%w; it is left as it is", err)
		}
		earlier.Close()
	}
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+"-")
	if err != nil {
		return fmt.Errorf("make %s: %w", path, errors.Unwrap(err))
	}
	defer os.Remove(file.Name())
	defer file.Close()
	if err := write(ctx, file, Manifest{kind, cluster, time.Now().UTC(), version.Proa()}, fill); err != nil {
		return err
	}
	if err := file.Sync(); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	return atomicfile.SyncDir(filepath.Dir(path))
}

func write(ctx context.Context, file *os.File, manifest Manifest, fill func(*Writer) error) error {
	digest := sha256.New()
	out := io.MultiWriter(file, digest)
	_, signErr := fmt.Fprintf(out, signature, format)
	own, statErr := file.Stat()
	packed, err := zstd.NewWriter(out, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false))
	if err := errors.Join(signErr, statErr, err, json.NewEncoder(out).Encode(manifest)); err != nil {
		return err
	}
	w := &Writer{ctx, tar.NewWriter(packed), own, filepath.Dir(file.Name()), map[[2]uint64]string{}}
	if err = fill(w); err == nil {
		err = w.archive.Close()
	}
	if closeErr := packed.Close(); err != nil {
		return err
	} else if closeErr != nil {
		return closeErr
	}
	_, err = file.Write(digest.Sum(nil))
	return err
}

// AddObjects adds what export writes.
func (w *Writer) AddObjects(export func(context.Context, io.Writer) error) error {
	spool, err := os.CreateTemp(w.dir, ".objects-") // The archive wants the size first.
	if err != nil {
		return err
	}
	defer spool.Close()
	if err := errors.Join(os.Remove(spool.Name()), export(w.ctx, spool)); err != nil {
		return err
	}
	size, err := spool.Seek(0, io.SeekCurrent)
	if err == nil {
		err = w.archive.WriteHeader(&tar.Header{Name: ObjectsFile, Size: size, Mode: 0o600, Uid: os.Geteuid(), Gid: os.Getegid()})
	}
	if err == nil {
		_, err = io.Copy(w.archive, io.NewSectionReader(spool, 0, size))
	}
	return err
}

// Add adds what is at a path below root, if anything is, less the paths to skip. It follows no link.
func (w *Writer) Add(root, path string, skip ...string) error {
	dir, err := os.OpenRoot(root)
	if err != nil {
		return err
	}
	defer dir.Close()
	return w.add(dir, path, skip)
}

func (w *Writer) add(root *os.Root, path string, skip []string) error {
	info, err := root.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && (slices.Contains(skip, path) || info.Mode().Type() == fs.ModeSocket || os.SameFile(info, w.own)) {
		return nil
	} else if err = errors.Join(err, context.Cause(w.ctx)); err != nil {
		return err
	}
	header, err := w.describe(root, path, info)
	if err == nil {
		err = w.archive.WriteHeader(header)
	}
	if err != nil || header.Size == 0 && !info.IsDir() {
		return err
	}
	file, err := root.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	if !info.IsDir() {
		if _, err := io.CopyN(w.archive, file, header.Size); err != nil {
			return fmt.Errorf("copy %s: %w", path, err)
		}
		return nil
	}
	names, err := file.Readdirnames(0)
	for i := 0; i < len(names) && err == nil; i++ {
		err = w.add(root, filepath.Join(path, names[i]), skip)
	}
	return err
}

func (w *Writer) describe(root *os.Root, path string, info fs.FileInfo) (*tar.Header, error) {
	target, _ := root.Readlink(path) // empty unless it is a link
	header, err := tar.FileInfoHeader(nameless{info}, target)
	if err != nil {
		return nil, err
	}
	header.Name, header.Format, header.AccessTime, header.ChangeTime = path, tar.FormatPAX, time.Time{}, time.Time{}
	if stat := info.Sys().(*syscall.Stat_t); info.Mode().IsRegular() && stat.Nlink > 1 {
		if first, seen := w.linked[[2]uint64{stat.Dev, stat.Ino}]; seen {
			header.Typeflag, header.Linkname, header.Size = tar.TypeLink, first, 0
			return header, nil
		}
		w.linked[[2]uint64{stat.Dev, stat.Ino}] = path
	}
	header.PAXRecords = attributes(filepath.Join(root.Name(), path))
	return header, nil
}

// nameless spares the look-up of owners' names, which are the host's and not a container's.
type nameless struct{ fs.FileInfo }

func (nameless) Uname() (string, error) { return "", nil }
func (nameless) Gname() (string, error) { return "", nil }

func attributes(path string) map[string]string {
	if size, _ := unix.Llistxattr(path, nil); size <= 0 { // The file system may have none.
		return nil
	}
	records, buf := map[string]string{}, make([]byte, 64<<10) // the kernel's limit
	size, _ := unix.Llistxattr(path, buf)
	for name := range strings.SplitSeq(string(buf[:max(size, 0)]), "\x00") {
		if n, err := unix.Lgetxattr(path, name, buf); err == nil {
			records[untar.XattrRecord+name] = string(buf[:n])
		}
	}
	return records
}
