package store

import (
	"fmt"
	"log/slog"
	"testing"
)

// Each start replays a log that is long enough to be compacted meanwhile, which
// is when an early election makes raft panic.
func TestRestartsWhileTheLogIsCompacted(t *testing.T) {
	dir, written := t.TempDir(), 0
	for start := range 60 {
		s, err := Open(t.Context(), Config{Dir: dir}, &Usage{}, slog.New(slog.DiscardHandler))
		if err != nil {
			t.Fatal(err)
		}
		if last := fmt.Sprint(written - 1); start > 0 {
			if held, err := s.Claimed(t.Context(), last); !held {
				t.Fatalf("start %d lost write %s: %v", start, last, err)
			}
		}
		for ; written <= 250+start; written++ {
			if _, err := s.client.Put(t.Context(), claimPrefix+fmt.Sprint(written), "holder"); err != nil {
				t.Fatal(err)
			}
		}
		s.Close()
	}
}
