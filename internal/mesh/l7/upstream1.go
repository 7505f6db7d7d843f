package l7

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/mesh/http1"
	"cluster.local/proa/internal/mesh/pump"
	"cluster.local/proa/internal/mesh/route"
	"cluster.local/proa/internal/panics"
)

// patience is how often a wait for a server looks whether the client is still there.
const patience = time.Second

// upstream1 is an HTTP/1.1 connection to an endpoint. It has no goroutine of
// its own: whoever takes it from the pool owns it until close.
type upstream1 struct {
	conn, socket net.Conn
	poller       syscall.RawConn // of the socket, if it has one
	bytes        io.ReadWriter   // of conn
	name         string
	in           *bufio.Reader
	out          *bufio.Writer
	requests     int
	used         time.Time
	// alarm is the read deadline in force. It is left to ring late, and is then
	// moved on, so that most requests touch no timer.
	alarm time.Time

	// The exchange in progress:
	attempt  attempt
	held     slot
	answered bool
	body     http1.Body
	// sending gives the outcome of a body that another goroutine writes.
	sending  chan error
	reusable bool
	upgraded string
}

func (e *endpoint) send1(a attempt, held slot) (response, error) {
	// A server may close an idle connection just as it is used. What is safe to
	// repeat is then repeated; for the rest, the socket is looked at first.
	repeatable := a.content == nil && (a.Method == http.MethodGet || a.Method == http.MethodHead || a.Method == http.MethodOptions)
	name := e.nameFor(a.Host)
	for u := e.takeIdle(name); u != nil; u = e.takeIdle(name) {
		if (!repeatable || a.start.Sub(u.used) > 10*time.Millisecond) && ready(u.socket, unix.POLLIN) {
			u.socket.Close()
			continue
		}
		answer, err := u.exchange(a, held)
		if err == nil || u.answered || !repeatable || errors.Is(err, errTimeout) || errors.Is(err, errGone) {
			return answer, err
		}
		break
	}
	ctx, cancel := a.bounded()
	defer cancel()
	conn, socket, err := e.dial(ctx, a.Host, route.HTTP)
	if err != nil {
		return response{}, a.explain(err)
	}
	u := &upstream1{conn: conn, socket: socket, name: name, bytes: pump.Quicken(conn)}
	u.in, u.out = bufio.NewReader(u), bufio.NewWriter(u.bytes)
	if tcp, ok := socket.(*net.TCPConn); ok {
		u.poller, _ = tcp.SyscallConn()
	}
	return u.exchange(a, held)
}

func (u *upstream1) exchange(a attempt, held slot) (response, error) {
	u.attempt, u.held, u.answered, u.sending = a, held, false, nil
	u.requests++
	if u.alarm.IsZero() || !a.deadline.IsZero() && a.deadline.Before(u.alarm) {
		u.setAlarm()
	}
	head, err := u.roundTrip()
	if err != nil {
		u.socket.Close()
		select {
		case sendErr := <-u.sending:
			if errors.Is(sendErr, errBody) {
				err = errBody
			}
		default:
		}
		return response{}, err
	}
	answer := response{status: head.Status, header: head.Header, length: head.Length, source: u}
	if head.Length == 0 || bodiless(a.Method, head.Status) {
		u.body.Reset(u.in, 0)
	} else {
		u.body.Reset(u.in, head.Length)
		answer.body = &u.body
	}
	limit := held.endpoint.limits.RequestsPerConnection
	u.upgraded = cmp.Or(head.Upgrade, a.upgrade)
	u.reusable = !head.Close && head.Status != http.StatusSwitchingProtocols && (limit == 0 || u.requests < limit)
	return answer, nil
}

func (u *upstream1) roundTrip() (http1.Head, error) {
	a := &u.attempt
	u.writeHead()
	if a.whole {
		if err := u.writeAndAwait(); err != nil {
			return http1.Head{}, err
		}
	} else {
		// The server may answer before it has read everything.
		sending, own := make(chan error, 1), *a
		u.sending = sending
		go func() {
			err := panics.Catch(func() error { return errors.Join(u.out.Flush(), writeContent(u.out, own)) })
			if sending <- err; errors.Is(err, errBody) || errors.Is(err, panics.ErrFault) {
				u.socket.Close()
			}
		}()
	}
	for {
		head, err := http1.ReadResponse(u.in)
		switch {
		case err != nil, head.Status >= http.StatusOK:
			return head, err
		case head.Status != http.StatusSwitchingProtocols:
		case a.upgrade == "":
			return head, fmt.Errorf("%w: an upgrade that was not asked for", http1.ErrMalformed)
		default:
			return head, nil
		}
	}
}

// writeAndAwait sends a whole request and waits until there is something to
// read, which saves a read that would find nothing. The poller reports only
// what comes after the wait has begun, so the request is written inside it.
func (u *upstream1) writeAndAwait() (err error) {
	written := false
	if u.poller != nil && u.requests > 1 {
		// What ends the wait early, such as the alarm, the next Read meets again.
		_ = u.poller.Read(func(uintptr) bool {
			if written {
				return true
			}
			written, err = true, writeContent(u.out, u.attempt)
			return err != nil
		})
	}
	if !written {
		err = writeContent(u.out, u.attempt)
	}
	return err
}

func (u *upstream1) writeHead() {
	a := &u.attempt
	http1.Put(u.out, a.Method, " ", a.Path)
	if a.Query != "" {
		http1.Put(u.out, "?", a.Query)
	}
	http1.Put(u.out, " HTTP/1.1\r\nHost: ", cmp.Or(a.Host, u.held.endpoint.Address), "\r\n")
	if a.upgrade != "" {
		http1.Put(u.out, "Connection: Upgrade\r\nUpgrade: ", a.upgrade, "\r\n")
	}
	http1.WriteFraming(u.out, a.length)
	a.Header.Write(u.out)
}

func writeContent(out *bufio.Writer, a attempt) error {
	if a.content != nil {
		buf := buffers.Get().(*buffer)
		defer buffers.Put(buf)
		if _, err := http1.WriteBody(out, a.content, a.length, a.safeTrailer, buf[:]); err != nil {
			return err
		}
	}
	return out.Flush()
}

func (u *upstream1) setAlarm() {
	u.alarm = time.Now().Add(patience)
	if deadline := u.attempt.deadline; !deadline.IsZero() && deadline.Before(u.alarm) {
		u.alarm = deadline
	}
	_ = u.conn.SetReadDeadline(u.alarm)
}

// Read waits for the server for as long as the deadline and the client do.
func (u *upstream1) Read(p []byte) (int, error) {
	for {
		n, err := u.bytes.Read(p)
		u.answered = u.answered || n > 0
		switch {
		case err == nil || !errors.Is(err, os.ErrDeadlineExceeded):
			return n, err
		case n > 0:
			return n, nil
		case expired(u.attempt.deadline):
			return 0, errTimeout
		case u.attempt.ctx.Err() != nil, time.Since(u.attempt.start) > patience && u.attempt.gone():
			return 0, errGone
		}
		u.setAlarm()
	}
}

func (u *upstream1) trailer() http1.Header { return u.body.Trailer }

func (u *upstream1) waiting() bool { return u.in.Buffered() == 0 }

func (u *upstream1) close() {
	held := u.held
	defer held.release()
	reusable := u.reusable && u.body.Done() && u.in.Buffered() == 0
	if reusable && u.sending != nil {
		select {
		case err := <-u.sending:
			reusable = err == nil
		default:
			reusable = false
		}
	}
	if !reusable {
		u.socket.Close()
		return
	}
	u.attempt, u.used = attempt{}, time.Now()
	held.endpoint.keepIdle(u)
}
