package http1

import (
	"bufio"
	"iter"
	"slices"
	"strings"
)

// Field is one line of a header.
type Field struct{ Name, Value string }

// Header keeps fields in their order and spelling. Names compare without case.
// A list beats a map here: headers are short, and mostly just copied.
type Header []Field

// Is reports whether the field has that name.
func (f Field) Is(name string) bool {
	return len(f.Name) == len(name) && strings.EqualFold(f.Name, name)
}

// Lookup returns the values of all fields of that name, joined with commas.
func (h Header) Lookup(name string) (value string, found bool) {
	for _, f := range h {
		switch {
		case !f.Is(name):
		case found:
			value += "," + f.Value
		default:
			value, found = f.Value, true
		}
	}
	return value, found
}

// Get is Lookup, with "" for a missing field.
func (h Header) Get(name string) string {
	value, _ := h.Lookup(name)
	return value
}

// Values yields the value of each field of that name.
func (h Header) Values(name string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, f := range h {
			if f.Is(name) && !yield(f.Value) {
				return
			}
		}
	}
}

// Cookie returns the first cookie of that name.
func (h Header) Cookie(name string) (string, bool) {
	for line := range h.Values("Cookie") {
		for pair := range strings.SplitSeq(line, ";") {
			if key, value, _ := strings.Cut(strings.TrimSpace(pair), "="); key == name {
				return strings.Trim(value, `"`), true
			}
		}
	}
	return "", false
}

// Add appends a field.
func (h *Header) Add(name, value string) { *h = append(*h, Field{name, value}) }

// Set replaces all fields of that name with one.
func (h *Header) Set(name, value string) {
	h.Del(name)
	h.Add(name, value)
}

// Del removes all fields of that name.
func (h *Header) Del(name string) {
	*h = slices.DeleteFunc(*h, func(f Field) bool { return f.Is(name) })
}

// DelLike also removes the spellings with underscores, which CGI and its heirs
// cannot tell from the name itself.
func (h *Header) DelLike(name string) {
	*h = slices.DeleteFunc(*h, func(f Field) bool {
		return len(f.Name) == len(name) && (f.Is(name) || strings.EqualFold(strings.ReplaceAll(f.Name, "_", "-"), name))
	})
}

// Hop reports whether a field belongs to one connection or to a message's framing.
func (f Field) Hop() bool {
	return f.Is("Connection") || f.Is("Content-Length") || f.Is("Transfer-Encoding") || f.Is("Keep-Alive") ||
		f.Is("Upgrade") || f.Is("Proxy-Connection") || f.Is("HTTP2-Settings") || f.Is("Host")
}

// Write writes the fields, and the empty line that ends them. It leaves out a
// field that would break the message, wherever its text came from.
func (h Header) Write(w *bufio.Writer) {
	for _, f := range h {
		if !f.Hop() && IsToken(f.Name) && isValue(f.Value) {
			WriteField(w, f.Name, f.Value)
		}
	}
	Put(w, "\r\n")
}

// WriteField writes one field as it is.
func WriteField(w *bufio.Writer, name, value string) { Put(w, name, ": ", value, "\r\n") }

// Put writes text. A bufio.Writer keeps its first error for Flush.
func Put(w *bufio.Writer, parts ...string) {
	for _, part := range parts {
		_, _ = w.WriteString(part)
	}
}
