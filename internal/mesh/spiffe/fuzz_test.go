package spiffe

import (
	"strings"
	"testing"
)

func FuzzParse(f *testing.F) {
	f.Add("spiffe://cluster.local/ns/a/sa/b")
	f.Fuzz(func(t *testing.T, uri string) {
		if id, err := Parse(uri); err == nil && (scheme+id.Principal() != uri || strings.Count(id.Principal(), "/") != 4) {
			t.Fatalf("%q has the principal %q", uri, id.Principal())
		}
	})
}
