package pump

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"testing"
)

func connected(t *testing.T) (near, far *net.TCPConn) {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	if near, err = net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr)); err != nil {
		t.Fatal(err)
	}
	if far, err = listener.AcceptTCP(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { near.Close(); far.Close() })
	return near, far
}

func TestCopyKeepsEveryByteInOrder(t *testing.T) {
	for _, size := range []int{0, 1, bulk - 1, bulk, bulk + 1, bulk + spliced, 2*spliced + 3*bulk} {
		sender, from := connected(t)
		to, receiver := connected(t)
		sent := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
		go func() {
			_, _ = sender.Write(sent)
			sender.Close()
		}()
		received := make(chan []byte)
		go func() {
			all, _ := io.ReadAll(receiver)
			received <- all
		}()
		copied, err := Copy(to, from)
		to.Close()
		if got := <-received; err != nil || copied != int64(size) || !bytes.Equal(got, sent) {
			t.Errorf("%d bytes: counted %d, delivered %d, error %v", size, copied, len(got), err)
		}
	}
}

func TestCopyReportsAReset(t *testing.T) {
	sender, from := connected(t)
	to, _ := connected(t)
	_ = sender.SetLinger(0)
	sender.Close()
	if _, err := Copy(to, from); err == nil {
		t.Error("a reset passed for the end of the stream")
	}
}
