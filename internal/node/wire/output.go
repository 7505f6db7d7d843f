package wire

import (
	"cmp"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// maxBacklog is the most that an unprivileged process can leave in a pipe.
const maxBacklog = 1 << 20

type buffer [32 << 10]byte

// buffers are borrowed for one read, so that a quiet stream costs no memory.
var buffers = sync.Pool{New: func() any { return new(buffer) }}

// Relay passes a process's output, from a non-blocking pipe or terminal, to
// deliver, which must not keep it. It returns when the stream or its process ends.
func Relay(stream *os.File, deliver func([]byte)) {
	raw, err := stream.SyscallConn()
	if err != nil {
		return
	}
	for err == nil {
		_, err = pass(raw.Read, deliver)
	}
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return
	}
	withoutWaiting := func(read func(fd uintptr) bool) error { return raw.Control(func(fd uintptr) { read(fd) }) }
	for left := maxBacklog; left > 0; {
		n, err := pass(withoutWaiting, deliver)
		if err != nil {
			return
		}
		left -= n
	}
}

// pass delivers one read. It lets go of the stream first, so that a stalled
// receiver does not hold up whoever closes it.
func pass(wait func(func(fd uintptr) bool) error, deliver func([]byte)) (n int, err error) {
	var buf *buffer
	err = Retry(wait, func(fd int) (err error) {
		buf = buffers.Get().(*buffer)
		if n, err = unix.Read(fd, buf[:]); n > 0 {
			return nil
		}
		buffers.Put(buf)
		buf = nil
		return cmp.Or(err, io.EOF)
	})
	if err == nil {
		deliver(buf[:n])
		buffers.Put(buf)
	}
	return n, err
}

// Finish tells Relay that the process has ended: it delivers what is waiting
// and returns, even if some other process still has the stream open.
func Finish(stream *os.File) {
	_ = stream.SetReadDeadline(time.Unix(1, 0)) // fails only if the stream is closed
}

// Resize sets a terminal's size.
func Resize(terminal *os.File, width, height uint16) {
	if raw, err := terminal.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // a terminal that has gone needs no size
			_ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Col: width, Row: height})
		})
	}
}
