package access

import (
	"strings"
	"testing"
)

func FuzzNormalizePath(f *testing.F) {
	f.Add(`/a/%2e%2E/b\c%2f;x//./%25..`)
	f.Fuzz(func(t *testing.T, path string) {
		normal, err := NormalizePath(path)
		if err != nil {
			return
		}
		if again, err := NormalizePath(normal); again != normal {
			t.Fatalf("%q is judged, and a second proxy would read %q: %v", normal, again, err)
		}
		for _, form := range []string{normal, loosePath(normal)} {
			if !strings.HasPrefix(form, "/") || strings.Contains(form+"/", "/../") || strings.Contains(form+"/", "/./") {
				t.Fatalf("%q becomes %q", path, form)
			}
		}
	})
}

func FuzzKeys(f *testing.F) {
	f.Add([]byte(`{"keys":[{"kty":"RSA","n":"AQAB","e":"AQAB"},{"kty":"EC","crv":"P-256","x":"AA","y":"AA"},{"kty":"oct","k":"YQ=="}]}`))
	f.Fuzz(func(t *testing.T, jwks []byte) {
		if keys, err := parseKeys(jwks); (err == nil) != (len(keys) > 0) {
			t.Fatalf("got %d keys: %v", len(keys), err)
		}
	})
}
