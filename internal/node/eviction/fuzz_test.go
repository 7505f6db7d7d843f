package eviction

import "testing"

func FuzzThreshold(f *testing.F) {
	f.Add("memory.available<100Mi")
	f.Add("nodefs.available<9.5%")
	f.Add("pid.available<9e18")
	f.Fuzz(func(t *testing.T, text string) {
		if threshold, err := ParseThreshold(text); err == nil && threshold.of(1<<40) < 0 {
			t.Fatalf("it comes to %d", threshold.of(1<<40))
		}
	})
}
