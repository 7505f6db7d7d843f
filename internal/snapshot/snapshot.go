// Package snapshot keeps a copy of a cluster in one file.
//
//	proa snapshot FORMAT    a line
//	{"cluster": ...}        a line: the Manifest
//	a tar archive, compressed by zstd
//	the SHA-256 of all that, in 32 bytes
//
// The archive has the store's export as ObjectsFile, and files under their paths in
// the data directory. A file gets its name only once it is whole and on disk, and
// nothing is read from one until all of it has been checked.
package snapshot

import (
	"archive/tar"
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"

	"cluster.local/proa/internal/untar"
)

const (
	// Suffix ends the names of the snapshots that proa names.
	Suffix = ".snapshot"
	// ObjectsFile is the store's export.
	ObjectsFile = "objects"

	format    = 1
	signature = "proa snapshot %d\n"
	maxHeader = 64 << 10
	maxWindow = 64 << 20
)

// What a snapshot holds.
const (
	Whole = "cluster" // a local cluster's data directory
	Store = "store"   // one server's objects, keys and configuration
)

// ErrMissing reports that there is no such file.
var ErrMissing = errors.New("there is no snapshot")

// Path takes a word with a dot or a slash for a file, and any other for a name in dir.
func Path(dir, word string) string {
	if strings.ContainsAny(word, "./") {
		return word
	}
	return filepath.Join(dir, word+Suffix)
}

// A Manifest says what a snapshot is of.
type Manifest struct {
	Kind    string    `json:"kind"`
	Cluster string    `json:"cluster"` // its name, or the server's
	Created time.Time `json:"created"`
	Proa    string    `json:"proa"` // the version that saved it
}

// A File is an open snapshot.
type File struct {
	Manifest
	Size   int64
	file   *os.File
	header int64
}

// Open reads only the manifest.
func Open(path string) (*File, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w %s; `proa snapshot ls` lists those with a name", ErrMissing, path)
	} else if err != nil {
		return nil, err
	}
	f := &File{file: file}
	if err := f.readHeader(); err != nil {
		file.Close()
		return nil, fmt.Errorf("%s %w", path, err)
	}
	return f, nil
}

func (f *File) readHeader() error {
	info, err := f.file.Stat()
	if err != nil {
		return fmt.Errorf("cannot be read: %w", err)
	}
	lines := bufio.NewReader(io.LimitReader(f.file, maxHeader))
	first, _ := lines.ReadString('\n') // What is cut short does not parse.
	second, _ := lines.ReadBytes('\n')
	f.Size, f.header = info.Size(), int64(len(first)+len(second))
	var stored int
	if _, err := fmt.Sscanf(first, signature, &stored); err != nil || stored < 1 {
		return errors.New("is not a snapshot of proa's")
	} else if stored > format {
		return fmt.Errorf("has format %d, and this proa reads only up to %d; use a newer proa", stored, format)
	} else if json.Unmarshal(second, &f.Manifest) != nil || f.Size < f.header+sha256.Size {
		return errDamaged
	}
	return nil
}

var errDamaged = errors.New("is damaged or cut short; nothing was changed")

// Close closes the file.
func (f *File) Close() { f.file.Close() }

// Verify reads all of the file.
func (f *File) Verify() error {
	digest, want := sha256.New(), make([]byte, sha256.Size)
	_, readErr := io.Copy(digest, io.NewSectionReader(f.file, 0, f.Size-sha256.Size))
	_, sumErr := f.file.ReadAt(want, f.Size-sha256.Size)
	if err := errors.Join(readErr, sumErr); err != nil {
		return err
	} else if !bytes.Equal(digest.Sum(nil), want) {
		return fmt.Errorf("%s %w", f.file.Name(), errDamaged)
	}
	return nil
}

// Extract writes a snapshot that has been verified into a new folder, in the place of any that is there.
func (f *File) Extract(dir string) error {
	if err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700)); err != nil {
		return err
	}
	content, err := zstd.NewReader(io.NewSectionReader(f.file, f.header, f.Size-f.header-sha256.Size), zstd.WithDecoderMaxWindow(maxWindow))
	if err != nil {
		return err
	}
	defer content.Close()
	if err := untar.Verbatim(dir, tar.NewReader(content)); err != nil {
		return fmt.Errorf("%s: %w", f.file.Name(), err)
	}
	return nil
}
