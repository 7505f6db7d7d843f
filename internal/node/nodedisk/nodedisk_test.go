package nodedisk

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/nstest"
)

func TestMain(m *testing.M) { nstest.Main(m) }

func TestRemoveReachesNothingButItsOwnFolder(t *testing.T) {
	outside := t.TempDir()
	disk, precious := Folder(filepath.Join(outside, "volumes")), filepath.Join(outside, "precious")
	dir, err := disk.Make("one")
	mount := filepath.Join(dir, "deep", "mount")
	if err := errors.Join(err, os.WriteFile(precious, nil, 0o600), os.MkdirAll(mount, 0o700), os.Symlink(outside, filepath.Join(dir, "link")),
		os.Symlink(outside, filepath.Join(string(disk), "link")), unix.Mount(outside, mount, "", unix.MS_BIND, "")); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"", ".", "..", "../precious", "one/deep", "/", "one"} {
		if disk.Remove(name) == nil {
			t.Errorf("%q was removed", name)
		}
	}
	if _, err := disk.Make("link"); err == nil {
		t.Error("a link was taken for a volume")
	}
	if err := errors.Join(unix.Unmount(mount, 0), disk.Remove("one"), disk.Remove("one"), disk.Remove("link")); err != nil {
		t.Fatal(err)
	}
	left, _ := os.ReadDir(string(disk))
	if _, err := os.Stat(precious); err != nil || len(left) > 0 {
		t.Errorf("the file outside: %v; left inside: %v", err, left)
	}
}
