// Package image keeps container images as unpacked layers, ready for overlayfs.
//
// Several processes may use one store at once. Its folder holds:
//
//	index.json      every image; replaced atomically, under index.lock
//	layers/HEX      a layer, named by the digest of its uncompressed archive
//	holds/OWNER/ID  the layers that one container stands on
//	tmp/            work in progress
//
// A layer is verified and on disk before it gets its name, and all of an image's
// layers have names before the index lists it, so nothing partial is ever used.
// Whoever is about to refer to a layer shares layers.lock; only its sole holder
// deletes layers, and only those that no image and no hold refers to.
package image

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/atomicfile"
	"cluster.local/proa/internal/node/diskuse"
)

// ErrNotFound is returned for an image that is not in the store, or not in its registry.
var ErrNotFound = errors.New("not found")

const (
	indexFile  = "index.json"
	indexLock  = "index.lock"
	layersLock = "layers.lock"
)

// Image describes a stored image. Its slices are shared: do not change them.
type Image struct {
	ID       string   // digest of its configuration
	Names    []string // full references that it was imported or pulled as
	Digests  []string // REPOSITORY@DIGEST of the manifests that it came from
	Size     int64    // bytes in its files
	Imported bool     // it came from an archive, not a registry
	Layers   []string // digests, lowest first
	Config   Config
}

// Config is what an image says about running it.
type Config struct {
	User       string
	Env        []string
	Entrypoint []string
	Cmd        []string
	WorkingDir string
	StopSignal string
	Volumes    map[string]struct{} `json:",omitempty"` // folders that stay writable
}

// Store is a folder of images.
type Store struct {
	// RegistriesFile is read at each pull: see ReadRegistries. Set it before the first.
	RegistriesFile string

	dir   string
	dial  func(ctx context.Context, network, addr string) (net.Conn, error)
	stall time.Duration

	mu     sync.Mutex
	index  []byte // the file that images was decoded from
	images []Image
	spaces map[string]diskuse.Space // of layers, which never change

	builtIn struct {
		sync.Mutex
		id string // of the image that this process made
	}
}

// Open returns the store in dir, which it makes if need be.
// Registries are reached through dial, or directly if dial is nil.
func Open(dir string, dial func(ctx context.Context, network, addr string) (net.Conn, error)) (*Store, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	// Layers hold setuid programs and devices, so only root may enter.
	for _, sub := range []string{"layers", "holds", "tmp"} {
		if err := os.MkdirAll(filepath.Join(dir, sub), 0o700); err != nil {
			return nil, fmt.Errorf("open image store: %w", err)
		}
	}
	if dial == nil {
		dial = (&net.Dialer{Timeout: 30 * time.Second}).DialContext
	}
	return &Store{dir: dir, dial: dial, stall: stallLimit}, nil
}

func (s *Store) path(elem ...string) string { return filepath.Join(s.dir, filepath.Join(elem...)) }

// List returns every image.
func (s *Store) List() ([]Image, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	index, err := os.ReadFile(s.path(indexFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if !bytes.Equal(index, s.index) {
		var images []Image
		if err := json.Unmarshal(index, &images); err != nil {
			return nil, fmt.Errorf("read %s: %w", s.path(indexFile), err)
		}
		s.index, s.images = index, images
	}
	return slices.Clone(s.images), nil
}

// Space returns the folder of the layers, and what they take.
func (s *Store) Space() (dir string, total diskuse.Space, err error) {
	layers, err := os.ReadDir(s.path("layers"))
	s.mu.Lock()
	known := s.spaces
	s.mu.Unlock()
	spaces := map[string]diskuse.Space{}
	for _, layer := range layers {
		space, ok := known[layer.Name()]
		if !ok {
			space = diskuse.Of(s.path("layers", layer.Name()))
		}
		spaces[layer.Name()] = space
		total.Add(space)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.spaces = spaces
	return s.path("layers"), total, err
}

// Get returns the image with the given name, digest reference or ID.
// An ID may be cut to twelve digits.
func (s *Store) Get(nameOrID string) (Image, error) {
	images, err := s.List()
	if err != nil {
		return Image{}, err
	}
	i, _, err := find(images, nameOrID)
	if err != nil {
		return Image{}, err
	}
	return images[i], nil
}

// find locates an image, and returns which of its Names matched, if one did.
func find(images []Image, nameOrID string) (index int, matched string, err error) {
	if digits := strings.TrimPrefix(nameOrID, "sha256:"); len(digits) >= 12 {
		if i := slices.IndexFunc(images, func(img Image) bool { return strings.HasPrefix(img.ID, "sha256:"+digits) }); i >= 0 {
			return i, "", nil
		}
	}
	if full, err := Normalize(nameOrID); err == nil {
		for i, img := range images {
			if slices.Contains(img.Names, full) {
				return i, full, nil
			}
			if slices.Contains(img.Digests, full) {
				return i, "", nil
			}
		}
	}
	return 0, "", fmt.Errorf("image %q: %w", nameOrID, ErrNotFound)
}

// Remove drops one name of an image, or all of them when given its ID. An image
// goes with its last name; its layers stay while a container holds them.
func (s *Store) Remove(nameOrID string) error {
	err := s.update(func(images []Image) ([]Image, error) {
		i, name, err := find(images, nameOrID)
		if err != nil {
			return nil, err
		}
		if name == "" {
			return slices.Delete(images, i, i+1), nil
		}
		return withoutNames(images, []string{name}), nil
	})
	if err != nil {
		return err
	}
	return s.collect()
}

// add lists images whose layers are in place, taking their names from any others.
func (s *Store) add(added ...Image) error {
	return s.update(func(images []Image) ([]Image, error) {
		for _, img := range added {
			if i := slices.IndexFunc(images, func(old Image) bool { return old.ID == img.ID }); i >= 0 {
				img.Names = union(images[i].Names, img.Names)
				img.Digests = union(images[i].Digests, img.Digests)
				img.Imported = img.Imported || images[i].Imported
			}
			images = append(withoutNames(images, img.Names), img)
		}
		return images, nil
	})
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// withoutNames drops the names, and the images that are left with none.
func withoutNames(images []Image, names []string) []Image {
	var kept []Image
	for _, img := range images {
		img.Names = slices.DeleteFunc(slices.Clone(img.Names), func(name string) bool { return slices.Contains(names, name) })
		if len(img.Names) > 0 {
			kept = append(kept, img)
		}
	}
	return kept
}

func (s *Store) update(change func([]Image) ([]Image, error)) error {
	lock, err := s.lock(indexLock, unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer lock.Close()
	images, err := s.List()
	if err != nil {
		return err
	}
	if images, err = change(images); err != nil {
		return err
	}
	index, err := json.Marshal(images)
	if err != nil {
		return err
	}
	return atomicfile.Write(s.path(indexFile), index, 0o600)
}

// fileLock is a lock between processes.
type fileLock struct{ file *os.File }

// Close unlocks explicitly, because a child between fork and exec shares the descriptor.
func (l fileLock) Close() error {
	return errors.Join(unix.Flock(int(l.file.Fd()), unix.LOCK_UN), l.file.Close())
}

func (s *Store) lock(name string, how int) (fileLock, error) {
	file, err := os.OpenFile(s.path(name), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return fileLock{}, err
	}
	if err := unix.Flock(int(file.Fd()), how); err != nil {
		file.Close()
		return fileLock{}, fmt.Errorf("lock %s: %w", file.Name(), err)
	}
	return fileLock{file}, nil
}

// Preserve keeps every layer from being deleted, until the result is closed.
func (s *Store) Preserve() (io.Closer, error) { return s.lock(layersLock, unix.LOCK_SH) }

// Changes returns a channel that receives when any process adds or removes an
// image, until ctx ends. Changes that come together may be merged. If the kernel
// refuses the watch, the channel stays silent.
func (s *Store) Changes(ctx context.Context) <-chan struct{} {
	changes := make(chan struct{}, 1)
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return changes
	}
	events := os.NewFile(uintptr(fd), "inotify")
	// Only the index is ever renamed into this folder.
	if _, err := unix.InotifyAddWatch(fd, s.dir, unix.IN_MOVED_TO); err != nil {
		events.Close()
		return changes
	}
	context.AfterFunc(ctx, func() { events.Close() })
	go func() {
		for buf := make([]byte, 4096); ; {
			if _, err := events.Read(buf); err != nil {
				return
			}
			select {
			case changes <- struct{}{}:
			default:
			}
		}
	}()
	return changes
}
