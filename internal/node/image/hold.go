package image

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Hold returns images, in the order named. Their layers stay, even if they are
// removed, until Release is called with the same owner and id.
func (s *Store) Hold(owner, id string, namesOrIDs ...string) ([]Image, error) {
	lock, err := s.lock(layersLock, unix.LOCK_SH)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	images := make([]Image, len(namesOrIDs))
	var layers []string
	for i, name := range namesOrIDs {
		if images[i], err = s.Get(name); err != nil {
			return nil, err
		}
		layers = append(layers, images[i].Layers...)
	}
	if err := os.MkdirAll(s.path("holds", owner), 0o700); err != nil {
		return nil, err
	}
	// Not synced: no container outlives a power cut.
	return images, os.WriteFile(s.path("holds", owner, id), []byte(strings.Join(layers, "\n")), 0o600)
}

// Folders returns the folders of a held image's layers, lowest first.
func (s *Store) Folders(img Image) []string {
	dirs := make([]string, len(img.Layers))
	for i, digest := range img.Layers {
		dirs[i] = s.layerDir(digest)
	}
	return dirs
}

// Release ends a hold, if it exists.
func (s *Store) Release(owner, id string) error {
	path := s.path("holds", owner, id)
	held, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if err := os.Remove(path); err != nil {
		return err
	}
	listed, err := s.listedLayers()
	if err != nil {
		return err
	}
	for digest := range strings.FieldsSeq(string(held)) {
		if !listed[digest] {
			return s.collect()
		}
	}
	return nil
}

// Holds returns the ids of an owner's holds.
func (s *Store) Holds(owner string) ([]string, error) {
	entries, err := os.ReadDir(s.path("holds", owner))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	ids := make([]string, len(entries))
	for i, entry := range entries {
		ids[i] = entry.Name()
	}
	return ids, nil
}

func (s *Store) listedLayers() (map[string]bool, error) {
	images, err := s.List()
	listed := map[string]bool{}
	for _, img := range images {
		for _, digest := range img.Layers {
			listed[digest] = true
		}
	}
	return listed, err
}

// usedLayers returns the layers that an image or a hold refers to.
func (s *Store) usedLayers() (map[string]bool, error) {
	used, err := s.listedLayers()
	if err != nil {
		return nil, err
	}
	owners, err := os.ReadDir(s.path("holds"))
	if err != nil {
		return nil, err
	}
	for _, owner := range owners {
		ids, err := s.Holds(owner.Name())
		if err != nil {
			return nil, err
		}
		for _, id := range ids {
			held, err := os.ReadFile(s.path("holds", owner.Name(), id))
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return nil, err
			}
			for digest := range strings.FieldsSeq(string(held)) {
				used[digest] = true
			}
		}
	}
	return used, nil
}

// collect deletes unused layers and abandoned work. If the store is busy it
// leaves them to the next call; every import and pull ends with one.
func (s *Store) collect() error {
	garbage, err := s.setGarbageAside()
	for _, entry := range garbage {
		err = errors.Join(err, os.RemoveAll(s.path("tmp", entry.Name())))
	}
	return err
}

// setGarbageAside moves unused layers into tmp, and returns all that is there.
func (s *Store) setGarbageAside() ([]os.DirEntry, error) {
	lock, err := s.lock(layersLock, unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer lock.Close()
	used, err := s.usedLayers()
	if err != nil {
		return nil, err
	}
	layers, err := os.ReadDir(s.path("layers"))
	if err != nil {
		return nil, err
	}
	for _, layer := range layers {
		if used["sha256:"+layer.Name()] {
			continue
		}
		bin, err := os.MkdirTemp(s.path("tmp"), "garbage")
		if err != nil {
			return nil, err
		}
		if err := os.Rename(s.path("layers", layer.Name()), filepath.Join(bin, "layer")); err != nil {
			return nil, err
		}
	}
	return os.ReadDir(s.path("tmp"))
}
