package launch

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	securejoin "github.com/cyphar/filepath-securejoin"
	"pgregory.net/rapid"
)

func TestResolveAgreesWithSecureJoin(t *testing.T) {
	root := t.TempDir()
	if err := os.Mkdir(filepath.Join(root, "dir"), 0o755); err != nil {
		t.Fatal(err)
	}
	for name, target := range map[string]string{"up": "../../..", "abs": "/dir", "dir/up": "../abs", "dir/abs": "/etc/x", "loop": "loop"} {
		if err := os.Symlink(target, filepath.Join(root, name)); err != nil {
			t.Fatal(err)
		}
	}
	elements := rapid.SliceOfN(rapid.SampledFrom([]string{"", ".", "..", "dir", "up", "abs", "loop", "absent"}), 0, 6)
	rapid.Check(t, func(t *rapid.T) {
		name := strings.Join(elements.Draw(t, "elements"), "/")
		want, wantErr := securejoin.SecureJoin(root, name)
		if got, err := resolve(root, name); got != want || (err == nil) != (wantErr == nil) {
			t.Fatalf("%q: got %q, %v; want %q, %v", name, got, err, want, wantErr)
		}
	})
}

func TestImportsLetTheRoleStartEarly(t *testing.T) {
	if _, err := exec.LookPath("go"); err != nil {
		t.Skip("go is not on PATH")
	}
	deps, err := exec.Command("go", "list", "-deps", ".").Output()
	if err != nil {
		t.Fatal(err)
	}
	for _, late := range []string{"net", "log", "path/filepath", "regexp"} {
		if slices.Contains(strings.Fields(string(deps)), late) {
			t.Errorf("%s is imported, and delays the start of every container", late)
		}
	}
}
