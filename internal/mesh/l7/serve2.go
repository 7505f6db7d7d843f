package l7

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"sync"
	"time"

	"golang.org/x/net/http2"

	"cluster.local/proa/internal/mesh/http1"
)

func (c *connection) serveHTTP2() {
	c.watch(nil, nil)
	_ = c.conn.SetReadDeadline(time.Time{})
	// The base server holds no listener. Its Shutdown is the way to send GOAWAY.
	base := &http.Server{MaxHeaderBytes: http1.MaxHead, ErrorLog: slog.NewLogLogger(c.listener.proxy.Log.Handler(), slog.LevelDebug)}
	server := &http2.Server{IdleTimeout: idleTimeout, MaxConcurrentStreams: 1024, MaxUploadBufferPerConnection: 4 << 20}
	if http2.ConfigureServer(base, server) != nil {
		return
	}
	drain := sync.OnceFunc(func() { _ = base.Shutdown(context.Background()) })
	c.watch(drain, nil)
	server.ServeConn(c.buffered(), &http2.ServeConnOpts{Context: c.ctx, BaseConfig: base, Handler: http.HandlerFunc(func(w http.ResponseWriter, in *http.Request) {
		if c.current().chain == nil {
			drain()
		}
		c.serveStream(w, in)
	})})
}

func (c *connection) serveStream(w http.ResponseWriter, in *http.Request) {
	r := &request{Request: c.subject(), conn: c, ctx: in.Context(), start: time.Now(), http2: true, length: in.ContentLength}
	r.Method, r.Host, r.Path, r.Header = in.Method, in.Host, in.RequestURI, fromMap(in.Header)
	if r.length != 0 {
		r.body, r.trailer = in.Body, func() http1.Header { return fromMap(in.Trailer) }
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
