package runtime

import (
	"errors"
	"io/fs"
	"path/filepath"

	"cluster.local/proa/internal/node/cgroup"
	"cluster.local/proa/internal/node/wire"
)

// Pause stops the processes of every container, from outside the node. Resume is valid even with an error.
func Pause(runDir string) (resume func(), err error) {
	group, err := wire.Load[cgroup.Group](filepath.Join(runDir, cgroupFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return func() {}, err
	}
	return group.Pause()
}
