package snapshot

import (
	"crypto/sha256"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// The digest is made right, so that what follows the check is reached too.
func FuzzHeader(f *testing.F) {
	f.Add([]byte("proa snapshot 1\n" + `{"kind":"store","cluster":"a","created":"2026-01-02T03:04:05Z"}` + "\n"))
	path := filepath.Join(f.TempDir(), "fuzzed")
	f.Fuzz(func(t *testing.T, data []byte) {
		sum := sha256.Sum256(data)
		must(t, os.WriteFile(path, slices.Concat(data, sum[:]), 0o600))
		file, err := Open(path)
		if err != nil {
			return
		}
		defer file.Close()
		if must(t, file.Verify()); file.header > int64(len(data)) {
			t.Fatalf("the header takes %d bytes of %d", file.header, len(data))
		}
	})
}

// A snapshot whose content is changed, under a digest to match, is extracted or refused by name.
func FuzzContent(f *testing.F) {
	sound, err := os.ReadFile(sample(f))
	must(f, err)
	f.Add(uint16(0), byte(0), uint16(0))
	f.Add(uint16(200), byte(1), uint16(9))
	f.Fuzz(func(t *testing.T, at uint16, flip byte, cut uint16) {
		data, dir := slices.Clone(sound[:len(sound)-sha256.Size]), t.TempDir()
		data[int(at)%len(data)] ^= flip
		data = data[:len(data)-int(cut)%len(data)]
		sum := sha256.Sum256(data)
		must(t, os.WriteFile(dir+"/fuzzed", append(data, sum[:]...), 0o600))
		if err := extract(dir+"/fuzzed", dir+"/out"); err != nil && !strings.Contains(err.Error(), "fuzzed") {
			t.Fatal(err)
		}
	})
}
