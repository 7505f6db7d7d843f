// Package textfile reads text as people save it.
package textfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"unicode/utf16"
	"unicode/utf8"
)

const (
	mark    = "\ufeff"
	largest = 4 << 20
)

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
			break
		}
	}
	text = bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	clean := text[:0] // ReplaceAll made a copy.
	for line := range bytes.Lines(text) {
		clean = append(clean, bytes.TrimLeft(line, mark)...)
	}
	return clean
}

// Decode is Clean for a file in which a misread letter matters. It refuses other encodings.
func Decode(saved []byte) ([]byte, error) {
	text := Clean(saved)
	if utf8.Valid(text) && bytes.IndexByte(text, 0) < 0 {
		return text, nil
	}
	line := 1
	for content := range bytes.Lines(text) {
		if !utf8.Valid(content) || bytes.IndexByte(content, 0) >= 0 {
			break
		}
		line++
	}
	return nil, fmt.Errorf("line %d is not text in UTF-8, or in UTF-16 with a byte-order mark; save the file as UTF-8", line)
}

// ReadAll decodes all that r has, and stops at a limit in bytes, which is some MiB.
func ReadAll(r io.Reader, limit int) ([]byte, error) {
	saved, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if err != nil {
		return nil, err
	} else if len(saved) > limit {
		return nil, fmt.Errorf("it is larger than %d MiB", limit>>20)
	}
	return Decode(saved)
}

// Read decodes a file of at most 4 MiB. Its error names the file.
func Read(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := ReadAll(file, largest)
	if _, named := errors.AsType[*fs.PathError](err); err != nil && !named {
		err = &fs.PathError{Op: "read", Path: path, Err: err}
	}
	return text, err
}
