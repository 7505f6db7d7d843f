package proxy

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

func TestTheLogKeepsOneEarlierGeneration(t *testing.T) {
	path := filepath.Join(t.TempDir(), "proxy.log")
	log, err := openLog(path, 4)
	if err != nil {
		t.Fatal(err)
	}
	for line := range 5 {
		fmt.Fprintln(log, line)
	}
	for name, want := range map[string]string{path: "4\n", path + ".1": "2\n3\n"} {
		if got, err := os.ReadFile(name); string(got) != want {
			t.Errorf("%s: got %q and error %v, want %q", name, got, err, want)
		}
	}
}
