package hbone

import (
	"context"
	"net"
	"strings"
	"testing"
)

func TestAPanicResetsOnlyItsStream(t *testing.T) {
	config := mutualTLS(t)
	conn, err := net.DialTCP("tcp", nil, listen(t, func(conn *net.TCPConn) {
		_ = Serve(t.Context(), context.Background(), conn, config, func(stream *Stream) {
			if stream.Authority == "faulty:1" {
				panic("bug")
			}
			_ = stream.Accept()
		})
	}))
	must(t, err)
	session, err := Dial(t.Context(), conn, config)
	must(t, err)
	if _, err := session.Connect(t.Context(), "faulty:1"); err == nil || !strings.Contains(err.Error(), "reset") {
		t.Errorf("got %v", err)
	}
	_, err = session.Connect(t.Context(), "sound:1")
	must(t, err)
}
