package launch

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// keepWritable makes the folders that the image declares as volumes. In a read-only root each
// becomes a mount of its own, which keeps the image's files. No other mount may be in the root yet.
func (r *rootFS) keepWritable(root string) error {
	for _, name := range r.spec.Writable {
		dir, err := resolve(root, name)
		if err == nil {
			err = os.MkdirAll(dir, 0o755)
		}
		if err == nil && r.spec.ReadOnlyRoot && dir != root {
			err = unix.Mount(dir, dir, "", unix.MS_BIND, "")
		}
		if err != nil && !errors.Is(err, unix.ENOTDIR) { // A file stays as it is.
			return fmt.Errorf("make the image's volume %s: %w", name, err)
		}
	}
	return nil
}
