package podlog

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/utils/ptr"
)

func TestCopy(t *testing.T) {
	path := filepath.Join(t.TempDir(), "0.log")
	log := "2026-01-01T00:00:01Z stdout F one\n" +
		"torn\n" +
		"2026-01-01T00:00:02Z stderr P tw\n" +
		"2026-01-01T00:00:03Z stderr F o\n" +
		"2026-01-01T00:00:04.5Z stdout F \n" +
		"2026-01-01T00:00:05Z stdout F not yet whole"
	if err := os.WriteFile(path, []byte(log), 0o600); err != nil {
		t.Fatal(err)
	}
	for name, test := range map[string]struct {
		options Options
		want    string
	}{
		"all":       {Options{}, "one\ntwo\n\n"},
		"tail":      {Options{Tail: ptr.To[int64](3)}, "two\n\n"},
		"tail of 0": {Options{Tail: ptr.To[int64](0)}, ""},
		"long tail": {Options{Tail: ptr.To[int64](99)}, "one\ntwo\n\n"},
		"limit":     {Options{Limit: 5}, "one\nt"},
		"since, with times": {
			Options{Since: time.Date(2026, 1, 1, 0, 0, 2, 0, time.UTC), Timestamps: true},
			"2026-01-01T00:00:02.000000000Z two\n2026-01-01T00:00:04.500000000Z \n",
		},
	} {
		var got strings.Builder
		if err := Copy(t.Context(), &got, path, test.options); err != nil || got.String() != test.want {
			t.Errorf("%s: got %q and %v, want %q", name, got.String(), err, test.want)
		}
	}
}
