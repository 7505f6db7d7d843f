package join

import (
	"strings"
	"testing"
)

func FuzzTokenAndServer(f *testing.F) {
	f.Add("\ufeffproa1.aaaaaaaa." + strings.Repeat("b", 26) + "." + strings.Repeat("c", 52) + "\r\n")
	f.Add("https://[fd00::1]:6443/")
	f.Fuzz(func(t *testing.T, text string) {
		if token, err := ParseToken(text); err == nil {
			if again, _ := ParseToken(token.Text()); again != token {
				t.Fatalf("%q does not read back", text)
			}
		}
		if server, err := ParseServer(text); err == nil {
			if again, err := ParseServer(server); again != server {
				t.Fatalf("%q cannot be called: %v", server, err)
			}
		}
	})
}
