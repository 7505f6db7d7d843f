package podlog

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Files returns those of a log that exist, oldest first. A full file is renamed
// by adding a dot and the time, and a new one takes its place.
func Files(path string) (paths []string) {
	dir, name := filepath.Split(path)
	entries, _ := os.ReadDir(dir) // then there are none
	var live []string
	for _, entry := range entries {
		if entry.Name() == name {
			live = []string{path}
		} else if strings.HasPrefix(entry.Name(), name+".") {
			paths = append(paths, dir+entry.Name())
		}
	}
	return append(paths, live...)
}

// A chain is files of one log that follow each other.
type chain []*os.File

func (c chain) close() {
	for _, file := range c {
		file.Close()
	}
}

// openChain opens all files of a log as they were at one moment.
func openChain(path string) (chain, error) {
	for {
		var files chain
		paths := Files(path)
		for _, name := range paths {
			file, err := os.Open(name)
			if err == nil {
				files = append(files, file)
			} else if !errors.Is(err, fs.ErrNotExist) {
				files.close()
				return nil, err
			}
		}
		if slices.Equal(paths, Files(path)) {
			return files, nil
		}
		files.close()
	}
}

// successors opens the files that have come after one.
func successors(file *os.File, path string) (chain, error) {
	own, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if live, err := os.Stat(path); err == nil && os.SameFile(own, live) {
		return nil, nil
	}
	files, err := openChain(path)
	// If it has been deleted, so have all before it.
	at := slices.IndexFunc(files, func(other *os.File) bool {
		info, err := other.Stat()
		return err == nil && os.SameFile(own, info)
	})
	files[:at+1].close()
	return files[at+1:], err
}
