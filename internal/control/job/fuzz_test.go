package job

import (
	"slices"
	"testing"
)

func FuzzIndexes(f *testing.F) {
	f.Add("1,3-5,7,4-9,x")
	f.Fuzz(func(t *testing.T, text string) {
		set := parseIndexes(text).below(100)
		if again := parseIndexes(set.String()); !slices.Equal(again, set) || set.size()+len(slices.Collect(set.gaps(100))) != 100 {
			t.Fatalf("%v reads back as %v", set, again)
		}
	})
}
