// Package doorman bounds the connections that a listener holds, so that a flood
// at one port leaves descriptors and memory for all else in the process.
package doorman

import (
	"errors"
	"log/slog"
	"math"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// What a listener may hold, by its work.
const (
	// Many is for what every node, pod and proxy connects to.
	Many = 32768
	// Some is for a node's own services.
	Some = 2048
	// Few is for probes and scrapes.
	Few = 256

	mostPerAddress = 4096
	shortagePause  = 50 * time.Millisecond
)

// Descriptors returns how many the process may have open.
var Descriptors = sync.OnceValue(func() int {
	limit := syscall.Rlimit{Cur: 1024}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)
	return int(min(limit.Cur, math.MaxInt32))
})

// Accept calls a listener's method, and waits out a shortage of descriptors or memory.
func Accept[Conn any](accept func() (Conn, error)) (Conn, error) {
	for ; ; time.Sleep(shortagePause) {
		conn, err := accept()
		if errno, _ := errors.AsType[syscall.Errno](err); errno != syscall.EMFILE && errno != syscall.ENFILE && errno != syscall.ENOBUFS && errno != syscall.ENOMEM {
			return conn, err
		}
	}
}

// A Tally counts a proxy's connections at one listener. It admits as many as a
// quarter of the process's descriptors, since each takes a second one.
type Tally struct {
	open atomic.Int64
	complaint
}

// Admit resets a connection that is one too many. Leave must follow for any other.
func (t *Tally) Admit(conn net.Conn) bool {
	most := Descriptors() / 4
	if t.open.Add(1) <= int64(most) {
		return true
	}
	t.Leave()
	t.refuse(conn, most)
	return false
}

// Leave gives a connection's place back.
func (t *Tally) Leave() { t.open.Add(-1) }

// A complaint is logged once a minute at most, by the goroutine that accepts.
type complaint struct{ made time.Time }

func (c *complaint) refuse(conn net.Conn, limit int) {
	if time.Since(c.made) > time.Minute {
		c.made = time.Now()
		slog.Warn("too many connections; refusing more", "at", conn.LocalAddr(), "from", conn.RemoteAddr(), "limit", limit)
	}
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0) // or else it is merely closed
	}
	conn.Close()
}

type guarded struct {
	net.Listener
	most, mostEach int
	complaint

	mu   sync.Mutex
	open int
	each map[netip.Addr]int
}

// Guard returns a listener that holds at most so many connections, or half of the
// process's descriptors. One address gets at most half of those. Any more are reset.
func Guard(tcp net.Listener, most int) net.Listener {
	most = min(most, Descriptors()/2)
	return &guarded{Listener: tcp, most: most, mostEach: min(most/2, mostPerAddress), each: map[netip.Addr]int{}}
}

func (g *guarded) Accept() (net.Conn, error) {
	for {
		conn, err := Accept(g.Listener.Accept)
		tcp, ok := conn.(*net.TCPConn)
		if !ok {
			return conn, err
		}
		peer, _ := tcp.RemoteAddr().(*net.TCPAddr)
		from := peer.AddrPort().Addr()
		reached := g.enter(from)
		if reached == 0 {
			return &guest{TCPConn: tcp, host: g, from: from}, nil
		}
		g.refuse(tcp, reached)
	}
}

// enter returns the limit that stands in the way, or zero.
func (g *guarded) enter(from netip.Addr) (reached int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.open >= g.most:
		return g.most
	case g.each[from] >= g.mostEach:
		return g.mostEach
	}
	g.open++
	g.each[from]++
	return 0
}

type guest struct {
	*net.TCPConn
	host *guarded
	from netip.Addr
	left bool // guarded by the host's lock
}

func (c *guest) Close() error {
	g := c.host
	g.mu.Lock()
	if !c.left {
		c.left = true
		g.open--
		if g.each[c.from]--; g.each[c.from] == 0 {
			delete(g.each, c.from)
		}
	}
	g.mu.Unlock()
	return c.TCPConn.Close()
}
