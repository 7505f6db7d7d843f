package untar

import (
	"archive/tar"
	"fmt"

	"cluster.local/proa/internal/disk"
)

const (
	mostEntries = 4_000_000
	mostBytes   = 256 << 30
	mostNames   = 512 << 20 // bytes, which are kept in memory
	// The disk is looked at after every so many bytes.
	stride = 16 << 20
)

// A Budget judges the entries of a stranger's archive by their headers, so one
// that expands hugely is refused before any of it is written.
type Budget struct {
	// Dir is where they go. Its disk keeps the room that the store needs.
	Dir string

	entries, names  int
	size, unchecked int64
}

// Admit counts an entry.
func (b *Budget) Admit(h *tar.Header) error {
	const block = 4 << 10
	b.entries++
	b.names += len(h.Name) + len(h.Linkname)
	switch {
	case b.entries > mostEntries:
		return fmt.Errorf("it has more than %d entries", mostEntries)
	case b.names > mostNames:
		return fmt.Errorf("the names of its entries take more than %d MiB", mostNames>>20)
	case h.Size < 0 || h.Size > mostBytes-b.size:
		return fmt.Errorf("it expands to more than %d GiB", mostBytes>>30)
	}
	b.size += h.Size
	if b.unchecked += h.Size + block; b.unchecked < stride {
		return nil
	}
	b.unchecked = 0
	return disk.Check(b.Dir, h.Size+stride+disk.Reserve)
}
