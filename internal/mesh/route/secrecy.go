package route

import (
	"bytes"
	"regexp"
	"sync"
)

const keyField = `"privateKey":`

// jsonString takes each string whole, so that no match starts inside one.
var jsonString = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(` + keyField + `)?"(\\.|[^"\\])*"`) })

// WithoutKeys returns the JSON of a Config, as encoding/json wrote it, fit to be shown.
// It hides every KeyPair's key, whatever its form, and any other text that holds
// a key in PEM: people keep certificate and key in one file, and give that as both.
func WithoutKeys(config []byte) []byte {
	return jsonString().ReplaceAllFunc(config, func(text []byte) []byte {
		switch {
		case bytes.HasPrefix(text, []byte(keyField)):
			return []byte(keyField + `"(hidden)"`)
		case bytes.Contains(text, []byte("PRIVATE KEY-----")):
			return []byte(`"(hidden)"`)
		}
		return text
	})
}
