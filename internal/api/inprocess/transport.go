// Package inprocess carries HTTP requests to a handler in the same process,
// without a socket or TLS.
//
// The caller's identity travels in the request's context, where no network
// client can put it. Nothing else of the caller's context reaches the handler
// but its cancellation.
package inprocess

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"

	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
)

// A Transport is an http.RoundTripper that acts as one user.
type Transport struct {
	User user.Info
	// Handler returns the server's handler, waiting until there is one.
	Handler func(context.Context) (http.Handler, error)
}

type userKey struct{}

// Authenticate recognises the requests that came through a Transport.
func Authenticate(req *http.Request) (*authenticator.Response, bool, error) {
	caller, ok := req.Context().Value(userKey{}).(user.Info)
	if !ok {
		return nil, false, nil
	}
	return &authenticator.Response{User: caller}, true, nil
}

// Carried tells whether a request came through a Transport.
func Carried(req *http.Request) bool { return req.Context().Value(userKey{}) != nil }

// RoundTrip returns when the handler has finished or, for a GET, first flushes.
func (t Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	handler, err := t.Handler(req.Context())
	if err != nil {
		if req.Body != nil {
			req.Body.Close()
		}
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.WithValue(context.Background(), userKey{}, t.User))
	inner := req.Clone(ctx)
	inner.RequestURI, inner.RemoteAddr = req.URL.RequestURI(), "127.0.0.1:0"
	if inner.Body == nil {
		inner.Body = http.NoBody
	}
	w := &responseWriter{request: req, cancel: cancel, header: http.Header{}, outcome: make(chan outcome, 1)}
	if req.Method != http.MethodGet { // which needs no goroutine, whose stack would have to grow
		defer context.AfterFunc(req.Context(), cancel)()
		w.serve(handler, inner)
		result := <-w.outcome
		if err := req.Context().Err(); err != nil {
			return nil, err
		}
		return result.response, result.err
	}
	go w.serve(handler, inner)
	select {
	case result := <-w.outcome:
		return result.response, result.err
	case <-req.Context().Done():
		cancel()
		return nil, req.Context().Err()
	}
}

type outcome struct {
	response *http.Response
	err      error
}

// A responseWriter collects a response in memory, until a flush turns it into
// a stream.
type responseWriter struct {
	request *http.Request // the caller's
	cancel  context.CancelFunc
	outcome chan outcome

	header http.Header
	status int
	body   bytes.Buffer

	stream *io.PipeWriter
	detach func() bool // stops the stream from following the caller's context
	broken error       // why the stream takes no more
}

func (w *responseWriter) serve(handler http.Handler, req *http.Request) {
	defer w.cancel()
	defer req.Body.Close()
	defer func() {
		// As in net/http, a panic aborts the response and nothing more.
		if reason := recover(); reason != nil {
			w.finish(fmt.Errorf("the server aborted %s %s: %v", req.Method, req.URL.Path, reason))
		} else {
			w.finish(nil)
		}
	}()
	handler.ServeHTTP(w, req)
}

func (w *responseWriter) finish(err error) {
	switch {
	case w.stream != nil:
		w.Flush()
		w.stream.CloseWithError(err)
		w.detach()
	case err != nil:
		w.outcome <- outcome{err: err}
	default:
		w.respond(io.NopCloser(&w.body), int64(w.body.Len()))
	}
}

func (w *responseWriter) respond(body io.ReadCloser, length int64) {
	w.WriteHeader(http.StatusOK)
	w.outcome <- outcome{response: &http.Response{
		Status: fmt.Sprintf("%d %s", w.status, http.StatusText(w.status)), StatusCode: w.status,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: w.header.Clone(), Body: body, ContentLength: length, Request: w.request,
	}}
}

func (w *responseWriter) Header() http.Header { return w.header }

func (w *responseWriter) WriteHeader(status int) {
	if w.status == 0 {
		w.status = status
	}
}

func (w *responseWriter) Write(data []byte) (int, error) {
	if w.broken != nil {
		return 0, w.broken
	}
	return w.body.Write(data)
}

func (w *responseWriter) Flush() {
	if w.request.Method != http.MethodGet {
		return
	}
	if w.stream == nil {
		reader, writer := io.Pipe()
		ctx := w.request.Context()
		w.stream, w.detach = writer, context.AfterFunc(ctx, func() {
			writer.CloseWithError(ctx.Err())
			w.cancel()
		})
		w.respond(streamBody{reader, w.cancel}, -1)
	}
	if w.broken == nil {
		_, w.broken = w.body.WriteTo(w.stream)
	}
}

// CloseNotify never fires: handlers watch their context. k8s.io/apiserver's
// wrappers pass Flush through only for writers that have this method too.
func (w *responseWriter) CloseNotify() <-chan bool { return nil }

// A streamBody ends the handler when the caller closes it.
type streamBody struct {
	*io.PipeReader
	cancel context.CancelFunc
}

func (b streamBody) Close() error {
	b.cancel()
	return b.PipeReader.Close()
}
