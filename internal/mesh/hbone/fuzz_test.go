package hbone

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"testing"

	"golang.org/x/net/http2"
	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/panics"
)

// Whatever a client sends after its settings, the session and its handlers end when it hangs up.
func FuzzFrames(f *testing.F) {
	var seed bytes.Buffer
	s := script{http2.NewFramer(&seed, nil)}
	_ = errors.Join(s.headers(1, ":method=CONNECT :authority=10.0.0.1:80 baggage=a=b"), s.WriteData(1, false, []byte("a")),
		s.WriteDataPadded(1, true, []byte("b"), []byte{0}), s.WriteWindowUpdate(1, 9), s.WritePing(false, [8]byte{}),
		s.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 1}), s.headers(3, ":method=GET :path=/ :scheme=https"),
		s.WriteRSTStream(1, http2.ErrCodeCancel), s.WriteGoAway(1, http2.ErrCodeNo, nil))
	f.Add(seed.Bytes())
	config := mutualTLS(f)
	f.Fuzz(func(t *testing.T, frames []byte) {
		near, far := socketPair(t)
		var client sync.WaitGroup
		defer client.Wait()
		client.Go(func() {
			conn := tls.Client(near, config)
			client.Go(func() { _, _ = io.Copy(io.Discard, conn) })
			_, _ = conn.Write(slices.Concat([]byte(http2.ClientPreface), []byte{0, 0, 0, byte(http2.FrameSettings), 0, 0, 0, 0, 0}, frames))
			_ = near.CloseWrite()
		})
		session, err := newSession(far, tls.Server, config)
		must(t, err)
		session.handle = func(stream *Stream) {
			if _ = stream.Accept(); stream.Authority == "" {
				t.Error("a request with no authority was handled")
			}
		}
		must(t, session.handshake())
		err = session.read()
		session.fail(err)
		if session.handlers.Wait(); errors.Is(err, panics.ErrFault) {
			t.Fatal(err)
		}
	})
}

func socketPair(t *testing.T) (near, far Socket) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	must(t, err)
	adopt := func(fd int) Socket {
		file := os.NewFile(uintptr(fd), "socket")
		defer file.Close()
		conn, err := net.FileConn(file)
		must(t, err)
		t.Cleanup(func() { conn.Close() })
		return conn.(Socket)
	}
	return adopt(fds[0]), adopt(fds[1])
}
