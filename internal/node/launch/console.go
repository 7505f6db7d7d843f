package launch

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/node/wire"
)

// console is the socket on which another runtime hands over the master side of a terminal.
type console struct {
	fd   int
	path string
}

// listenForConsole names the socket through a descriptor of its folder, since an address holds only 107 bytes.
func listenForConsole(dir, name string) (console, error) {
	folder, err := unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return console{}, err
	}
	c := console{path: fmt.Sprintf("/proc/%d/fd/%d/%s", os.Getpid(), folder, name)}
	if c.fd, err = unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0); err != nil {
		return c, err
	}
	return c, errors.Join(unix.Bind(c.fd, &unix.SockaddrUnix{Name: c.path}), unix.Listen(c.fd, 1))
}

// forward passes on the terminal that the runtime has sent.
func (c console) forward(parent *wire.Conn) error {
	conn, _, err := unix.Accept4(c.fd, unix.SOCK_CLOEXEC)
	if err != nil {
		return err
	}
	sender := wire.Adopt(conn)
	defer sender.Close()
	m, err := sender.Receive()
	if err != nil {
		return err
	} else if m.File == nil {
		return errors.New("the runtime sent none")
	}
	defer m.File.Close()
	return sendTerminal(parent, m.File)
}
