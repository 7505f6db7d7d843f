package hbone

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"math"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"cluster.local/proa/internal/mesh/pump"
)

// errFull means that a session takes no more streams. The peer has not acted on the request, so another session may be asked.
var errFull = errors.New("the tunnel takes no more connections")

// A Refusal is the status with which a peer turned a connection down.
type Refusal int

func (r Refusal) Error() string {
	return fmt.Sprintf("the peer's proxy answered %d %s", int(r), http.StatusText(int(r)))
}

// A Stream is one tunnelled connection.
type Stream struct {
	// Authority is the address and port that the client asked for.
	Authority string

	session *Session
	id      uint32
	passed  atomic.Int64 // bytes that the reader wrote to the socket

	// Guarded by the session's lock.
	changed    sync.Cond
	status     int   // of the response
	window     int64 // what may still be sent
	queue      []pump.Buffer
	queued     int             // bytes in the queue
	unreturned int             // received, and not yet given back to the peer's window
	waiting    syscall.RawConn // the socket, while download has nothing for it
	done       bool
	peerDone   bool
	reset      bool // no RST_STREAM is owed
	err        error
}

// newStream needs the lock.
func (s *Session) newStream(id uint32) *Stream {
	stream := &Stream{session: s, id: id, window: s.peer.window}
	stream.changed.L = &s.mu
	s.streams[id] = stream
	return stream
}

// Connect asks the server for a connection, and waits for its answer.
func (s *Session) Connect(ctx context.Context, authority string) (*Stream, error) {
	var stream *Stream
	err := s.write(func() error { // streams must be opened in the order of their numbers
		s.mu.Lock()
		if s.err == nil && !s.draining && len(s.streams) < s.peer.streams {
			stream = s.newStream(s.nextID)
			stream.Authority = authority
			s.nextID += 2
			s.draining = s.nextID > math.MaxInt32
		}
		s.mu.Unlock()
		if stream == nil {
			return nil
		}
		return s.writeHeaders(stream.id, false, hpack.HeaderField{Name: ":method", Value: http.MethodConnect}, hpack.HeaderField{Name: ":authority", Value: authority})
	})
	if stream == nil {
		return nil, errFull
	}
	if err == nil {
		err = stream.awaitAnswer(ctx)
	}
	if err != nil {
		stream.Close()
		return nil, err
	}
	return stream, nil
}

func (st *Stream) awaitAnswer(ctx context.Context) error {
	defer context.AfterFunc(ctx, func() { st.fail(context.Cause(ctx)) })()
	st.session.mu.Lock()
	defer st.session.mu.Unlock()
	for st.status == 0 && st.err == nil {
		st.changed.Wait()
	}
	switch {
	case st.status == 0:
		return st.err
	case st.connected():
		return nil
	}
	return Refusal(st.status)
}

// connected needs the lock. Any status of success opens a tunnel.
func (st *Stream) connected() bool { return st.status/100 == 2 }

// Peer returns the certificate that the other side proved.
func (st *Stream) Peer() *x509.Certificate {
	return st.session.tls.ConnectionState().PeerCertificates[0]
}

// Accept tells the client that the connection is made.
func (st *Stream) Accept() error { return st.answer(http.StatusOK) }

// Refuse tells the client that it is not.
func (st *Stream) Refuse(status int) { _ = st.answer(status) } // a client that has gone needs no answer

func (st *Stream) answer(status int) error {
	s, end := st.session, status != http.StatusOK
	s.mu.Lock()
	st.done = end
	s.mu.Unlock()
	return s.write(func() error {
		return s.writeHeaders(st.id, end, hpack.HeaderField{Name: ":status", Value: strconv.Itoa(status)})
	})
}

// Close frees the stream, and resets it unless both sides had finished.
func (st *Stream) Close() {
	s := st.session
	s.mu.Lock()
	owesReset := s.err == nil && !st.reset && (!st.done || !st.peerDone)
	code := http2.ErrCodeConnect
	if st.done {
		code = http2.ErrCodeNo
	}
	st.reset = true
	st.failLocked(net.ErrClosed)
	st.discardLocked()
	delete(s.streams, st.id)
	s.awaitIdleLocked()
	s.mu.Unlock()
	if owesReset {
		_ = s.write(func() error { return s.writer.WriteRSTStream(st.id, code) }) // the session has the error
	}
}

func (st *Stream) fail(err error) {
	st.session.mu.Lock()
	defer st.session.mu.Unlock()
	st.failLocked(err)
}

func (st *Stream) failLocked(err error) {
	if st.err == nil {
		st.err = err
	}
	st.changed.Broadcast()
}

// enqueue needs the lock. It reports whether it kept the buffer: small frames
// are packed together, so that they cannot pin a buffer each.
func (st *Stream) enqueue(payload pump.Buffer) (kept bool) {
	if payload.N == 0 || st.err != nil {
		return false
	}
	st.queued += payload.N
	if last := len(st.queue) - 1; last >= 0 && st.queue[last].N+payload.N <= pump.BufferSize {
		tail := &st.queue[last]
		tail.N += copy(tail.Data[tail.N:], payload.Data[:payload.N])
		return false
	}
	st.queue = append(st.queue, payload)
	return true
}

func (st *Stream) discardLocked() {
	for _, b := range st.queue {
		b.Release()
	}
	st.queue, st.queued = nil, 0
}
