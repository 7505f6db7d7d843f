// Package staticpod reads pods from a folder of manifests on the node.
//
// A file that goes bad keeps the pods that it last gave, so a slip in an editor
// stops nothing.
package staticpod

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/fsnotify/fsnotify"
	corev1 "k8s.io/api/core/v1"
)

const (
	// settle is the quiet after which an editor is taken to have finished saving.
	settle      = 100 * time.Millisecond
	largestFile = 4 << 20
)

// A Folder is a node's manifests.
type Folder struct {
	Dir, NodeName string
	// Complete defaults and validates a pod as the API would.
	Complete func(*corev1.Pod) error
	// Complain is called once for each new fault.
	Complain func(error)

	watcher *fsnotify.Watcher
	pods    map[string][]*corev1.Pod // by file
	faults  map[string]bool
}

// Open begins to watch the folder, which need not exist. Follow must be called after it.
func (f *Folder) Open() (err error) {
	f.Dir = filepath.Clean(f.Dir)
	if f.watcher, err = fsnotify.NewWatcher(); err != nil {
		return fmt.Errorf("watch %s: %w; raise the sysctl fs.inotify.max_user_instances", f.Dir, err)
	}
	if err = f.watch(); err != nil {
		f.watcher.Close()
	}
	return err
}

// watch follows the folder, and the nearest one above it, which tells when it comes or is replaced.
func (f *Folder) watch() error {
	above := filepath.Dir(f.Dir)
	err := f.watcher.Add(above)
	for ; errors.Is(err, fs.ErrNotExist) && above != "/"; err = f.watcher.Add(above) {
		above = filepath.Dir(above)
	}
	if err == nil {
		err = f.watcher.Add(f.Dir)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("watch %s: %w", f.Dir, err)
	}
	return nil
}

// Follow calls changed whenever Read may have a new answer, until ctx ends.
func (f *Folder) Follow(ctx context.Context, changed func()) {
	defer f.watcher.Close()
	var settled <-chan time.Time
	for {
		select {
		case event := <-f.watcher.Events:
			if strings.HasPrefix(f.Dir+"/", event.Name+"/") || filepath.Dir(event.Name) == f.Dir {
				settled = time.After(settle)
			}
		case err := <-f.watcher.Errors:
			if !errors.Is(err, fsnotify.ErrEventOverflow) { // which the next read makes up for
				f.Complain(err)
			}
			settled = time.After(settle)
		case <-settled:
			if err := f.watch(); err != nil {
				f.Complain(err)
			}
			changed()
		case <-ctx.Done():
			return
		}
	}
}

// isManifest passes over editors' backups, swap files and locks.
func isManifest(name string) bool {
	return !strings.HasPrefix(name, ".") && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name)))
}

// Read returns the pods that the folder holds now.
func (f *Folder) Read() (all []*corev1.Pod) {
	pods, faults, owners := map[string][]*corev1.Pod{}, map[string]bool{}, map[string]string{}
	complain := func(path string, err error) {
		err = fmt.Errorf("%s: %w", path, err)
		if faults[err.Error()] = true; !f.faults[err.Error()] {
			f.Complain(err)
		}
	}
	entries, err := os.ReadDir(f.Dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		complain(f.Dir, err)
		pods = f.pods
	}
	for _, entry := range entries {
		if path := filepath.Join(f.Dir, entry.Name()); isManifest(entry.Name()) {
			if pods[path], err = f.readFile(path); err != nil {
				complain(path, err)
				pods[path] = f.pods[path]
			}
		}
	}
	for _, path := range slices.Sorted(maps.Keys(pods)) {
		for _, pod := range pods[path] {
			if key := pod.Namespace + "/" + pod.Name; owners[key] != "" {
				complain(path, fmt.Errorf("the pod %s is already in %s", key, owners[key]))
			} else {
				owners[key], all = path, append(all, pod)
			}
		}
	}
	f.pods, f.faults = pods, faults
	return all
}

func (f *Folder) readFile(path string) ([]*corev1.Pod, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, nil
	case info.Size() > largestFile:
		return nil, fmt.Errorf("it is larger than %d MiB", largestFile>>20)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return f.parse(data)
}
