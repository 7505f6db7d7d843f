package podspec

import (
	"strings"
	"testing"
)

func FuzzEnvFile(f *testing.F) {
	f.Add("\ufeff# a\r\nA='b\nc' # d\nKEY=e\n")
	f.Fuzz(func(t *testing.T, text string) {
		if value, _, err := lookUpEnvFile("KEY='first'\n"+text, "KEY"); value != "first" {
			t.Fatalf("got %q, %v", value, err)
		}
		if value, _, _ := lookUpEnvFile(text, "KEY"); strings.Contains(value, "\r") {
			t.Fatalf("got %q", value)
		}
	})
}
