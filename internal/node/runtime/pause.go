package runtime

import (
	"errors"
	"io/fs"
)

// Pause stops the processes of every container, from outside the node. Resume is valid even with an error.
func Pause(runDir string) (resume func(), err error) {
	group, err := loadGroup(runDir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return func() {}, err
	}
	return group.Pause()
}
