package l7

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"cluster.local/proa/internal/mesh/http1"
	"cluster.local/proa/internal/mesh/route"
)

// upstream2 is one HTTP/2 stream to an endpoint.
type upstream2 struct {
	response *http.Response
	held     slot
	cancel   context.CancelFunc
}

func (e *endpoint) transport() *http.Transport {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.http2 == nil {
		dial := func(ctx context.Context, _, address string) (net.Conn, error) {
			conn, _, err := e.dial(ctx, address, route.HTTP2)
			return conn, err
		}
		e.http2 = &http.Transport{
			DialContext: dial, DialTLSContext: dial, Protocols: new(http.Protocols),
			DisableCompression: true, IdleConnTimeout: e.idleTimeout(), MaxResponseHeaderBytes: http1.MaxHead,
		}
		e.http2.Protocols.SetHTTP2(true)
		e.http2.Protocols.SetUnencryptedHTTP2(true)
	}
	return e.http2
}

func (e *endpoint) send2(a attempt, held slot) (response, error) {
	ctx, cancel := a.bounded()
	if a.proceed != nil {
		go a.cancelWhenGone(ctx, cancel)
	}
	// The URL's host is only the key of the transport's pool.
	target := &url.URL{Scheme: "http", Host: e.Address, Opaque: a.Path, RawQuery: a.Query}
	if e.tls != nil {
		target.Scheme, target.Host = "https", net.JoinHostPort(e.nameFor(a.Host), "443")
	}
	if strings.HasPrefix(a.Path, "//") { // an Opaque like that is taken for a host
		target.Opaque, target.RawPath = "", a.Path
		target.Path, _ = url.PathUnescape(a.Path)
	}
	out := &http.Request{Method: a.Method, URL: target, Host: cmp.Or(a.Host, e.Address), Header: http.Header{"User-Agent": nil}, Close: e.limits.RequestsPerConnection == 1}
	intoMap(out.Header, "", a.Header)
	if te := out.Header.Get("Te"); te != "" && te != "trailers" {
		out.Header.Del("Te")
	}
	if a.content != nil {
		out.Trailer = http.Header{}
		out.Body, out.ContentLength = a.interruptible(&trailing{a, out.Trailer}), a.length
	}
	in, err := e.transport().RoundTrip(out.WithContext(ctx)) //nolint:bodyclose // upstream2.close does
	if err != nil {
		if ctx.Err() != nil {
			err = errGone
		}
		cancel()
		return response{}, a.explain(err)
	}
	answer := response{status: in.StatusCode, header: fromMap(in.Header), length: in.ContentLength, body: in.Body, source: &upstream2{in, held, cancel}}
	// gRPC's errors are a head that ends the stream, and must stay one frame.
	if _, stated := in.Header["Content-Length"]; in.ContentLength == 0 && !stated {
		answer.body, answer.length = nil, http1.Unstated
	}
	return answer, nil
}

// cancelWhenGone is for HTTP/1.1 clients, whose leaving ends no context.
func (r *request) cancelWhenGone(ctx context.Context, cancel context.CancelFunc) {
	tick := time.NewTicker(patience)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
			if r.gone() {
				cancel()
			}
		}
	}
}

// interruptible gives a body the Close that the transport needs: one that ends
// a Read which is waiting for the client.
func (a attempt) interruptible(body io.Reader) io.ReadCloser {
	if a.whole {
		return io.NopCloser(body)
	}
	reader, writer := io.Pipe()
	go func() {
		buf := buffers.Get().(*buffer)
		defer buffers.Put(buf)
		_, err := io.CopyBuffer(writer, body, buf[:])
		writer.CloseWithError(err)
	}()
	return reader
}

// trailing is a request's body, which fills in the trailer as it ends.
type trailing struct {
	attempt attempt
	trailer http.Header
}

func (t *trailing) Read(p []byte) (int, error) {
	n, err := t.attempt.content.Read(p)
	if errors.Is(err, io.EOF) && len(t.trailer) == 0 {
		intoMap(t.trailer, "", t.attempt.safeTrailer())
	}
	return n, err
}

func (u *upstream2) trailer() http1.Header { return fromMap(u.response.Trailer) }

func (u *upstream2) waiting() bool { return true }

func (u *upstream2) close() {
	u.cancel()
	u.response.Body.Close()
	u.held.release()
}
