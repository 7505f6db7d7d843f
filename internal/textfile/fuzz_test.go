package textfile

import (
	"bytes"
	"encoding/binary"
	"strings"
	"testing"
	"unicode/utf16"
)

func FuzzDecode(f *testing.F) {
	for _, seed := range []string{"a\r\nb", "\ufeffé\n\ufeff\ufeffb", "\xff\xfea\x00", "\xe9"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, saved string) {
		text, err := Decode([]byte(saved))
		if err != nil {
			return
		}
		wide := []byte{0xff, 0xfe}
		for _, unit := range utf16.Encode([]rune(string(text))) {
			wide = binary.LittleEndian.AppendUint16(wide, unit)
		}
		for _, again := range [][]byte{text, wide, []byte(mark + strings.ReplaceAll(string(text), "\n", "\r\n"))} {
			if got, err := Decode(again); err != nil || !bytes.Equal(got, text) {
				t.Fatalf("%q reads as %q, but %q as %q: %v", saved, text, again, got, err)
			}
		}
	})
}
