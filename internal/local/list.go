package local

import (
	"os"
	"path/filepath"
	"slices"
)

// List returns the clusters in the homes, and those elsewhere that are running. They are not loaded.
func List() (clusters []*Cluster) {
	var dirs []string
	for _, pattern := range []string{Home + "/*", home() + "/*", "/run/proa-*/data", "/dev/shm/proa-*/data"} {
		found, _ := filepath.Glob(pattern) // The patterns are valid.
		for _, path := range found {
			if dir, err := filepath.EvalSymlinks(path); err == nil && filepath.Base(dir) != snapshotsDir {
				dirs = append(dirs, dir)
			}
		}
	}
	slices.Sort(dirs)
	for _, dir := range slices.Compact(dirs) {
		if _, err := os.Stat(filepath.Join(dir, recordFile)); err == nil || os.IsPermission(err) {
			clusters = append(clusters, &Cluster{Dir: dir, record: record{Name: filepath.Base(dir)}})
		}
	}
	return clusters
}
