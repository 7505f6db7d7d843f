package machine

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/join"
)

// mountsBelow returns the mount points inside the folders, the latest first.
func mountsBelow(folders ...string) (points []string, err error) {
	table, err := os.ReadFile("/proc/self/mounts")
	if err != nil {
		return nil, err
	}
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	var inside []string
	for _, folder := range folders {
		if resolved, err := filepath.EvalSymlinks(folder); err == nil {
			inside = append(inside, resolved+"/")
		}
	}
	for line := range strings.Lines(string(table)) {
		point := unescape.Replace(strings.Split(line, " ")[1])
		if slices.ContainsFunc(inside, func(prefix string) bool { return strings.HasPrefix(point, prefix) }) {
			points = append(points, point)
		}
	}
	slices.Reverse(points)
	return points, nil
}

// unmountBelow detaches proa's mounts inside the folders. It leaves a folder of the
// data directory that the administrator has given a disk of its own.
func unmountBelow(runDir, dataDir, podsDir string) error {
	points, err := mountsBelow(runDir, filepath.Join(dataDir, "runtime"), podsDir, stagingDir)
	for _, point := range points {
		// Or else what is mounted inside a bind of a host's folder would go from the host too.
		_ = unix.Mount("", point, "", unix.MS_REC|unix.MS_PRIVATE, "")
		if failure := unix.Unmount(point, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW); failure != nil && !errors.Is(failure, unix.EINVAL) && !errors.Is(failure, unix.ENOENT) {
			err = errors.Join(err, fmt.Errorf("unmount %s: %w", point, failure))
		}
	}
	return err
}

// removeFolder empties a folder, and removes it unless it is a mount point. A
// node's state goes last, so a purge that is cut short can be run again.
func removeFolder(dir string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if entry.Name() != join.StateFile && entry.Name() != "lost+found" {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
		}
	}
	if err == nil {
		err = os.RemoveAll(filepath.Join(dir, join.StateFile))
	}
	os.Remove(dir)
	return err
}

func removeDanglingLinks(dir string) {
	entries, _ := os.ReadDir(dir) // There may be no such folder.
	for _, entry := range entries {
		if _, err := os.Stat(filepath.Join(dir, entry.Name())); errors.Is(err, fs.ErrNotExist) {
			os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
	os.Remove(dir)
}
