package hbone

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// A script is a peer that writes single frames, for what RFC 9113 allows or forbids and net/http never does.
type script struct{ *http2.Framer }

func newScript(conn *tls.Conn) script {
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	s := script{http2.NewFramer(conn, conn)}
	s.AllowIllegalWrites, s.ReadMetaHeaders = true, hpack.NewDecoder(headerTableSize, nil)
	return s
}

// headers takes "NAME=VALUE NAME=VALUE".
func (s script) headers(id uint32, fields string) error {
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for field := range strings.FieldsSeq(fields) {
		name, value, _ := strings.Cut(field, "=")
		_ = encoder.WriteField(hpack.HeaderField{Name: name, Value: value, Sensitive: true})
	}
	return s.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: block.Bytes(), EndHeaders: true})
}

// next describes the next frame that is not upkeep.
func (s script) next() string {
	for {
		frame, err := s.ReadFrame()
		if err != nil {
			return err.Error()
		}
		switch f := frame.(type) {
		case *http2.MetaHeadersFrame:
			return f.PseudoValue("status") + f.PseudoValue("method")
		case *http2.RSTStreamFrame:
			return fmt.Sprint("reset ", f.ErrCode)
		case *http2.GoAwayFrame:
			return fmt.Sprint("go away ", f.ErrCode)
		}
	}
}

func TestAClientsMistakesAreNamed(t *testing.T) {
	config := mutualTLS(t)
	silent := listen(t, func(conn *net.TCPConn) { _, _ = io.Copy(io.Discard, conn) })
	tunnel := listen(t, func(conn *net.TCPConn) {
		_ = Serve(t.Context(), context.Background(), conn, config, func(stream *Stream) {
			if app, err := net.DialTCP("tcp", nil, silent); err == nil && stream.Accept() == nil {
				defer app.Close()
				_, _, _ = stream.Relay(t.Context(), app)
			}
		})
	})
	const connect = ":method=CONNECT :authority=10.0.0.1:80"
	for _, c := range []struct {
		want string
		send func(script) error
	}{
		{"400", func(s script) error { return s.headers(3, connect+" :scheme=https :path=/") }},
		{"400", func(s script) error { return s.headers(3, connect+" :protocol=websocket") }},
		{"400", func(s script) error { return s.headers(3, ":method=CONNECT") }},
		{"reset PROTOCOL_ERROR", func(s script) error { return s.headers(1, "trailer=x") }},
		{"go away PROTOCOL_ERROR", func(s script) error { return s.WriteData(0, false, nil) }},
		{"go away FLOW_CONTROL_ERROR", func(s script) error { return s.WriteWindowUpdate(0, maxWindow) }},
	} {
		conn, err := tls.Dial("tcp", tunnel.String(), config)
		must(t, err)
		_, err = io.WriteString(conn, http2.ClientPreface)
		s := newScript(conn)
		if must(t, errors.Join(err, s.WriteSettings(), s.headers(1, connect))); s.next() != "200" {
			t.Fatal("a sound request was refused")
		}
		must(t, c.send(s))
		if got := s.next(); got != c.want {
			t.Errorf("got %s, want %s", got, c.want)
		}
		conn.Close()
	}
}

func TestAConnectionThatWasNotTakenUpIsMadeAgain(t *testing.T) {
	config := mutualTLS(t)
	for name, first := range map[string]func(script) error{
		"a refused stream": func(s script) error { return s.WriteRSTStream(1, http2.ErrCodeRefusedStream) },
		"a crossed GOAWAY": func(s script) error { return s.WriteGoAway(0, http2.ErrCodeNo, nil) },
	} {
		var sessions atomic.Int32
		server := listen(t, func(tcp *net.TCPConn) {
			conn := tls.Server(tcp, config)
			s := newScript(conn)
			if _, err := io.CopyN(io.Discard, conn, int64(len(http2.ClientPreface))); err != nil || s.WriteSettings() != nil || s.next() != "CONNECT" {
				return
			}
			if sessions.Add(1) == 1 {
				_ = first(s)
			} else { // Any success will do, also after an interim answer.
				_ = errors.Join(s.headers(1, ":status=100"), s.headers(1, ":status=201"))
			}
			_, _ = io.Copy(io.Discard, conn)
		})
		pool := NewPool(func(Peer) (*Session, error) {
			conn, err := net.DialTCP("tcp", nil, server)
			if err != nil {
				return nil, err
			}
			return Dial(t.Context(), conn, config)
		})
		if _, err := pool.Connect(t.Context(), Peer{Address: loopback}, netip.AddrPortFrom(loopback, 80)); err != nil || sessions.Load() != 2 {
			t.Errorf("after %s: %v, with %d sessions", name, err, sessions.Load())
		}
	}
}
