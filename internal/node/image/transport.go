package image

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"path"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"cluster.local/proa/internal/await"
)

const (
	// stallLimit is how long a registry may keep us waiting for the next bytes of an answer.
	stallLimit = 2 * time.Minute
	// longestWait is the most that a pull waits when a registry asks it to.
	longestWait = 30 * time.Second
	// mostResumes is how often one blob's download is taken up again.
	mostResumes = 10
)

// A courier carries the requests of one pull, and keeps the rules of the distribution
// specification that the library leaves out.
type courier struct {
	*http.Transport
	// host is the one that is asked, and origin the registry that it mirrors, if it does.
	host, origin string
	plain        bool
	stall        time.Duration
	notBefore    atomic.Int64 // in Unix nanoseconds
}

func (s *Store) newCourier(host, origin string, registry Registry) (*courier, error) {
	config, err := registry.tlsConfig()
	return &courier{host: host, origin: origin, plain: registry.PlainHTTP, stall: s.stall, Transport: &http.Transport{
		Proxy:                 http.ProxyFromEnvironment,
		DialContext:           s.dial,
		TLSClientConfig:       config,
		ForceAttemptHTTP2:     true,
		TLSHandshakeTimeout:   10 * time.Second,
		ResponseHeaderTimeout: time.Minute,
		IdleConnTimeout:       30 * time.Second,
	}}, err
}

// RoundTrip refuses plain HTTP except to loopback, and to a host that is allowed it. The
// library alone would fall back to it for private addresses too, and follow redirects to it.
func (c *courier) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Scheme != "https" && !isLoopback(r.URL.Hostname()) && (!c.plain || r.URL.Host != c.host) {
		return nil, fmt.Errorf("%s must serve HTTPS, unless the registries file gives it plainHTTP", r.URL.Host)
	}
	if wait := time.Until(time.Unix(0, c.notBefore.Load())); wait > 0 && !await.Pause(r.Context(), wait) {
		return nil, r.Context().Err()
	}
	ctx, abandon := context.WithCancelCause(r.Context())
	kind := sought(r)
	if r = r.Clone(ctx); c.origin != "" && kind != "" && r.Response == nil {
		r.URL.RawQuery = "ns=" + c.origin
	}
	answer, err := c.Transport.RoundTrip(r)
	if err != nil {
		abandon(nil)
		return nil, err
	}
	body := &download{ReadCloser: answer.Body, courier: c, request: r, abandon: abandon}
	if answer.Body = body; kind != "blobs" || answer.StatusCode != http.StatusOK {
		body.limit = maxDocument
	} else if !answer.Uncompressed {
		body.resumes = mostResumes
	}
	if mediaType, _, qualified := strings.Cut(answer.Header.Get("Content-Type"), ";"); qualified && kind == "manifests" {
		answer.Header.Set("Content-Type", strings.TrimSpace(mediaType))
	}
	if err := c.heed(answer); err != nil {
		return nil, errors.Join(err, body.Close())
	}
	return answer, nil
}

// sought returns "manifests" or "blobs" if a request is for one, whatever redirects have led to it.
func sought(r *http.Request) string {
	for r.Response != nil && r.Response.Request != nil {
		r = r.Response.Request
	}
	if kind := path.Base(path.Dir(r.URL.Path)); strings.HasPrefix(r.URL.Path, "/v2/") && (kind == "manifests" || kind == "blobs") {
		return kind
	}
	return ""
}

// heed puts off the library's next try as the registry asks, or ends the pull.
func (c *courier) heed(answer *http.Response) error {
	if answer.StatusCode != http.StatusTooManyRequests && answer.StatusCode != http.StatusServiceUnavailable {
		return nil
	}
	asked := answer.Header.Get("Retry-After")
	until, err := http.ParseTime(asked)
	if seconds, notNumber := strconv.ParseUint(asked, 10, 32); notNumber == nil {
		until = time.Now().Add(time.Duration(seconds) * time.Second)
	} else if err != nil {
		return nil //nolint:nilerr // It has named no time.
	}
	if wait := time.Until(until); wait > longestWait {
		said, _ := io.ReadAll(io.LimitReader(answer.Body, 300)) // The status tells enough.
		return fmt.Errorf("the registry answers %d, and asks for a wait of %v: %q", answer.StatusCode, wait.Round(time.Second), said)
	}
	c.notBefore.Store(until.UnixNano())
	return nil
}

// A download is the body of an answer. It is abandoned if it stalls, and a blob's is resumed if it breaks.
type download struct {
	io.ReadCloser
	courier *courier
	request *http.Request
	abandon func(error)

	read, limit int64 // a limit of zero is none
	resumes     int   // that are left
}

func (d *download) Read(p []byte) (int, error) {
	defer time.AfterFunc(d.courier.stall, func() { d.abandon(fmt.Errorf("the registry sent nothing for %v", d.courier.stall)) }).Stop()
	n, err := d.ReadCloser.Read(p)
	switch d.read += int64(n); {
	case d.limit > 0 && d.read > d.limit:
		return 0, fmt.Errorf("the registry's answer is larger than %d MiB", d.limit>>20)
	case err == nil || errors.Is(err, io.EOF):
		return n, err
	case d.request.Context().Err() != nil:
		return n, context.Cause(d.request.Context())
	case d.resume():
		return n, nil
	}
	return n, err
}

func (d *download) resume() bool {
	if d.resumes--; d.resumes < 0 {
		return false
	}
	rest := d.request.Clone(d.request.Context())
	rest.Header.Set("Range", fmt.Sprintf("bytes=%d-", d.read))
	answer, err := d.courier.Transport.RoundTrip(rest)
	if err != nil {
		return false
	}
	if answer.StatusCode != http.StatusPartialContent || !strings.HasPrefix(answer.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", d.read)) {
		answer.Body.Close()
		return false
	}
	d.ReadCloser.Close()
	d.ReadCloser = answer.Body
	return true
}

func (d *download) Close() error {
	defer d.abandon(nil)
	return d.ReadCloser.Close()
}

func isLoopback(host string) bool {
	addr, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && addr.IsLoopback()
}
