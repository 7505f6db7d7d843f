package link

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"cluster.local/proa/internal/await"
	"cluster.local/proa/internal/lifeline"
)

// serverWait is how long a request waits for any server. A watch waits for ever,
// which spares its informer a backoff that would outlast the outage.
const serverWait = 3 * time.Second

var errNoServer = errors.New("no server answers")

// ClientConfig returns the configuration of a client that acts as the node, on
// whichever server answers.
func (u *Uplink) ClientConfig() *rest.Config {
	return &rest.Config{
		Host: "https://kubernetes", Transport: &transport{uplink: u},
		ContentConfig: rest.ContentConfig{ContentType: runtime.ContentTypeProtobuf},
		UserAgent:     "system:node:" + u.cfg.State.Name, QPS: -1, WarningHandler: rest.NoWarnings{},
	}
}

// A transport sends all requests on one connection. It begins another when the
// certificate is renewed or the server is of no use, and lets the old one drain.
type transport struct {
	uplink *Uplink

	mu      sync.Mutex
	current *route
}

type route struct {
	*http.Transport
	certificate *tls.Certificate
	server      string // that it last reached; guarded by the transport's lock
}

func (t *transport) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx, began := request.Context(), time.Now()
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		t.uplink.renew(ctx, false)
		r, err := t.route()
		if err != nil {
			return nil, err
		}
		response, err := r.RoundTrip(request)
		switch {
		case err == nil:
			switch response.StatusCode {
			case http.StatusServiceUnavailable:
				t.leave(r)
			case http.StatusUnauthorized:
				t.uplink.renew(ctx, true)
			}
			return response, nil
		case !errors.Is(err, errNoServer), request.Body != nil && request.GetBody == nil,
			time.Since(began) > serverWait && request.URL.Query().Get("watch") != "true":
			return nil, err
		}
		// Nothing has been sent, so even a write can be tried again.
		if request = request.Clone(ctx); request.Body != nil {
			if request.Body, err = request.GetBody(); err != nil {
				return nil, err
			}
		}
		if !await.Pause(ctx, pause) {
			return nil, ctx.Err()
		}
	}
}

func (t *transport) route() (*route, error) {
	certificate, err := t.uplink.cfg.Certificate()
	t.mu.Lock()
	defer t.mu.Unlock()
	if err != nil || t.current != nil && t.current.certificate == certificate {
		return t.current, err
	}
	config := t.uplink.tls.Clone()
	config.NextProtos = []string{"h2"}
	r := &route{certificate: certificate}
	r.Transport = &http.Transport{
		ForceAttemptHTTP2: true, MaxConnsPerHost: 1, IdleConnTimeout: time.Minute, DisableCompression: true,
		HTTP2: &http.HTTP2Config{SendPingTimeout: 15 * time.Second, PingTimeout: 15 * time.Second},
		DialTLSContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			conn, server, err := lifeline.First(ctx, t.uplink.known(), func(ctx context.Context, server string) (net.Conn, error) {
				return dialTLS(ctx, server, config, lifeline.Brief)
			})
			if err != nil {
				return nil, fmt.Errorf("%w: %w", errNoServer, err)
			}
			t.uplink.rank(server, true)
			t.mu.Lock()
			defer t.mu.Unlock()
			r.server = server
			return conn, nil
		},
	}
	t.current = r
	return r, nil
}

// leave gives up a route whose server has no store to answer from.
func (t *transport) leave(r *route) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.current == r {
		t.current = nil
		t.uplink.rank(r.server, false)
	}
}

// rank makes a server the first to be tried, or the last.
func (u *Uplink) rank(server string, first bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if i := slices.Index(u.servers, server); i >= 0 {
		others, at := slices.Delete(u.servers, i, i+1), 0
		if !first {
			at = len(others)
		}
		u.servers = slices.Insert(others, at, server)
	}
}
