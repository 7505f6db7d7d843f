package hbone

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"cluster.local/proa/internal/pki"
)

// These tests pair each side with net/http's HTTP/2, whose windows and frames
// are smaller than ours.

var loopback = netip.MustParseAddr("127.0.0.1")

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func mutualTLS(t testing.TB) *tls.Config {
	authority, err := pki.LoadOrCreateAuthority(t.TempDir(), "test")
	must(t, err)
	pair, err := authority.Issue(pki.Subject{Name: "peer", IPs: []netip.Addr{loopback}})
	must(t, err)
	return &tls.Config{
		Certificates: []tls.Certificate{pair}, NextProtos: []string{"h2"}, ServerName: loopback.String(),
		RootCAs: authority.Pool(), ClientCAs: authority.Pool(), ClientAuth: tls.RequireAndVerifyClientCert,
	}
}

func listen(t *testing.T, handle func(*net.TCPConn)) *net.TCPAddr {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: loopback.AsSlice()})
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.AcceptTCP(); err == nil; conn, err = listener.AcceptTCP() {
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
	return listener.Addr().(*net.TCPAddr)
}

// payload is larger than a stream's window.
func payload() []byte {
	data := make([]byte, 2*streamWindow+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func TestServesAStockClient(t *testing.T) {
	config := mutualTLS(t)
	echo := listen(t, func(conn *net.TCPConn) { _, _ = io.Copy(conn, conn) })
	tunnel := listen(t, func(conn *net.TCPConn) {
		_ = Serve(t.Context(), context.Background(), conn, config, func(stream *Stream) {
			if stream.Authority != "10.0.0.1:80" || stream.Peer().Subject.CommonName != "peer" {
				stream.Refuse(http.StatusUnauthorized)
			} else if app, err := net.DialTCP("tcp", nil, echo); err == nil && stream.Accept() == nil {
				defer app.Close()
				_, _, _ = stream.Relay(t.Context(), app)
			}
		})
	})
	transport := &http.Transport{TLSClientConfig: config.Clone(), ForceAttemptHTTP2: true}
	defer transport.CloseIdleConnections()
	for _, c := range []struct {
		method, authority string
		data              []byte
		status            int
	}{
		{http.MethodConnect, "10.0.0.1:81", nil, http.StatusUnauthorized},
		{http.MethodGet, "10.0.0.1:80", nil, http.StatusMethodNotAllowed},
		{http.MethodConnect, "10.0.0.1:80", payload(), http.StatusOK},
	} {
		response, err := transport.RoundTrip(&http.Request{
			Method: c.method, Host: c.authority, URL: &url.URL{Scheme: "https", Host: tunnel.String()}, Header: http.Header{},
			Body: io.NopCloser(bytes.NewReader(c.data)),
		})
		must(t, err)
		got, err := io.ReadAll(response.Body)
		must(t, errors.Join(err, response.Body.Close()))
		if response.StatusCode != c.status || !bytes.Equal(got, c.data) {
			t.Errorf("%s %s: got %d with %d bytes, want %d with %d", c.method, c.authority, response.StatusCode, len(got), c.status, len(c.data))
		}
	}
}

// stockServer echoes on port 80, refuses other ports, and takes four streams a
// session. It returns a pool that leads to it.
func stockServer(t *testing.T) (server *httptest.Server, pool *Pool, dials *atomic.Int32) {
	server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodConnect || r.Host != "127.0.0.1:80" {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		w.(http.Flusher).Flush()
		_, _ = io.Copy(w, r.Body)
	}))
	config := mutualTLS(t)
	server.TLS, server.EnableHTTP2, server.Config.HTTP2 = config, true, &http.HTTP2Config{MaxConcurrentStreams: 4, MaxReadFrameSize: defaultMaxFrame}
	server.StartTLS()
	t.Cleanup(server.Close)
	dials = new(atomic.Int32)
	return server, NewPool(func(Peer) (*Session, error) {
		dials.Add(1)
		conn, err := net.Dial("tcp", server.Listener.Addr().String())
		if err != nil {
			return nil, err
		}
		return Dial(t.Context(), conn.(Socket), config)
	}), dials
}

func TestReachesAStockServer(t *testing.T) {
	_, pool, _ := stockServer(t)
	if _, err := pool.Connect(t.Context(), Peer{Address: loopback}, netip.AddrPortFrom(loopback, 81)); !errors.Is(err, Refusal(http.StatusServiceUnavailable)) {
		t.Errorf("got %v, want a refusal", err)
	}
	app, err := net.DialTCP("tcp", nil, listen(t, func(conn *net.TCPConn) {
		if stream, err := pool.Connect(t.Context(), Peer{Address: loopback}, netip.AddrPortFrom(loopback, 80)); err == nil {
			defer stream.Close()
			_, _, _ = stream.Relay(context.Background(), conn)
		}
	}))
	must(t, err)
	defer app.Close()
	data := payload()
	go func() {
		_, _ = app.Write(data)
		_ = app.CloseWrite()
	}()
	if got, err := io.ReadAll(app); err != nil || !bytes.Equal(got, data) {
		t.Errorf("got %d bytes and error %v, want the %d that were sent", len(got), err, len(data))
	}
}

func TestThePoolFillsSessionsAndReplacesDeadOnes(t *testing.T) {
	server, pool, dials := stockServer(t)
	var group errgroup.Group
	for range 10 {
		group.Go(func() error {
			_, err := pool.Connect(t.Context(), Peer{Address: loopback}, netip.AddrPortFrom(loopback, 80))
			return err
		})
	}
	must(t, group.Wait())
	if got := dials.Load(); got != 3 {
		t.Errorf("ten streams took %d sessions, want 3", got)
	}
	server.CloseClientConnections()
	_, err := pool.Connect(t.Context(), Peer{Address: loopback}, netip.AddrPortFrom(loopback, 80))
	must(t, err)
}
