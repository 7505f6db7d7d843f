package podlog

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func FuzzCopy(f *testing.F) {
	f.Add("2026-01-02T15:04:05Z stdout P a\n2026-01-02T15:04:05Z stdout F b\ntorn", uint8(1), uint8(9))
	path := filepath.Join(f.TempDir(), "0.log")
	f.Fuzz(func(t *testing.T, log string, tail, limit uint8) {
		var out bytes.Buffer
		err := errors.Join(os.WriteFile(path, []byte(log), 0o600),
			Copy(t.Context(), &out, path, Options{Tail: new(int64(tail)), Limit: int64(limit), Timestamps: tail%2 == 0}))
		if err != nil || limit > 0 && out.Len() > int(limit) || bytes.Count(out.Bytes(), []byte("\n")) > int(tail) {
			t.Fatalf("got %q, %v", out.Bytes(), err)
		}
	})
}
