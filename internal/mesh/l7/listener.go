package l7

import (
	"context"
	"errors"
	"io"
	"net"
	"strconv"
	"sync/atomic"
	"time"

	"cluster.local/proa/internal/doorman"
)

// acceptPause is the wait after a failure such as a lack of descriptors.
const acceptPause = 50 * time.Millisecond

type socket struct {
	address string
	port    uint16
}

// listener outlives the tables that pass through it, so a change never closes its socket.
type listener struct {
	proxy  *Proxy
	table  atomic.Pointer[table]
	socket io.Closer
	closed atomic.Bool
}

func (l *listener) open(at socket) error {
	address := net.JoinHostPort(at.address, strconv.Itoa(int(at.port)))
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	tcp, err := config.Listen(context.Background(), "tcp", address)
	if err == nil {
		l.socket = tcp
		l.proxy.running.Go(func() { l.accept(tcp) })
	}
	return err
}

func (l *listener) accept(tcp net.Listener) {
	for open := new(doorman.Tally); ; {
		conn, err := tcp.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			l.proxy.Log.Warn("accept failed", "err", err)
			time.Sleep(acceptPause)
			continue
		}
		if !open.Admit(conn) {
			continue
		}
		c := l.adopt(context.Background(), conn)
		c.Source, c.Destination = addressOf(conn.RemoteAddr()), addressOf(conn.LocalAddr())
		l.proxy.running.Go(func() {
			defer open.Leave()
			if err := c.serve(); err != nil {
				l.proxy.Log.Debug("connection failed", "src.addr", c.Source, "err", err)
			}
		})
	}
}

func (l *listener) close() {
	l.closed.Store(true)
	l.socket.Close()
}
