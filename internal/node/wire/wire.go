// Package wire carries messages and descriptors between the runtime's processes,
// over Unix sockets that keep message boundaries.
//
// It does without net and path/filepath, so that the roles that use it take over
// the process before most of the program has been initialised.
package wire

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const socketType = unix.SOCK_SEQPACKET | unix.SOCK_CLOEXEC

// Kind says what a message is. Each protocol numbers its own.
type Kind byte

// Message is what Receive returns. The receiver owns File, which is usually nil.
type Message struct {
	Kind Kind
	Data []byte
	File *os.File
}

// Conn is a connection, or a listening socket. Close interrupts its calls.
type Conn struct {
	file *os.File
	raw  syscall.RawConn
}

// Adopt takes over a socket, and keeps it from programs that this process runs.
func Adopt(fd int) *Conn {
	unix.CloseOnExec(fd)
	file := os.NewFile(uintptr(fd), "socket")
	raw, _ := file.SyscallConn() // fails only for a nil file
	return &Conn{file, raw}
}

// Pair returns a connection, and its other end for a child to inherit.
func Pair() (*Conn, *os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, socketType, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("make a socket pair: %w", err)
	}
	_ = unix.SetNonblock(fds[0], true) // cannot fail on a new socket
	return Adopt(fds[0]), os.NewFile(uintptr(fds[1]), "socket"), nil
}

// Listen replaces the socket file, and returns it for a child to inherit.
func Listen(file string) (*os.File, error) {
	_ = os.Remove(file) // binding reports what matters
	fd, err := socketAt(file, func(fd int, addr unix.Sockaddr) error {
		if err := unix.Bind(fd, addr); err != nil {
			return err
		}
		return unix.Listen(fd, unix.SOMAXCONN)
	})
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), file), nil
}

// Dial connects to the socket file.
func Dial(file string) (*Conn, error) {
	fd, err := socketAt(file, func(fd int, addr unix.Sockaddr) error {
		if err := unix.Connect(fd, addr); err != nil {
			return err
		}
		return unix.SetNonblock(fd, true)
	})
	if err != nil {
		return nil, err
	}
	return Adopt(fd), nil
}

// socketAt names a file through its folder's descriptor, since an address holds only 107 bytes.
func socketAt(file string, use func(fd int, addr unix.Sockaddr) error) (int, error) {
	dir, err := unix.Open(path.Dir(file), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, fmt.Errorf("socket %s: %w", file, err)
	}
	defer unix.Close(dir)
	fd, err := unix.Socket(unix.AF_UNIX, socketType, 0)
	if err != nil {
		return 0, fmt.Errorf("socket %s: %w", file, err)
	}
	if err := use(fd, &unix.SockaddrUnix{Name: fmt.Sprintf("/proc/self/fd/%d/%s", dir, path.Base(file))}); err != nil {
		unix.Close(fd)
		return 0, fmt.Errorf("socket %s: %w", file, err)
	}
	return fd, nil
}

// Retry makes a system call through wait, which is a RawConn's Read or Write,
// until it neither would block nor is interrupted.
func Retry(wait func(func(fd uintptr) bool) error, call func(fd int) error) error {
	var callErr error
	if err := wait(func(fd uintptr) bool {
		for callErr = call(int(fd)); errors.Is(callErr, unix.EINTR); {
			callErr = call(int(fd))
		}
		return !errors.Is(callErr, unix.EAGAIN)
	}); err != nil {
		return err
	}
	return callErr
}

// Accept waits for a connection to a listening socket.
func (c *Conn) Accept() (*Conn, error) {
	var accepted int
	if err := Retry(c.raw.Read, func(fd int) (err error) {
		accepted, _, err = unix.Accept4(fd, unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)
		return err
	}); err != nil {
		return nil, err
	}
	return Adopt(accepted), nil
}

// Send sends one message, with a copy of each descriptor given (at most one).
func (c *Conn) Send(kind Kind, data []byte, fds ...int) error {
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	return Retry(c.raw.Write, func(fd int) error {
		_, err := unix.SendmsgBuffers(fd, [][]byte{{byte(kind)}, data}, rights, nil, unix.MSG_NOSIGNAL)
		return err
	})
}

// SendJSON sends a value as one message.
func SendJSON[T any](c *Conn, kind Kind, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return c.Send(kind, data)
}

// Receive waits for a message. It returns io.EOF once the peer has closed.
func (c *Conn) Receive() (Message, error) {
	var data, rights []byte
	err := Retry(c.raw.Read, func(fd int) error {
		size, _, _, _, err := unix.Recvmsg(fd, make([]byte, 1), nil, unix.MSG_PEEK|unix.MSG_TRUNC)
		if err != nil {
			return err
		} else if size == 0 {
			return io.EOF
		}
		data, rights = make([]byte, size), make([]byte, unix.CmsgSpace(4))
		_, n, _, _, err := unix.Recvmsg(fd, data, rights, unix.MSG_CMSG_CLOEXEC)
		rights = rights[:max(n, 0)]
		return err
	})
	if err != nil {
		return Message{}, err
	}
	m := Message{Kind: Kind(data[0]), Data: data[1:]}
	if control, err := unix.ParseSocketControlMessage(rights); err == nil && len(control) > 0 {
		if fds, err := unix.ParseUnixRights(&control[0]); err == nil && len(fds) > 0 {
			m.File = os.NewFile(uintptr(fds[0]), "received")
		}
	}
	return m, nil
}

// SetWriteDeadline bounds how long Send waits for a peer that does not read.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.file.SetWriteDeadline(t) }

// Close closes the socket.
func (c *Conn) Close() error { return c.file.Close() }
