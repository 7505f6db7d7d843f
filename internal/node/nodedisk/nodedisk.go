// Package nodedisk keeps the folders of the built-in driver's volumes, side by side in one folder.
//
// A volume's name is never a path. Removing one follows no link and enters no other
// mount, so it reaches nothing but its own files.
package nodedisk

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/validation"

	"cluster.local/proa/internal/atomicfile"
)

// Route begins the path by which a server has a node remove a volume.
const Route = "/volumes/"

// A Folder holds a folder for each volume.
type Folder string

func checkName(name string) error {
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return fmt.Errorf("the volumeHandle %q is not a name in lower case, such as pvc-1234", name)
	}
	return nil
}

// Make returns a volume's folder, which it makes the first time.
func (f Folder) Make(name string) (string, error) {
	if err := checkName(name); err != nil {
		return "", err
	}
	path := filepath.Join(string(f), name)
	if info, err := os.Lstat(path); err == nil && info.IsDir() {
		return path, nil
	}
	// It gets its name last, so that none is ever seen with the wrong mode.
	if err := os.MkdirAll(string(f), 0o700); err != nil {
		return "", err
	}
	fresh, err := os.MkdirTemp(string(f), ".new-")
	if err != nil {
		return "", err
	}
	defer os.Remove(fresh)
	if err := os.Chmod(fresh, 0o777); err != nil {
		return "", err
	}
	if err := unix.Renameat2(unix.AT_FDCWD, fresh, unix.AT_FDCWD, path, unix.RENAME_NOREPLACE); err != nil && !errors.Is(err, unix.EEXIST) {
		return "", fmt.Errorf("make %s: %w", path, err)
	}
	if info, err := os.Lstat(path); err != nil || !info.IsDir() {
		return "", fmt.Errorf("%s is not a folder", path)
	}
	return path, errors.Join(atomicfile.SyncDir(string(f)), atomicfile.SyncDir(filepath.Dir(string(f))))
}

// Remove deletes a volume's folder, if it has one.
func (f Folder) Remove(name string) error {
	if err := checkName(name); err != nil {
		return err
	}
	parent, err := os.Open(string(f))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer parent.Close()
	if err := removeTree(int(parent.Fd()), name); err != nil {
		return err
	}
	return parent.Sync()
}

func removeTree(parent int, name string) error {
	err := unix.Unlinkat(parent, name, 0)
	if errors.Is(err, unix.EISDIR) {
		if err = empty(parent, name); err == nil {
			err = unix.Unlinkat(parent, name, unix.AT_REMOVEDIR)
		}
	}
	if err == nil || errors.Is(err, unix.ENOENT) {
		return nil
	}
	return fmt.Errorf("%s: %w", name, err)
}

func empty(parent int, name string) error {
	fd, err := unix.Openat2(parent, name, &unix.OpenHow{Flags: unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV})
	if errors.Is(err, unix.EXDEV) {
		return errors.New("something is mounted here; unmount it")
	} else if err != nil {
		return err
	}
	dir := os.NewFile(uintptr(fd), name)
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	for i := 0; err == nil && i < len(names); i++ {
		err = removeTree(fd, names[i])
	}
	return err
}

// Register adds Route to a node's endpoints.
func (f Folder) Register(mux *http.ServeMux) {
	mux.HandleFunc("DELETE "+Route+"{name}", func(w http.ResponseWriter, r *http.Request) {
		if err := f.Remove(r.PathValue("name")); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	})
}
