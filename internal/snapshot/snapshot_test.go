package snapshot

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sample(t testing.TB) string {
	data, path := t.TempDir(), filepath.Join(t.TempDir(), "sample"+Suffix)
	must(t, errors.Join(
		os.MkdirAll(data+"/lib/skipped", 0o700), os.WriteFile(data+"/lib/file", []byte("kept"), 0o640),
		os.WriteFile(data+"/lib/sparse", make([]byte, 1<<20), 0o600), os.Symlink("/etc", data+"/lib/link")))
	must(t, Save(t.Context(), path, Whole, "sample", func(w *Writer) error {
		return errors.Join(w.Add(data, "lib", "lib/skipped"), w.Add(data, "absent"), w.AddObjects(func(_ context.Context, out io.Writer) error {
			_, err := io.WriteString(out, "objects")
			return err
		}))
	}))
	return path
}

func extract(path, dir string) error {
	file, err := Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := file.Verify(); err != nil {
		return err
	}
	return file.Extract(dir)
}

func TestWhatIsSavedComesBack(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "out")
	must(t, extract(sample(t), dir))
	for name, want := range map[string]string{ObjectsFile: "objects", "lib/file": "kept", "lib/sparse": strings.Repeat("\x00", 1<<20)} {
		if got, err := os.ReadFile(filepath.Join(dir, name)); string(got) != want {
			t.Errorf("%s has %d bytes, and not the %d that were saved: %v", name, len(got), len(want), err)
		}
	}
	if target, err := os.Readlink(dir + "/lib/link"); target != "/etc" {
		t.Errorf("the link leads to %q: %v", target, err)
	}
	if _, err := os.Lstat(dir + "/lib/skipped"); err == nil {
		t.Error("a skipped folder was saved")
	}
}

func TestAnyChangedOrMissingByteIsRefused(t *testing.T) {
	path, dir := sample(t), filepath.Join(t.TempDir(), "out")
	whole, err := os.ReadFile(path)
	must(t, err)
	for i := range whole {
		changed := append([]byte{}, whole...)
		changed[i] ^= 1
		for _, damaged := range [][]byte{changed, whole[:i]} {
			if must(t, os.WriteFile(path, damaged, 0o600)); extract(path, dir) == nil {
				t.Fatalf("damage at byte %d went unnoticed", i)
			}
		}
	}
	if _, err := os.Lstat(dir); err == nil {
		t.Error("something was written")
	}
}

func TestAFailedSaveKeepsTheEarlierOne(t *testing.T) {
	path, full := sample(t), errors.New("no room")
	if err := Save(t.Context(), path, Whole, "later", func(*Writer) error { return full }); !errors.Is(err, full) {
		t.Errorf("got %v", err)
	}
	must(t, extract(path, filepath.Join(t.TempDir(), "out")))
	if left, _ := os.ReadDir(filepath.Dir(path)); len(left) != 1 {
		t.Errorf("the folder has %v", left)
	}
}
