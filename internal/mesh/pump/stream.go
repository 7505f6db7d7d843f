package pump

import (
	"io"
	"net"
	"os"
	"syscall"
)

// Quicken returns the bytes of a connection, for one reader and one writer that have
// buffers of their own. Those of a bare TCP socket move as all others here do.
func Quicken(conn net.Conn) io.ReadWriter {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return conn
	}
	socket, err := tcp.SyscallConn()
	if err != nil {
		return conn
	}
	s := &stream{Source: Source{Socket: socket}}
	s.tryRead, s.tryWrite = s.readOnce, s.out.writeRest
	return s
}

// A stream keeps the state of its calls, so that they allocate nothing.
type stream struct {
	Source
	in, out           transfer
	tryRead, tryWrite func(fd uintptr) (done bool)
}

type transfer struct {
	data  []byte
	n     int
	errno syscall.Errno
}

func (s *stream) Read(p []byte) (int, error) {
	s.lengthenStreak()
	s.in = transfer{data: p}
	n, err := s.in.outcome("read", s.Socket.Read(s.tryRead))
	if n == 0 && err == nil && len(p) > 0 {
		err = io.EOF
	}
	return n, err
}

func (s *stream) readOnce(fd uintptr) bool {
	if s.in.n, s.in.errno = call(syscall.SYS_READ, fd, s.in.data); s.in.n == 0 {
		s.streak = 0
	}
	return s.in.errno != syscall.EAGAIN
}

func (s *stream) Write(p []byte) (int, error) {
	s.out = transfer{data: p}
	return s.out.outcome("write", s.Socket.Write(s.tryWrite))
}

func (t *transfer) writeRest(fd uintptr) (done bool) {
	for t.errno = 0; t.n < len(t.data) && t.errno == 0; {
		var n int
		n, t.errno = call(syscall.SYS_WRITE, fd, t.data[t.n:])
		t.n += n
	}
	return t.errno != syscall.EAGAIN
}

// outcome takes the poller's error, and lets go of the data.
func (t *transfer) outcome(action string, err error) (int, error) {
	if t.data = nil; err == nil && t.errno != 0 {
		err = os.NewSyscallError(action, t.errno)
	}
	return t.n, err
}
