package grid

import (
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

const (
	// window is how many bytes of a stream may be unread, in each direction.
	window    = 1 << 20
	chunkSize = 64 << 10
	// Frames are joined up to this size, so that a window of tiny ones costs little more than its bytes.
	crumbs = 1 << 10
)

var chunks = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// A Stream is a net.Conn inside a connection, with flow control of its own.
type Stream struct {
	// Subroute is the one that it was opened with.
	Subroute string

	conn    *Conn
	id      uint64
	accept  sync.Once
	reading sync.Mutex // each admits one caller, the only one to wait at its gate
	writing sync.Mutex

	mu       sync.Mutex
	in, out  gate
	queue    [][]byte
	offset   int // into the first of queue
	owed     int // bytes read, and not yet credited to the peer
	room     int // how much more the peer may send
	credit   int // how much more we may
	released bool
	unbind   func() bool // from the opener's context
}

// A gate is what one direction of a stream waits at.
type gate struct {
	moved    chan struct{}
	deadline time.Time
	err      error // once the direction has ended
}

func newStream(c *Conn, id uint64, subroute string) *Stream {
	return &Stream{
		Subroute: subroute, conn: c, id: id, room: window, credit: window,
		in: gate{moved: make(chan struct{}, 1)}, out: gate{moved: make(chan struct{}, 1)},
	}
}

// Accept lets the peer's Open return.
func (s *Stream) Accept() { s.accept.Do(func() { s.conn.out.post(opReply, s.id) }) }

// wait lets go of the lock until something may have changed.
func (s *Stream) wait(g *gate, other <-chan struct{}) {
	var due <-chan time.Time
	if !g.deadline.IsZero() {
		due = time.After(time.Until(g.deadline))
	}
	s.mu.Unlock()
	defer s.mu.Lock()
	select {
	case <-g.moved:
	case <-other:
	case <-due:
	}
}

func (g *gate) late() bool { return !g.deadline.IsZero() && !time.Now().Before(g.deadline) }

// Write returns once the bytes are on their way.
func (s *Stream) Write(p []byte) (n int, err error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	for n < len(p) {
		if err := cmp.Or(s.out.err, s.conn.Err()); err != nil {
			return n, err
		} else if s.out.late() {
			return n, os.ErrDeadlineExceeded
		}
		if full := s.conn.out.full(); full != nil || s.credit == 0 {
			s.wait(&s.out, full)
			continue
		}
		size := min(len(p)-n, s.credit, chunkSize)
		s.conn.out.post(opData, s.id, p[n:n+size])
		s.credit, n = s.credit-size, n+size
	}
	return n, nil
}

// receive takes a frame from the connection's reader, and owns its payload.
func (s *Stream) receive(what op, payload []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case what == opCredit && len(payload) == 4:
		s.credit += int(binary.BigEndian.Uint32(payload))
		signal(s.out.moved)
		return nil
	case what == opEnd:
		s.in.err = cmp.Or(s.in.err, io.EOF)
	case what != opData || len(payload) == 0 || len(payload) > s.room:
		return errors.New("a frame that does not fit its stream's window")
	case s.in.err == nil:
		s.room -= len(payload)
		if last := len(s.queue) - 1; last >= 0 && len(s.queue[last])+len(payload) <= crumbs {
			s.queue[last] = append(s.queue[last], payload...)
		} else {
			s.queue = append(s.queue, payload)
		}
	}
	signal(s.in.moved)
	return nil
}

// Read returns every byte that arrived before it returns any error of the peer's.
func (s *Stream) Read(p []byte) (n int, err error) {
	s.reading.Lock()
	defer s.reading.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.queue) == 0 && s.in.err == nil && !s.in.late() {
		s.wait(&s.in, nil)
	}
	if s.in.late() {
		return 0, os.ErrDeadlineExceeded
	} else if len(s.queue) == 0 {
		return 0, s.in.err
	}
	for len(s.queue) > 0 && n < len(p) {
		first := s.queue[0]
		copied := copy(p[n:], first[s.offset:])
		if n, s.offset = n+copied, s.offset+copied; s.offset == len(first) {
			s.queue[0] = nil
			if s.queue, s.offset = s.queue[1:], 0; cap(first) == chunkSize {
				chunks.Put((*[chunkSize]byte)(first[:chunkSize]))
			}
		}
	}
	if s.owed += n; s.owed >= window/4 && s.in.err == nil {
		s.conn.out.post(opCredit, s.id, binary.BigEndian.AppendUint32(nil, uint32(s.owed)))
		s.room, s.owed = s.room+s.owed, 0
	}
	return n, nil
}

// finish ends both directions, unless they have ended already.
func (s *Stream) finish(readErr, writeErr error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.in.err, s.out.err = cmp.Or(s.in.err, readErr), cmp.Or(s.out.err, writeErr)
	signal(s.in.moved)
	signal(s.out.moved)
}

// CloseWrite tells the peer that nothing more will be written.
func (s *Stream) CloseWrite() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.out.err == nil {
		s.out.err = net.ErrClosed
		s.conn.out.post(opEnd, s.id)
		signal(s.out.moved)
	}
	return nil
}

// Close ends the stream. The peer still reads all that was written.
func (s *Stream) Close() error {
	s.closeWith(nil)
	return nil
}

func (s *Stream) closeWith(failure error) {
	s.conn.mu.Lock()
	delete(s.conn.streams, s.id)
	s.conn.mu.Unlock()
	reason := cmp.Or(failure, net.ErrClosed)
	s.finish(reason, reason)

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.released {
		return
	}
	s.released, s.queue, s.in.err = true, nil, reason
	if s.unbind != nil {
		s.unbind()
	}
	if failure != nil {
		s.conn.out.post(opFail, s.id, encodeError(failure))
	} else {
		s.conn.out.post(opClose, s.id)
	}
}

// LocalAddr is the connection's.
func (s *Stream) LocalAddr() net.Addr { return s.conn.raw.LocalAddr() }

// RemoteAddr is the connection's.
func (s *Stream) RemoteAddr() net.Addr { return s.conn.raw.RemoteAddr() }

// SetDeadline implements net.Conn.
func (s *Stream) SetDeadline(t time.Time) error {
	return errors.Join(s.SetReadDeadline(t), s.SetWriteDeadline(t))
}

// SetReadDeadline implements net.Conn.
func (s *Stream) SetReadDeadline(t time.Time) error { return s.setDeadline(&s.in, t) }

// SetWriteDeadline implements net.Conn.
func (s *Stream) SetWriteDeadline(t time.Time) error { return s.setDeadline(&s.out, t) }

func (s *Stream) setDeadline(g *gate, t time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	g.deadline = t
	signal(g.moved)
	return nil
}
