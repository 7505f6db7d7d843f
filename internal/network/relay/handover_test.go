package relay

import (
	"errors"
	"io"
	"net"
	"testing"
)

func TestAServerGetsHandedConnectionsBesideItsOwn(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	published, publishedErr := net.Listen("tcp", "127.0.0.1:0")
	own, ownErr := net.Listen("tcp", "127.0.0.1:0")
	check(errors.Join(publishedErr, ownErr))
	defer published.Close()
	client, clientErr := net.Dial("tcp", published.Addr().String())
	near, nearErr := published.Accept()
	check(errors.Join(clientErr, nearErr))

	t.Chdir(t.TempDir())
	socket := handoverSocket(".", "server")
	if handOver(near.(*net.TCPConn), socket) == nil {
		t.Fatal("a connection was handed to nobody")
	}
	server, err := Inherit(own, ".", "server")
	check(err)
	expect := func(client net.Conn, text string) {
		t.Helper()
		_, err := io.WriteString(client, text)
		check(errors.Join(err, client.Close()))
		conn, err := server.Accept()
		check(err)
		defer conn.Close()
		if got, err := io.ReadAll(conn); string(got) != text || err != nil {
			t.Errorf("got %q, %v; want %q", got, err, text)
		}
	}
	check(errors.Join(handOver(near.(*net.TCPConn), socket), near.Close()))
	expect(client, "handed over")
	client, err = net.Dial("tcp", own.Addr().String())
	check(err)
	expect(client, "direct")

	server.Close()
	if _, err := server.Accept(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("a closed listener answered %v", err)
	}
}
