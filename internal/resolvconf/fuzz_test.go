package resolvconf

import (
	"slices"
	"strings"
	"testing"
)

func FuzzParse(f *testing.F) {
	f.Add("\ufeffnameserver 192.0.2.1 # a\r\nsearch a. . b\noptions ndots:2;x\n")
	f.Fuzz(func(t *testing.T, text string) {
		config := Parse(text)
		for _, word := range slices.Concat(config.Servers, config.Searches, config.Options) {
			if word == "" || strings.ContainsAny(word, " \t\r\n#;") {
				t.Fatalf("%q could not be written into a pod's file", word)
			}
		}
	})
}
