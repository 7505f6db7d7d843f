// Package grid carries calls and streams between two nodes, on one connection.
//
// The connection is the caller's to make and to authenticate. After that the two
// ends are alike: either may call, and either may open a stream.
//
// The reader never waits for an application, so a stalled stream or a slow call
// delays no other. Bytes that arrived are read before any error that followed
// them. An ID is never used twice on a connection.
package grid

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// A peer that has sent nothing for pingAfter is asked for a sign of life, and
	// after maxPings without one it is given up.
	pingAfter = 5 * time.Second
	maxPings  = 3
	// maxServed bounds the calls and streams that a peer has open at once.
	maxServed = 4096
	// flushTimeout is how long Close waits for the peer to take the last bytes.
	flushTimeout = 2 * time.Second
)

// A Side is one of a connection's two ends.
type Side uint64

// The sides number their calls and streams apart: odd and even.
const (
	Dialer   Side = 1
	Acceptor Side = 2
)

// A Conn is one end of a connection. It is safe for concurrent use.
type Conn struct {
	raw    net.Conn
	routes *Routes
	side   Side
	out    outbox
	heard  atomic.Bool

	// life ends, with the cause, when the connection does.
	life context.Context
	end  context.CancelCauseFunc

	mu      sync.Mutex
	nextID  uint64
	waiting map[uint64]chan answer        // our calls, and our streams not yet accepted
	served  map[uint64]context.CancelFunc // the peer's, while their handlers run
	streams map[uint64]*Stream
}

// New returns a connection that answers by routes once it is Run.
func New(raw net.Conn, side Side, routes *Routes) *Conn {
	c := &Conn{
		raw: raw, routes: routes, side: side, nextID: uint64(side),
		waiting: map[uint64]chan answer{}, served: map[uint64]context.CancelFunc{}, streams: map[uint64]*Stream{},
	}
	c.out.wake, c.out.taken = make(chan struct{}, 1), make(chan struct{})
	c.life, c.end = context.WithCancelCause(context.Background())
	return c
}

// Run carries the traffic until the connection fails or ctx ends, and says why.
// Handlers see the values of ctx. What was written before the end is still sent.
func (c *Conn) Run(ctx context.Context) error {
	defer c.raw.Close()
	defer context.AfterFunc(ctx, func() { c.fail(errors.New("closed by this end")) })()
	handling, cancel := context.WithCancel(ctx)
	defer cancel()
	var reading, writing sync.WaitGroup
	reading.Go(func() { c.fail(c.read(handling, bufio.NewReaderSize(c.raw, 16<<10))) })
	writing.Go(func() { c.fail(c.out.drain(c.life, c.raw)) })
	c.keepAlive()

	_ = c.raw.SetDeadline(time.Now().Add(flushTimeout)) // fails only if it is closed already
	writing.Wait()
	// Closing with bytes unread would reset the connection, and take our last ones with it.
	if half, ok := c.raw.(interface{ CloseWrite() error }); !ok || half.CloseWrite() != nil {
		c.raw.Close()
	}
	reading.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.streams {
		s.finish(c.Err(), c.Err())
	}
	return c.Err()
}

// Done is closed when the connection has ended.
func (c *Conn) Done() <-chan struct{} { return c.life.Done() }

// Err says why it has ended, and is nil until then.
func (c *Conn) Err() error { return context.Cause(c.life) }

func (c *Conn) fail(cause error) {
	c.end(&Error{Unavailable, fmt.Sprintf("the connection to %s has ended: %v", c.raw.RemoteAddr(), cause)})
}

func (c *Conn) keepAlive() {
	ticker := time.NewTicker(pingAfter)
	defer ticker.Stop()
	for pings := 0; ; {
		select {
		case <-c.life.Done():
			return
		case <-ticker.C:
		}
		switch {
		case c.heard.Swap(false):
			pings = 0
		case pings == maxPings:
			c.fail(errors.New("the peer has gone silent"))
		default:
			pings++
			c.out.post(opPing, 0)
		}
	}
}
