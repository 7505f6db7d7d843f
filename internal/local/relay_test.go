package local

import (
	"net"
	"testing"
)

// To take it for dead would have every node's link made anew.
func TestARelayWithNoServerBehindItIsPublished(t *testing.T) {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		for conn, err := listener.AcceptTCP(); err == nil; conn, err = listener.AcceptTCP() {
			_ = conn.SetLinger(0)
			conn.Close()
		}
	}()
	c := &Cluster{record: record{Rootless: true, APIPort: listener.Addr().(*net.TCPAddr).AddrPort().Port()}}
	for i := range 500 {
		if !c.published() {
			t.Fatalf("try %d took the relay for dead", i)
		}
	}
}
