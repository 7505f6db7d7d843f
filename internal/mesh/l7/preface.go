package l7

import (
	"bufio"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"

	"cluster.local/proa/internal/mesh/access"
	"cluster.local/proa/internal/mesh/http1"
)

var errProxyHeader = errors.New("the connection does not start with a PROXY v2 header for TCP")

func readProxyHeader(in *bufio.Reader) (peer Peer, err error) {
	const signature, identityTLV = "\r\n\r\n\x00\r\nQUIT\n\x21", 0xD0
	var fixed [16]byte
	if _, err := io.ReadFull(in, fixed[:]); err != nil {
		return peer, err
	}
	size := map[byte]int{0x11: net.IPv4len, 0x21: net.IPv6len}[fixed[13]]
	rest := make([]byte, binary.BigEndian.Uint16(fixed[14:]))
	if string(fixed[:13]) != signature || size == 0 || len(rest) < 2*size+4 {
		return peer, errProxyHeader
	}
	if _, err := io.ReadFull(in, rest); err != nil {
		return peer, err
	}
	source, _ := netip.AddrFromSlice(rest[:size])
	destination, _ := netip.AddrFromSlice(rest[size : 2*size])
	peer.Source = netip.AddrPortFrom(source.Unmap(), binary.BigEndian.Uint16(rest[2*size:]))
	peer.Destination = netip.AddrPortFrom(destination.Unmap(), binary.BigEndian.Uint16(rest[2*size+2:]))
	for rest = rest[2*size+4:]; len(rest) >= 3; {
		end := 3 + int(binary.BigEndian.Uint16(rest[1:]))
		if end > len(rest) {
			return peer, errProxyHeader
		}
		if rest[0] == identityTLV {
			peer.Identity = string(rest[3:end])
		}
		rest = rest[end:]
	}
	return peer, nil
}

// peekServerName lets crypto/tls read a ClientHello that stays in the buffer.
func peekServerName(in *bufio.Reader) (name string) {
	_ = tls.Server(&peeker{in: in}, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		name = access.Hostname(hello.ServerName)
		return nil, io.EOF
	}}).Handshake()
	return name
}

// peeker reads without consuming, and discards what is written.
type peeker struct {
	net.Conn
	in     *bufio.Reader
	offset int
}

func (p *peeker) Read(b []byte) (int, error) {
	if _, err := p.in.Peek(p.offset + 1); err != nil {
		return 0, err
	}
	all, _ := p.in.Peek(p.in.Buffered())
	n := copy(b, all[p.offset:])
	p.offset += n
	return n, nil
}

func (p *peeker) Write(b []byte) (int, error) { return len(b), nil }

// peekUntil reads ahead until judge is sure of its answer. An error makes it no.
func peekUntil(in *bufio.Reader, judge func(start string) (answer, sure bool)) bool {
	for {
		start, _ := in.Peek(in.Buffered())
		if answer, sure := judge(string(start)); sure {
			return answer
		}
		if _, err := in.Peek(len(start) + 1); err != nil {
			return false
		}
	}
}

func opensLikeHTTP2(start string) (answer, sure bool) {
	const preface = "PRI * HTTP/2.0"
	if strings.HasPrefix(start, preface) {
		return true, true
	}
	return false, !strings.HasPrefix(preface, start)
}

// opensLikeHTTP is generous, since whatever an application might take for HTTP
// must not pass as opaque bytes.
func opensLikeHTTP(start string) (answer, sure bool) {
	methods := []string{"GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH", "PRI"}
	line, _, whole := strings.Cut(strings.ToUpper(strings.TrimLeft(start, "\r\n")), "\n")
	method, target, spaced := strings.Cut(strings.ReplaceAll(line, "\t", " "), " ")
	target = strings.TrimLeft(target, " ")
	known := slices.ContainsFunc(methods, func(m string) bool { return strings.HasPrefix(m, method) })
	switch {
	case method != "" && !http1.IsToken(method):
		return false, true
	case spaced && (strings.HasPrefix(target, "/") || strings.HasPrefix(target, "HTTP") || strings.Contains(target, " HTTP/")):
		return true, true
	}
	return false, whole || !known
}
