package hbone

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"syscall"
	"time"

	"cluster.local/proa/internal/mesh/pump"
)

// A Socket is a TCP or a Unix connection.
type Socket interface {
	net.Conn
	syscall.Conn
	CloseWrite() error
}

// Relay joins the stream to a socket until both directions have ended, or ctx
// does. The end of one direction is passed on as a half-close. It returns the
// bytes sent into the tunnel and received from it. If the peer's data was cut
// short, closing the socket afterwards resets it.
func (st *Stream) Relay(ctx context.Context, conn Socket) (sent, received int64, err error) {
	defer context.AfterFunc(ctx, func() {
		st.fail(context.Cause(ctx))
		_ = conn.SetDeadline(time.Unix(1, 0))
	})()
	var uploadErr error
	uploaded := make(chan struct{})
	go func() {
		defer close(uploaded)
		if sent, uploadErr = st.upload(conn); uploadErr != nil {
			st.fail(uploadErr)
		}
	}()
	received, err = st.download(conn)
	if tcp, ok := conn.(*net.TCPConn); ok && err != nil {
		_ = tcp.SetLinger(0) // fails only on a socket that is closed already
	}
	// What the socket has to say is still sent after it has stopped listening:
	// it may be the reason.
	if cause := st.awaitUpload(); cause != nil {
		_ = conn.SetReadDeadline(time.Unix(1, 0))
		err = cause
	}
	<-uploaded
	return sent, received + st.passed.Load(), cmp.Or(err, uploadErr)
}

// awaitUpload returns nil once the socket's last byte is on its way, or else
// why the stream failed.
func (st *Stream) awaitUpload() error {
	st.session.mu.Lock()
	defer st.session.mu.Unlock()
	for !st.done && st.err == nil {
		st.changed.Wait()
	}
	if st.done {
		return nil
	}
	return st.err
}

// upload copies from the socket into the tunnel.
func (st *Stream) upload(conn Socket) (sent int64, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	source := pump.Source{Socket: raw}
	for {
		b, err := source.Read(frameHeaderLen, pump.BufferSize)
		if errors.Is(err, io.EOF) {
			return sent, st.finish()
		} else if err != nil {
			return sent, err
		}
		err = st.send(b.Data[:frameHeaderLen+b.N])
		if b.Release(); err != nil {
			return sent, err
		}
		sent += int64(b.N)
	}
}

// send writes all but the first frameHeaderLen bytes, as the windows allow.
// Each frame's header overwrites the end of the one before.
func (st *Stream) send(data []byte) error {
	for len(data) > frameHeaderLen {
		n, shared, err := st.reserve(len(data) - frameHeaderLen)
		if err == nil {
			err = st.session.writeData(st.id, data[:frameHeaderLen+n], shared)
		}
		if err != nil {
			return err
		}
		data = data[n:]
	}
	return nil
}

// reserve takes from the windows, and tells whether the session has other streams.
func (st *Stream) reserve(wanted int) (granted int, shared bool, err error) {
	s := st.session
	s.mu.Lock()
	defer s.mu.Unlock()
	for st.err == nil && min(st.window, s.window) <= 0 {
		st.changed.Wait()
	}
	if st.err != nil {
		return 0, false, st.err
	}
	n := min(int64(wanted), int64(s.peer.frame), st.window, s.window)
	st.window, s.window = st.window-n, s.window-n
	return int(n), len(s.streams) > 1, nil
}

func (st *Stream) finish() error {
	s := st.session
	s.mu.Lock()
	st.done = true
	failed := st.err != nil
	st.changed.Broadcast()
	s.mu.Unlock()
	if failed {
		return nil
	}
	return s.write(func() error { return s.writer.WriteData(st.id, true, nil) })
}

// download copies from the tunnel to the socket. What arrived before a reset is
// delivered first.
func (st *Stream) download(conn Socket) (received int64, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	for {
		b, err := st.dequeue(raw)
		if errors.Is(err, errPeerDone) {
			// This fails only if the socket is gone, which upload reports.
			_ = conn.CloseWrite()
			return received, nil
		} else if err != nil {
			return received, err
		}
		n, err := pump.Write(raw, b.Data[:b.N])
		b.Release()
		if received += int64(n); err != nil {
			return received, err
		}
		st.returnWindow()
	}
}

var errPeerDone = errors.New("the peer has sent its last byte")

func (st *Stream) dequeue(socket syscall.RawConn) (pump.Buffer, error) {
	st.session.mu.Lock()
	defer st.session.mu.Unlock()
	for len(st.queue) == 0 {
		if st.peerDone {
			return pump.Buffer{}, errPeerDone
		} else if st.err != nil {
			return pump.Buffer{}, st.err
		}
		st.waiting = socket
		st.changed.Wait()
		st.waiting = nil
	}
	b := st.queue[0]
	st.queue, st.queued = append(st.queue[:0], st.queue[1:]...), st.queued-b.N
	return b, nil
}

// returnWindow lets the peer send more, once that is worth a frame.
func (st *Stream) returnWindow() {
	s := st.session
	s.mu.Lock()
	credit := st.unreturned - st.queued
	due := credit >= streamWindow/4 && !st.peerDone && st.err == nil
	if due {
		st.unreturned -= credit
	}
	s.mu.Unlock()
	if due {
		_ = s.write(func() error { return s.writer.WriteWindowUpdate(st.id, uint32(credit)) }) // the session has the error
	}
}
