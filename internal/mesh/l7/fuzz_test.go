package l7

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"net/http"
	"strings"
	"testing"
)

func FuzzProxyHeader(f *testing.F) {
	f.Add([]byte("\r\n\r\n\x00\r\nQUIT\n\x21\x11\x00\x10\x0a\x00\x00\x01\x0a\x00\x00\x02\x00\x01\x00\x50\xd0\x00\x01aGET"))
	f.Fuzz(func(t *testing.T, sent []byte) {
		in := bufio.NewReader(bytes.NewReader(sent))
		if peer, err := readProxyHeader(in); err == nil {
			rest, _ := io.ReadAll(in)
			if !peer.Source.IsValid() || !peer.Destination.IsValid() || !bytes.Equal(rest, sent[16+int(binary.BigEndian.Uint16(sent[14:])):]) {
				t.Fatalf("got %v, and left %q", peer, rest)
			}
		}
	})
}

// Whatever net/http takes for a request must not pass as opaque bytes, however it arrives.
func FuzzDetection(f *testing.F) {
	f.Add("GET / HTTP/1.1\r\nHost: a\r\n\r\n")
	f.Add("OPTIONS * HTTP/1.0\n\n")
	f.Add("PROPFIND /a HTTP/1.1\r\nHost: a\r\n\r\n")
	f.Fuzz(func(t *testing.T, sent string) {
		request, err := http.ReadRequest(bufio.NewReader(strings.NewReader(sent)))
		if err != nil {
			peekServerName(bufio.NewReader(strings.NewReader(sent)))
			return
		}
		if request.Body.Close(); !peekUntil(bufio.NewReaderSize(strings.NewReader(sent), len(sent)), opensLikeHTTP) {
			t.Fatal("it passes for something other than HTTP")
		}
	})
}
