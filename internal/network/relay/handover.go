package relay

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/doorman"
)

// A cluster's only server is given the very connections that reach the published
// port, so that the relay need not copy their bytes. Each comes as a descriptor in a
// datagram, at a socket that is named after the server's line in the ServersFile.
func handoverSocket(runDir, server string) string { return filepath.Join(runDir, server+".sock") }

// handOver fails if the server does not listen or is behind.
func handOver(conn *net.TCPConn, socket string) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	sender, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer unix.Close(sender)
	closed := raw.Control(func(fd uintptr) {
		err = unix.Sendmsg(sender, []byte{0}, unix.UnixRights(int(fd)), &unix.SockaddrUnix{Name: socket}, 0)
	})
	return errors.Join(closed, err)
}

// An heir is a server's listener, which also yields the connections that it is handed.
type heir struct {
	net.Listener
	handed   *net.UnixConn
	arrivals chan net.Conn
	closed   chan struct{}
	closing  sync.Once
}

// Inherit returns a listener that accepts both what the given one does, and what the
// relay with that run directory hands over to the server at an address.
func Inherit(listener net.Listener, runDir, server string) (net.Listener, error) {
	socket := handoverSocket(runDir, server)
	os.Remove(socket) // of an earlier run
	handed, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: socket})
	if err != nil {
		return nil, fmt.Errorf("listen for the relay's connections: %w", err)
	}
	h := &heir{Listener: listener, handed: handed, arrivals: make(chan net.Conn), closed: make(chan struct{})}
	go h.gather(func() (net.Conn, error) { return doorman.Accept(listener.Accept) })
	go h.gather(h.receive)
	return h, nil
}

func (h *heir) gather(next func() (net.Conn, error)) {
	defer h.Close()
	for {
		conn, err := next()
		if err != nil {
			return
		}
		select {
		case h.arrivals <- conn:
		case <-h.closed:
			conn.Close()
		}
	}
}

// receive passes over a connection for which this process has no descriptor left.
func (h *heir) receive() (net.Conn, error) {
	for control := make([]byte, unix.CmsgSpace(4)); ; {
		_, size, _, _, err := h.handed.ReadMsgUnix(make([]byte, 1), control)
		if err != nil {
			return nil, err
		}
		messages, _ := unix.ParseSocketControlMessage(control[:size])
		if len(messages) == 0 {
			continue
		}
		fds, _ := unix.ParseUnixRights(&messages[0])
		for _, fd := range fds {
			file := os.NewFile(uintptr(fd), "handed over")
			conn, err := net.FileConn(file)
			if file.Close(); err == nil {
				return conn, nil
			}
		}
	}
}

func (h *heir) Accept() (net.Conn, error) {
	select {
	case conn := <-h.arrivals:
		return conn, nil
	case <-h.closed:
		return nil, net.ErrClosed
	}
}

func (h *heir) Close() error {
	h.closing.Do(func() { close(h.closed) })
	return errors.Join(h.Listener.Close(), h.handed.Close())
}
