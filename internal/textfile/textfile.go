// Package textfile reads text as people save it.
package textfile

import (
	"bytes"
	"encoding/binary"
	"os"
	"unicode/utf16"
)

const mark = "\ufeff"

// Clean returns text as UTF-8 with line feeds, and without the byte-order marks
// that begin it or, in files that were joined, a line. UTF-16 needs its mark.
func Clean(text []byte) []byte {
	for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		if len(text) >= 2 && order.Uint16(text) == 0xfeff {
			units := make([]uint16, len(text)/2)
			for i := range units {
				units[i] = order.Uint16(text[2*i:])
			}
			text = []byte(string(utf16.Decode(units)))
		}
	}
	for _, change := range [][2]string{{"\r\n", "\n"}, {"\r", "\n"}, {"\n" + mark, "\n"}} {
		text = bytes.ReplaceAll(text, []byte(change[0]), []byte(change[1]))
	}
	return bytes.TrimLeft(text, mark)
}

// Read returns a file's text, cleaned.
func Read(path string) ([]byte, error) {
	text, err := os.ReadFile(path)
	return Clean(text), err
}
