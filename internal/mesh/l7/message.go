package l7

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"cluster.local/proa/internal/mesh/access"
	"cluster.local/proa/internal/mesh/http1"
	"cluster.local/proa/internal/mesh/trace"
)

// request is a client's request in either version of HTTP.
type request struct {
	access.Request
	conn    *connection
	ctx     context.Context
	start   time.Time
	http2   bool
	grpc    bool
	upgrade string

	// body is nil if there is none. length may be http1.Chunked or http1.Unstated.
	body    io.Reader
	length  int64
	trailer func() http1.Header
	// proceed asks a client that awaits leave to send its body.
	proceed func()

	// What follows is learnt on the way, for the report.
	chain    *chain
	rule     *rule
	verdict  access.Verdict
	admitted *access.Request // an upgrade, as it was judged
	cluster  *cluster
	endpoint *endpoint
	span     *trace.Span
	cause    error
	// received counts the body, which may outlive the response.
	received *atomic.Int64
}

func (r *request) scheme() string {
	if r.conn.tls != nil {
		return "https"
	}
	return "http"
}

// gone reports whether nobody waits for the response any longer.
func (r *request) gone() bool { return r.ctx.Err() != nil || r.proceed != nil && r.conn.gone() }

// response is on its way to a client. Whoever holds it must close it.
type response struct {
	status int
	header http1.Header
	// length is what the client is told; body is nil if nothing follows the head.
	length int64
	body   io.Reader
	// source is nil for the proxy's own answers.
	source source
	// flags are Envoy's, for telemetry.
	flags string
}

// source is the upstream end of a response.
type source interface {
	// trailer is known once the body has ended.
	trailer() http1.Header
	// waiting reports whether reading the body would block.
	waiting() bool
	close()
}

func (r *response) trailer() http1.Header {
	if r.source == nil {
		return nil
	}
	return r.source.trailer()
}

func (r *response) close() {
	if r.source != nil {
		r.source.close()
	}
}

// headFirst reports whether the head should be sent without awaiting the body.
func (r *response) headFirst() bool { return r.source != nil && r.length < 0 && r.source.waiting() }

// answer is a response from the proxy itself.
func (r *request) answer(status int, flags, text string) response {
	if r.grpc && status != http.StatusOK {
		return r.answerGRPC(grpcStatus(status), flags, text)
	}
	answer := response{status: status, flags: flags, length: int64(len(text))}
	if text != "" {
		answer.header.Add("Content-Type", "text/plain")
		answer.body = bytes.NewReader([]byte(text))
	}
	return answer
}

func (r *request) answerGRPC(code int, flags, text string) response {
	answer := response{status: http.StatusOK, flags: flags, length: http1.Unstated}
	answer.header.Add("Content-Type", "application/grpc")
	answer.header.Add("Grpc-Status", strconv.Itoa(code))
	answer.header.Add("Grpc-Message", strings.ReplaceAll(url.PathEscape(text), "%20", " "))
	return answer
}

func grpcStatus(status int) int {
	const unknown, deadlineExceeded, permissionDenied, unimplemented, internal, unavailable, unauthenticated = 2, 4, 7, 12, 13, 14, 16
	switch status {
	case http.StatusBadRequest:
		return internal
	case http.StatusUnauthorized:
		return unauthenticated
	case http.StatusForbidden:
		return permissionDenied
	case http.StatusNotFound:
		return unimplemented
	case http.StatusGatewayTimeout:
		return deadlineExceeded
	case http.StatusTooManyRequests, http.StatusInternalServerError, http.StatusBadGateway, http.StatusServiceUnavailable:
		return unavailable
	}
	return unknown
}

// bodiless reports whether a response has no body, whatever its head says.
func bodiless(method string, status int) bool {
	return method == http.MethodHead || status < http.StatusOK || status == http.StatusNoContent || status == http.StatusNotModified
}

// buffer carries a body. Its holder returns it when its copy has ended.
type buffer [32 << 10]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

func fromMap(from http.Header) http1.Header {
	header := make(http1.Header, 0, len(from)+4)
	for name, values := range from {
		for _, value := range values {
			if f := (http1.Field{Name: name, Value: value}); !f.Hop() {
				header = append(header, f)
			}
		}
	}
	return header
}

func intoMap(to http.Header, prefix string, header http1.Header) {
	for _, f := range header {
		if !f.Hop() {
			name := prefix + http.CanonicalHeaderKey(f.Name)
			to[name] = append(to[name], f.Value)
		}
	}
}
