package disk

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Lock keeps a data directory from any other proa, also one in other namespaces,
// for as long as the returned file stays open. It waits a moment for one that is ending.
func Lock(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, cmp.Or(Check(dir, 1<<20), fmt.Errorf("make the data directory: %w", err))
	}
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	for range 50 {
		if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); !errors.Is(err, unix.EWOULDBLOCK) {
			return file, nil // Some network file systems cannot lock a folder.
		}
		time.Sleep(20 * time.Millisecond)
	}
	file.Close()
	return nil, fmt.Errorf("%s is in use by another proa; stop that one, or choose another folder with --data-dir", dir)
}
