package l7

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"cluster.local/proa/internal/mesh/http1"
	"cluster.local/proa/internal/mesh/pump"
)

// linger is the time that a client gets to read its answer, or to send a last
// request, before its connection is closed under it.
const linger = 500 * time.Millisecond

func (c *connection) serveHTTP() {
	c.watch(func() { _ = c.conn.SetReadDeadline(time.Now().Add(linger)) }, nil)
	if !c.listener.closed.Load() {
		_ = c.conn.SetReadDeadline(time.Now().Add(idleTimeout))
	}
	if peekUntil(c.in, opensLikeHTTP2) {
		c.serveHTTP2()
		return
	}
	s := &server1{connection: c, out: bufio.NewWriter(pump.Quicken(c.conn))}
	c.watch(s.drain, nil)
	for s.next() {
	}
	// Closing with bytes unread would reset the connection, and lose the answer.
	if s.unread && closeWrite(c.conn) == nil {
		_ = c.raw.SetReadDeadline(time.Now().Add(linger))
		_, _ = io.Copy(io.Discard, c.raw)
	}
}

// server1 is the HTTP/1.1 side of a client's connection.
type server1 struct {
	*connection
	out    *bufio.Writer
	unread bool
	// idle is guarded by the connection's mu.
	idle bool
	// idleSince is when the idle deadline was set, or zero if another is in force.
	idleSince time.Time
}

func (s *server1) drain() {
	if s.idle {
		_ = s.conn.SetReadDeadline(time.Now().Add(linger))
	}
}

func (s *server1) setIdle(idle bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.idle = idle
	if s.listener.closed.Load() {
		s.drain()
	}
}

func (s *server1) setDeadline(deadline time.Time) {
	s.idleSince = time.Time{}
	_ = s.conn.SetReadDeadline(deadline)
}

// readHead moves the deadline only when it must, since a timer is dear.
func (s *server1) readHead() (http1.Head, error) {
	if time.Since(s.idleSince) > time.Minute {
		s.idleSince = time.Now()
		_ = s.conn.SetReadDeadline(s.idleSince.Add(idleTimeout))
	}
	s.setIdle(true)
	_, err := s.in.Peek(1)
	s.setIdle(false)
	if err != nil {
		return http1.Head{}, err
	}
	if ahead, _ := s.in.Peek(s.in.Buffered()); len(ahead) < 4 || string(ahead[len(ahead)-4:]) != "\r\n\r\n" {
		s.setDeadline(time.Now().Add(headTimeout))
	}
	return http1.ReadRequest(s.in)
}

// next serves one request, and reports whether another may follow.
func (s *server1) next() bool {
	head, err := s.readHead()
	if errors.Is(err, http1.ErrMalformed) {
		s.refuse(err)
	}
	if err != nil {
		return false
	}
	r := &request{Request: s.subject(), conn: s.connection, ctx: s.ctx, start: time.Now(), length: head.Length, proceed: func() {}}
	r.Method, r.Host, r.Path, r.Header = head.Method, head.Host, head.Target, head.Header
	// An upgrade to HTTP/2 would carry requests that no rule sees.
	if head.Upgrade != "" && head.Length <= 0 && head.Length != http1.Chunked && !strings.Contains(strings.ToLower(head.Upgrade), "h2") {
		r.upgrade = head.Upgrade
	}
	var body *http1.Body
	if head.Length > 0 || head.Length == http1.Chunked {
		body = s.openBody(r, head)
	}
	answer := s.handle(r)
	if answer.status == http.StatusSwitchingProtocols {
		s.switchProtocols(r, &answer)
		return false
	}
	s.unread = body != nil && !body.Done()
	again := !head.Close && !s.listener.closed.Load() && r.chain != nil && (!s.unread || answer.source != nil && answer.status < http.StatusMultipleChoices)
	sent, again := s.write(r, &answer, head.Old, again)
	r.report(&answer, sent)
	answer.close()
	s.unread = body != nil && !body.Done()
	return s.out.Flush() == nil && again && !s.unread
}

func (s *server1) openBody(r *request, head http1.Head) *http1.Body {
	body := new(http1.Body)
	body.Reset(s.in, head.Length)
	s.setDeadline(time.Time{})
	r.body = s.watchBody(body, func() { _ = s.conn.SetReadDeadline(time.Now()) })
	r.trailer = func() http1.Header { return body.Trailer }
	if expects := !head.Old && strings.EqualFold(r.Header.Get("Expect"), "100-continue"); expects {
		r.proceed = func() {
			http1.Put(s.out, "HTTP/1.1 100 Continue\r\n\r\n")
			_ = s.out.Flush()
		}
	}
	return body
}

func (s *server1) refuse(err error) {
	status := http.StatusBadRequest
	if errors.Is(err, http1.ErrTooLarge) {
		status = http.StatusRequestHeaderFieldsTooLarge
	}
	s.writeStatus(status)
	http1.WriteFraming(s.out, int64(len(err.Error())))
	http1.Put(s.out, "Content-Type: text/plain\r\nConnection: close\r\n\r\n", err.Error())
	s.unread = s.out.Flush() == nil
}

func (s *server1) writeStatus(status int) {
	http1.Put(s.out, "HTTP/1.1 ")
	_, _ = s.out.Write(strconv.AppendInt(s.out.AvailableBuffer(), int64(status), 10))
	http1.Put(s.out, " ", http.StatusText(status), "\r\n")
}

// write leaves the response's last bytes unflushed, and reports whether the connection may go on.
func (s *server1) write(r *request, answer *response, old, again bool) (int64, bool) {
	length, empty := answer.length, bodiless(r.Method, answer.status)
	switch {
	case answer.status == http.StatusNoContent, empty && length < 0:
		length = http1.Unstated
	case empty:
	case answer.body == nil:
		length = 0
	case length < 0 && old:
		length, again = http1.Unstated, false
	case length < 0:
		length = http1.Chunked
	}
	s.writeStatus(answer.status)
	http1.WriteFraming(s.out, length)
	if !again {
		http1.Put(s.out, "Connection: close\r\n")
	} else if old {
		http1.Put(s.out, "Connection: keep-alive\r\n")
	}
	answer.header.Write(s.out)
	if empty || answer.body == nil {
		return 0, again
	}
	if answer.headFirst() {
		_ = s.out.Flush()
	}
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	sent, err := http1.WriteBody(s.out, answer.body, length, answer.trailer, buf[:])
	return sent, again && err == nil
}

func (s *server1) switchProtocols(r *request, answer *response) {
	defer answer.close()
	upstream := answer.source.(*upstream1)
	s.writeStatus(answer.status)
	http1.Put(s.out, "Connection: Upgrade\r\nUpgrade: ", upstream.upgraded, "\r\n")
	answer.header.Write(s.out)
	if s.out.Flush() != nil {
		return
	}
	s.watch(nil, s.stillAdmits(*r.admitted))
	sent, _ := s.relay(upstream.conn, upstream.in)
	r.report(answer, sent)
}
