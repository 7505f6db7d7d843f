// Package disk says whether a data directory can be written to, in words for its owner.
package disk

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/await"
	"cluster.local/proa/internal/rootless"
)

// Reserve is the room that the store needs: two segments of its log, and as much for its database.
const Reserve = 32 << 20

// Check says why so many bytes cannot be written below dir, which need not exist yet.
func Check(dir string, need int64) error {
	var stat unix.Statfs_t
	err := unix.Statfs(dir, &stat)
	for above := dir; errors.Is(err, unix.ENOENT) && above != filepath.Dir(above); err = unix.Statfs(above, &stat) {
		above = filepath.Dir(above)
	}
	blocks := stat.Bavail
	if os.Geteuid() == 0 && !rootless.Active() {
		blocks = stat.Bfree // with those that are kept for root
	}
	switch free := int64(blocks) * stat.Frsize; {
	case err != nil:
		return nil // The write itself will say more.
	case stat.Flags&unix.ST_RDONLY != 0:
		return fmt.Errorf("%s is on a read-only file system; mount it for writing", dir)
	case stat.Blocks > 0 && free < need:
		return fmt.Errorf("the disk that holds %s is full: %d MiB are free, and %d are needed; free some space", dir, free>>20, need>>20)
	case stat.Files > 0 && stat.Ffree < 16 && need > 0:
		return fmt.Errorf("the disk that holds %s is full: it has no inodes left; delete some files", dir)
	}
	return nil
}

// Refused tells whether an error is that of a disk which is full or read-only.
func Refused(err error) bool {
	// The store's libraries pass some errors on only as text.
	return err != nil && slices.ContainsFunc([]unix.Errno{unix.ENOSPC, unix.EDQUOT, unix.EROFS}, func(errno unix.Errno) bool {
		return strings.Contains(err.Error(), errno.Error())
	})
}

// patientVariable tells a process that it ran before, so nobody is there to hear a refusal.
const patientVariable = "PROA_AWAIT_ROOM"

// RestartForRoom replaces the process with one whose Require waits. It returns only if that fails.
func RestartForRoom() error {
	return unix.Exec("/proc/self/exe", os.Args, append(os.Environ(), patientVariable+"=1"))
}

// Require returns nil if a store can start in dir. After RestartForRoom it waits until one can.
func Require(ctx context.Context, dir string, log *slog.Logger) error {
	if os.Getenv(patientVariable) == "" {
		return Check(dir, Reserve)
	}
	os.Unsetenv(patientVariable)
	for first := true; ; first = false { // No event announces free space.
		err := probe(dir)
		if err == nil {
			return nil
		} else if first {
			log.Error("waiting until the store can write again", "error", err)
		}
		if !await.Pause(ctx, time.Second) {
			return err
		}
	}
}

// probe also finds an exhausted quota, which Check cannot see.
func probe(dir string) error {
	if err := Check(dir, Reserve); err != nil {
		return err
	}
	fd, err := unix.Open(dir, unix.O_TMPFILE|unix.O_WRONLY|unix.O_CLOEXEC, 0o600)
	if err == nil {
		err = unix.Fallocate(fd, 0, 0, Reserve)
		unix.Close(fd)
	}
	if Refused(err) {
		return fmt.Errorf("write to %s: %w", dir, err)
	}
	return nil
}
