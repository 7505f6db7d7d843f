package doorman

import (
	"errors"
	"net"
	"os"
	"syscall"
	"testing"
)

func dialFrom(t *testing.T, last byte, to net.Addr) net.Conn {
	conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, last)}}).Dial("tcp", to.String())
	if errors.Is(err, syscall.ECONNRESET) {
		return nil
	} else if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

func TestOneAddressGetsHalfAndPlacesComeBack(t *testing.T) {
	tcp, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer tcp.Close()
	held := make(chan net.Conn, 10)
	go func() {
		for guard := Guard(tcp, 4); ; {
			conn, err := guard.Accept()
			if err != nil {
				return
			}
			held <- conn
			_, _ = conn.Write([]byte("!"))
		}
	}()
	try := func(sources ...byte) (fates string) {
		for _, last := range sources {
			answer := []byte("-")
			if conn := dialFrom(t, last, tcp.Addr()); conn != nil {
				_, _ = conn.Read(answer)
			}
			fates += string(answer)
		}
		return fates
	}
	if got := try(1, 1, 1, 2, 3, 4); got != "!!-!!-" {
		t.Errorf("got %s", got)
	}
	first := <-held
	first.Close()
	first.Close()
	if got := try(1, 4); got != "!-" {
		t.Errorf("after one has left, got %s", got)
	}
}

func TestAShortageOfDescriptorsIsWaitedOut(t *testing.T) {
	failures := []error{&net.OpError{Err: os.NewSyscallError("accept4", syscall.EMFILE)}, net.ErrClosed}
	_, err := Accept(func() (conn net.Conn, err error) {
		err, failures = failures[0], failures[1:]
		return nil, err
	})
	if !errors.Is(err, net.ErrClosed) {
		t.Errorf("got %v", err)
	}
}
