package loadbalancer

import (
	"slices"
	"testing"
)

func FuzzRanges(f *testing.F) {
	f.Add("192.0.2.9/28")
	f.Add("fd00::1 - fd00::9")
	f.Fuzz(func(t *testing.T, text string) {
		if ranges, err := ParseRanges([]string{text}); err == nil {
			if again, _ := ParseRanges([]string{ranges[0].first.String() + "-" + ranges[0].last.String()}); !slices.Equal(again, ranges) {
				t.Fatalf("%v reads back as %v", ranges, again)
			}
		}
	})
}
