// Package diskuse measures what a tree of files takes on its disk.
//
// The tree may change meanwhile: what vanishes is left out, and no link is followed.
package diskuse

import (
	"os"

	"golang.org/x/sys/unix"
)

// maxDepth bounds the descriptors that one measurement holds.
const maxDepth = 2048

// Space is an amount of disk.
type Space struct{ Bytes, Inodes uint64 }

// Add adds other to s.
func (s *Space) Add(other Space) {
	s.Bytes += other.Bytes
	s.Inodes += other.Inodes
}

// Of measures the tree at root. A file with several names counts once.
func Of(root string) Space {
	w := walk{linked: map[uint64]bool{}}
	w.visit(unix.AT_FDCWD, root, 0)
	return w.total
}

type walk struct {
	total  Space
	linked map[uint64]bool
}

func (w *walk) visit(parent int, name string, depth int) {
	var stat unix.Stat_t
	if unix.Fstatat(parent, name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil || w.linked[stat.Ino] {
		return
	}
	w.total.Add(Space{Bytes: uint64(stat.Blocks) * 512, Inodes: 1})
	if stat.Mode&unix.S_IFMT != unix.S_IFDIR || depth == maxDepth {
		if stat.Nlink > 1 {
			w.linked[stat.Ino] = true
		}
		return
	}
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	dir := os.NewFile(uintptr(fd), name)
	defer dir.Close()
	names, _ := dir.Readdirnames(0)
	for _, child := range names {
		w.visit(fd, child, depth+1)
	}
}
