package grid

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"

	"cluster.local/proa/internal/panics"
)

var errProtocol = errors.New("the peer broke the protocol")

// read hands out frames until the connection fails. It waits for nothing else.
func (c *Conn) read(ctx context.Context, from io.Reader) (err error) {
	defer panics.Into(&err)
	for header := make([]byte, headerSize); ; {
		if _, err := io.ReadFull(from, header); err != nil {
			return err
		}
		c.heard.Store(true)
		what, size, id := op(header[0]), int(binary.BigEndian.Uint32(header)&(1<<24-1)), binary.BigEndian.Uint64(header[4:])
		if size > maxPayload || what == opData && size > chunkSize {
			return fmt.Errorf("%w: a frame of %d bytes", errProtocol, size)
		}
		var payload []byte
		if what == opData && size >= chunkSize/4 {
			payload = chunks.Get().(*[chunkSize]byte)[:size]
		} else {
			payload = make([]byte, size)
		}
		if _, err := io.ReadFull(from, payload); err != nil {
			return err
		}
		if err := c.dispatch(ctx, what, id, payload); err != nil {
			return fmt.Errorf("%w: %w", errProtocol, err)
		}
	}
}

func (c *Conn) dispatch(ctx context.Context, what op, id uint64, payload []byte) error {
	switch what {
	case opCall, opOpen:
		return c.serve(ctx, what, id, payload)
	case opPing:
		if c.out.full() == nil { // or else the backlog is sign of life enough
			c.out.post(opPong, 0)
		}
	case opReply:
		c.answer(id, answer{payload: payload})
	case opFail:
		err := decodeError(payload)
		c.answer(id, answer{err: err})
		c.abandon(id, err, err)
	case opClose:
		c.abandon(id, io.EOF, net.ErrClosed)
	case opData, opEnd, opCredit:
		c.mu.Lock()
		s := c.streams[id]
		c.mu.Unlock()
		if s != nil { // or else it was closed here while this was on its way
			return s.receive(what, payload)
		}
	}
	return nil // a pong, or an op of a later version
}

func (c *Conn) answer(id uint64, a answer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if waiter, ok := c.waiting[id]; ok {
		delete(c.waiting, id)
		waiter <- a // It has room for one.
	}
}

// abandon ends what the peer has given up. The handler of a stream that was
// merely closed goes on, since it may have the last bytes yet to deal with.
func (c *Conn) abandon(id uint64, readErr, writeErr error) {
	c.mu.Lock()
	s, cancel := c.streams[id], c.served[id]
	delete(c.streams, id)
	c.mu.Unlock()
	if s != nil {
		s.finish(readErr, writeErr)
	}
	if cancel != nil && !errors.Is(readErr, io.EOF) {
		cancel()
	}
}
