package http1

import (
	"bufio"
	"io"
	"net/http"
	reflect "reflect"
	"strconv"
	"strings"
	"testing"
)

// A reading is what a parser made of the first message of some bytes.
type reading struct {
	start, body string
	header      http.Header
	left        int // bytes after the message
}

func fieldsOf(h http.Header) http.Header {
	h = h.Clone()
	for name := range h {
		if (Field{Name: name}).Hop() || name == "Trailer" || name == "Cache-Control" { // net/http takes the one, and adds the other
			delete(h, name)
		}
	}
	return h
}

// ours returns a reading, and the message as the proxy would pass it on.
func ours(data string, request bool) (got reading, forwarded string, err error) {
	source := strings.NewReader(data)
	in, read := bufio.NewReader(source), ReadResponse
	if request {
		read = ReadRequest
	}
	head, err := read(in)
	if err != nil {
		return got, "", err
	}
	var again strings.Builder
	out, length := bufio.NewWriter(&again), head.Length
	if request {
		got.start = head.Method + " " + head.Target
		Put(out, got.start, " HTTP/1.1\r\nHost: ", head.Host, "\r\n")
	} else {
		got.start = strconv.Itoa(head.Status)
		Put(out, "HTTP/1.1 ", got.start, " \r\n")
	}
	if request && length == Unstated || !request && (head.Status < 200 || head.Status == 204 || head.Status == 304) {
		length = 0
	}
	WriteFraming(out, length)
	head.Header.Write(out)
	var body Body
	var content strings.Builder
	body.Reset(in, length)
	if _, err := WriteBody(out, io.TeeReader(&body, &content), length, func() Header { return body.Trailer }, make([]byte, 64)); err != nil {
		return got, "", err
	}
	got.header = http.Header{}
	for _, f := range head.Header {
		got.header.Add(f.Name, f.Value)
	}
	got.header, got.body, got.left = fieldsOf(got.header), content.String(), in.Buffered()+source.Len()
	err = out.Flush()
	return got, again.String(), err
}

func theirs(data string, request bool) (got reading, err error) {
	source := strings.NewReader(data)
	in := bufio.NewReaderSize(source, 2*MaxHead)
	var body io.ReadCloser
	if request {
		r, err := http.ReadRequest(in)
		if err != nil {
			return got, err
		}
		got.start, got.header, body = r.Method+" "+r.RequestURI, fieldsOf(r.Header), r.Body
	} else {
		r, err := http.ReadResponse(in, nil) //nolint:bodyclose // below
		if err != nil {
			return got, err
		}
		got.start, got.header, body = strconv.Itoa(r.StatusCode), fieldsOf(r.Header), r.Body
	}
	defer body.Close()
	content, err := io.ReadAll(body)
	got.body, got.left = string(content), in.Buffered()+source.Len()
	return got, err
}

// FuzzAgainstNetHTTP checks that no message which both parsers take means two
// things, and that what is passed on means what was read.
func FuzzAgainstNetHTTP(f *testing.F) {
	for _, seed := range []string{
		"GET /a?b HTTP/1.1\r\nHost: x\r\nA: 1\r\na:\t2 \r\n\r\nGET",
		"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 2\r\nContent-Length: 2\r\n\r\nabc",
		"POST / HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: Chunked\r\n\r\n1;x=y\r\na\r\n0\r\nT: 1\r\n\r\nrest",
		"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 3\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
		"POST / HTTP/1.0\r\nConnection: keep-alive, a, content-length\r\nA: 1\r\nContent-Length: 1\r\n\r\nab",
		"GET http://y/ HTTP/1.1\r\nHost: x\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n",
		"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\n\r\nHTTP",
		"HTTP/1.0 100 \n\r\n\r\n0", // a bare line feed in the reason
		"HTTP/1.0 200\r\nA: 1\r\n\r\nuntil the end",
		"HTTP/1.1 304 Not Modified\r\nContent-Length: 5\r\n\r\nHTTP/",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data string) {
		request := !strings.HasPrefix(data, "HTTP/")
		got, forwarded, err := ours(data, request)
		if err != nil {
			return // it may be stricter
		}
		direct, directErr := theirs(data, request)
		if directErr == nil && (direct.start != got.start || direct.body != got.body || direct.left != got.left) {
			t.Fatalf("%q\nis read as %+v\nand by net/http as %+v", data, got, direct)
		}
		got.left = 0
		switch behind, err := theirs(forwarded, request); {
		case err != nil && directErr == nil:
			t.Fatalf("%q\nis passed on as %q, which net/http refuses: %v", data, forwarded, err)
		case err == nil && !reflect.DeepEqual(behind, got):
			t.Fatalf("%q\nis read as %+v\nbut passed on as %+v", data, got, behind)
		}
	})
}
