// Package http1 reads and writes HTTP/1.1 messages for a proxy.
//
// It is strict, so that no two parties can disagree on where a message ends:
// a head with a bare CR or LF, a folded line, or more than one way to frame its
// body is refused. Framing is never forwarded, but written afresh. Reading a
// head allocates one string, of which all its parts are slices.
package http1

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// MaxHead bounds a message's start line and fields together.
const MaxHead = 64 << 10

// Lengths of a body that no field states.
const (
	Chunked  = -1
	Unstated = -2
)

// Faults of a message.
var (
	ErrMalformed = errors.New("malformed HTTP message")
	ErrTooLarge  = fmt.Errorf("%w: the head is over %d bytes", ErrMalformed, MaxHead)
)

func malformed(why string) error { return fmt.Errorf("%w: %s", ErrMalformed, why) }

// Head is a message without its body.
type Head struct {
	Method, Target, Host string // of a request
	Status               int    // of a response
	// Header has no field that is for this hop alone.
	Header Header
	// Length is the body's, or Chunked, or Unstated.
	Length  int64
	Upgrade string
	Old     bool // HTTP/1.0
	Close   bool // the connection ends with this message
}

// ReadRequest reads a request's head. It returns io.EOF only between messages.
func ReadRequest(r *bufio.Reader) (Head, error) {
	text, err := readHead(r)
	if err != nil {
		return Head{}, err
	}
	line, fields, _ := strings.Cut(strings.TrimPrefix(text, "\r\n"), "\r\n")
	method, line, _ := strings.Cut(line, " ")
	target, version, _ := strings.Cut(line, " ")
	h := Head{Method: method, Target: target, Old: version == "HTTP/1.0"}
	if !IsToken(method) || !IsTarget(target) || !h.Old && version != "HTTP/1.1" {
		return h, malformed("bad request line")
	}
	hosts, err := h.parse(fields)
	if err == nil && (hosts > 1 || hosts == 0 && !h.Old || !httpguts.ValidHostHeader(h.Host)) {
		err = malformed("a request needs one valid Host")
	}
	return h, err
}

// ReadResponse reads a response's head.
func ReadResponse(r *bufio.Reader) (Head, error) {
	text, err := readHead(r)
	if err != nil {
		return Head{}, err
	}
	line, fields, _ := strings.Cut(text, "\r\n")
	version, line, _ := strings.Cut(line, " ")
	code, reason, _ := strings.Cut(line, " ")
	h := Head{Old: version == "HTTP/1.0"}
	if h.Status, err = strconv.Atoi(code); err != nil || len(code) != 3 || h.Status < 100 || !isValue(reason) || !h.Old && version != "HTTP/1.1" {
		return h, malformed("bad status line")
	}
	_, err = h.parse(fields)
	return h, err
}

// readHead returns everything up to and including an empty line.
func readHead(r *bufio.Reader) (string, error) {
	if _, err := r.Peek(1); err != nil {
		return "", err
	}
	buffered, _ := r.Peek(r.Buffered())
	if end := bytes.Index(buffered, []byte("\r\n\r\n")); end >= 0 {
		text := string(buffered[:end+4])
		_, err := r.Discard(len(text))
		return text, err
	}
	return readLines(r, "\r\n\r\n")
}

func readLines(r *bufio.Reader, shortest string) (string, error) {
	var text []byte
	for string(text) != shortest && !bytes.HasSuffix(text, []byte("\r\n\r\n")) {
		line, err := r.ReadSlice('\n')
		text = append(text, line...)
		switch {
		case len(text) > MaxHead:
			return "", ErrTooLarge
		case errors.Is(err, bufio.ErrBufferFull):
		case errors.Is(err, io.EOF):
			return "", io.ErrUnexpectedEOF
		case err != nil:
			return "", err
		case !bytes.HasSuffix(text, []byte("\r\n")):
			return "", malformed("a line ends without CR")
		}
	}
	return string(text), nil
}

func parseFields(text string) (Header, error) {
	header := make(Header, 0, strings.Count(text, "\n")+3)
	for {
		line, rest, _ := strings.Cut(text, "\r\n")
		if line == "" {
			return header, nil
		}
		name, value, found := strings.Cut(line, ":")
		if !found || !IsToken(name) || !isValue(value) {
			return nil, malformed("bad field")
		}
		header, text = append(header, Field{name, trim(value)}), rest
	}
}

// parse fills in the head from its fields, and counts those named Host.
func (h *Head) parse(text string) (hosts int, err error) {
	all, err := parseFields(text)
	if err != nil {
		return 0, err
	}
	var connection, upgrade string
	h.Length, h.Header = Unstated, all[:0]
	for _, f := range all {
		switch {
		case !f.Hop():
			h.Header = append(h.Header, f)
		case f.Is("Host"):
			h.Host, hosts = f.Value, hosts+1
		case f.Is("Content-Length"):
			n, err := strconv.ParseUint(f.Value, 10, 63)
			if err != nil || h.Length != Unstated && h.Length != int64(n) {
				return 0, malformed("bad or conflicting Content-Length")
			}
			h.Length = int64(n)
		case f.Is("Transfer-Encoding"):
			if h.Old || h.Length != Unstated || len(f.Value) != len("chunked") || !strings.EqualFold(f.Value, "chunked") {
				return 0, malformed("unsupported or conflicting Transfer-Encoding")
			}
			h.Length = Chunked
		case f.Is("Upgrade"):
			upgrade = f.Value
		case f.Is("Connection") && connection == "":
			connection = f.Value
		case f.Is("Connection"):
			connection += "," + f.Value
		}
	}
	return hosts, h.obey(connection, upgrade)
}

// obey acts on the options of a Connection field.
func (h *Head) obey(connection, upgrade string) error {
	const maxOptions = 32
	if strings.Count(connection, ",") > maxOptions {
		return malformed("too many Connection options")
	}
	persist := !h.Old
	for option := range strings.SplitSeq(connection, ",") {
		switch f := (Field{Name: trim(option)}); {
		case f.Name == "":
		case f.Is("close"):
			h.Close = true
		case f.Is("keep-alive"):
			persist = true
		case f.Is("upgrade"):
			h.Upgrade = upgrade
		default:
			h.Header = slices.DeleteFunc(h.Header, func(other Field) bool { return other.Is(f.Name) })
		}
	}
	h.Close = h.Close || !persist
	return nil
}

func trim(s string) string {
	for s != "" && (s[0] == ' ' || s[0] == '\t') {
		s = s[1:]
	}
	for s != "" && (s[len(s)-1] == ' ' || s[len(s)-1] == '\t') {
		s = s[:len(s)-1]
	}
	return s
}

// IsToken reports whether s can be a method or a field's name.
func IsToken(s string) bool { return httpguts.ValidHeaderFieldName(s) }

func isValue(s string) bool { return httpguts.ValidHeaderFieldValue(s) }

// IsTarget reports whether s can stand in a request line.
func IsTarget(s string) bool {
	for i := range len(s) {
		if s[i] <= ' ' || s[i] == 0x7f {
			return false
		}
	}
	return s != ""
}
