// Package pump moves bytes between sockets at the least cost to the scheduler.
//
// The sockets never block, so their reads and writes are made without telling
// the runtime. Told, it would take a write for a blocked call, since the kernel
// delivers a local packet within it, and wake another thread to take over.
package pump

import (
	"errors"
	"io"
	"os"
	"sync"
	"syscall"
	"unsafe"
)

// BufferSize is the most that one read takes: a whole number of TLS records.
const BufferSize = 128 << 10

// A Buffer belongs to whoever took it, or was handed it since.
type Buffer struct {
	N    int
	Data *[BufferSize]byte
}

var buffers = sync.Pool{New: func() any { return new([BufferSize]byte) }}

// Take returns an empty buffer.
func Take() Buffer { return Buffer{Data: buffers.Get().(*[BufferSize]byte)} }

// Release gives the buffer back.
func (b Buffer) Release() { buffers.Put(b.Data) }

func call(trap, fd uintptr, data []byte) (int, syscall.Errno) {
	for {
		n, _, errno := syscall.RawSyscall(trap, fd, uintptr(unsafe.Pointer(unsafe.SliceData(data))), uintptr(len(data)))
		if errno == 0 {
			return int(n), 0
		} else if errno != syscall.EINTR {
			return 0, errno
		}
	}
}

// A Source is the reading side of a socket, for one goroutine.
type Source struct {
	Socket syscall.RawConn
	streak int // reads since the last wait
}

// maxStreak is how many reads a source makes without waiting before it makes an
// ordinary system call. Only that wakes the runtime's monitor, without which a
// socket that is never empty would keep its processor from all the others.
const maxStreak = 16

func (s *Source) lengthenStreak() {
	if s.streak++; s.streak%maxStreak == 0 {
		_, _, _ = syscall.Syscall(syscall.SYS_GETPID, 0, 0, 0)
	}
}

// Read waits for bytes, and returns them in Data[start:end] of a buffer. It
// holds none while it waits.
func (s *Source) Read(start, end int) (b Buffer, err error) {
	s.lengthenStreak()
	var errno syscall.Errno
	err = s.Socket.Read(func(fd uintptr) (done bool) {
		b = Take()
		if b.N, errno = call(syscall.SYS_READ, fd, b.Data[start:end]); b.N == 0 {
			b.Release()
			s.streak = 0
		}
		return errno != syscall.EAGAIN
	})
	switch {
	case err != nil:
		return Buffer{}, err
	case errno != 0:
		return Buffer{}, os.NewSyscallError("read", errno)
	case b.N == 0:
		return Buffer{}, io.EOF
	}
	return b, nil
}

// Write waits until the socket has taken all of data.
func Write(socket syscall.RawConn, data []byte) (written int, err error) {
	t := transfer{data: data}
	return t.outcome("write", socket.Write(t.writeRest))
}

// Offer writes what the socket takes at once. A later Write meets any error again.
func Offer(socket syscall.RawConn, data []byte) (written int) {
	_ = socket.Write(func(fd uintptr) (done bool) {
		written, _ = call(syscall.SYS_WRITE, fd, data)
		return true
	})
	return written
}

// A Socket is a TCP or a Unix connection.
type Socket interface {
	io.ReadWriter
	syscall.Conn
}

const (
	// Below bulk, copying a message is cheaper than lending its pages to a pipe.
	bulk = 32 << 10
	// spliced is how much follows a bulk read through a pipe.
	spliced = 16 << 20
)

// Copy passes on what one socket receives, until its end.
func Copy(to, from Socket) (copied int64, err error) {
	var source Source
	if source.Socket, err = from.SyscallConn(); err != nil {
		return 0, err
	}
	sink, err := to.SyscallConn()
	for err == nil {
		var b Buffer
		if b, err = source.Read(0, bulk); err != nil {
			break
		}
		var n int
		n, err = Write(sink, b.Data[:b.N])
		b.Release()
		if copied += int64(n); n == bulk {
			var more int64
			more, err = io.CopyN(to, from, spliced)
			copied += more
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return copied, err
}
