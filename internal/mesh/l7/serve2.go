package l7

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"cluster.local/proa/internal/mesh/http1"
)

// serveHTTP2 lends the connection, whose TLS has been ended, to a server of its own.
func (c *connection) serveHTTP2() {
	c.watch(nil, nil)
	_ = c.conn.SetReadDeadline(time.Time{})
	server := &http.Server{
		Handler: http.HandlerFunc(c.serveStream), Protocols: new(http.Protocols), MaxHeaderBytes: http1.MaxHead, IdleTimeout: idleTimeout,
		HTTP2:       &http.HTTP2Config{MaxConcurrentStreams: 1024, MaxReceiveBufferPerConnection: 3 << 20},
		ErrorLog:    slog.NewLogLogger(c.listener.proxy.Log.Handler(), slog.LevelDebug),
		BaseContext: func(net.Listener) context.Context { return c.ctx },
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				c.cut()
			}
		},
	}
	server.Protocols.SetUnencryptedHTTP2(true)
	_ = server.Serve(&single{conn: c.buffered(), address: c.conn.LocalAddr()})
	c.watch(sync.OnceFunc(func() { time.AfterFunc(linger, func() { _ = server.Shutdown(c.ctx) }) }), nil)
	<-c.ctx.Done()
}

// single is a listener with one connection.
type single struct {
	conn    net.Conn
	address net.Addr
}

func (s *single) Accept() (conn net.Conn, err error) {
	if conn, s.conn = s.conn, nil; conn == nil {
		err = net.ErrClosed
	}
	return conn, err
}

func (s *single) Addr() net.Addr { return s.address }

func (s *single) Close() error { return nil }

func (c *connection) serveStream(w http.ResponseWriter, in *http.Request) {
	r := &request{Request: c.subject(), conn: c, ctx: in.Context(), start: time.Now(), http2: true, length: in.ContentLength}
	r.Method, r.Host, r.Path, r.Header = in.Method, in.Host, in.RequestURI, fromMap(in.Header)
	if r.length != 0 {
		r.body, r.trailer = in.Body, func() http1.Header { return fromMap(in.Trailer) }
		if !strings.HasPrefix(in.Header.Get("Content-Type"), "application/grpc") { // whose streams may rest
			r.body = c.watchBody(in.Body, func() { in.Body.Close() })
		}
	} else if in.Header.Get("Content-Length") == "" {
		r.length = http1.Unstated
	}
	answer := c.handle(r)
	defer answer.close()
	header := w.Header()
	header["Content-Type"] = nil // which stops net/http from guessing one
	intoMap(header, "", answer.header)
	if answer.length >= 0 && answer.status != http.StatusNoContent {
		header.Set("Content-Length", strconv.FormatInt(answer.length, 10))
	}
	if r.chain == nil || c.listener.closed.Load() {
		header.Set("Connection", "close") // which net/http turns into GOAWAY
	}
	w.WriteHeader(answer.status)
	var sent int64
	var err error
	if answer.body != nil && !bodiless(r.Method, answer.status) {
		sent, err = writeStream(w, &answer)
	}
	r.report(&answer, sent)
	if err != nil {
		panic(http.ErrAbortHandler) // resets the stream, so that a cut body does not look whole
	}
}

func writeStream(w http.ResponseWriter, answer *response) (sent int64, _ error) {
	flusher := w.(http.Flusher)
	if answer.headFirst() {
		flusher.Flush()
	}
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	for {
		n, err := answer.body.Read(buf[:])
		sent += int64(n)
		if _, err := w.Write(buf[:n]); err != nil {
			return sent, err
		}
		if errors.Is(err, io.EOF) {
			intoMap(w.Header(), http.TrailerPrefix, answer.trailer())
			return sent, nil
		}
		if err != nil {
			return sent, err
		}
		flusher.Flush()
	}
}
