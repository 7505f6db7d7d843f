package wire

import (
	"errors"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// maxBacklog is the most that an unprivileged process can leave in a pipe.
const maxBacklog = 1 << 20

// buffers are borrowed for one read, so that a quiet stream costs no memory.
var buffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

// Relay passes a process's output, from a non-blocking pipe or terminal, to
// deliver, which must not keep it. It returns when the stream or its process ends.
func Relay(stream *os.File, deliver func([]byte)) {
	raw, err := stream.SyscallConn()
	if err != nil {
		return
	}
	var n int
	read := func(fd int) (err error) {
		buf := buffers.Get().(*[32 << 10]byte)
		defer buffers.Put(buf)
		if n, err = unix.Read(fd, buf[:]); n > 0 {
			deliver(buf[:n])
		}
		return err
	}
	for err = Retry(raw.Read, read); err == nil && n > 0; {
		err = Retry(raw.Read, read)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		_ = raw.Control(func(fd uintptr) { // fails only if the stream is closed
			for left := maxBacklog; left > 0 && read(int(fd)) == nil && n > 0; {
				left -= n
			}
		})
	}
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
