package l7

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"cluster.local/proa/internal/mesh/metrics"
	"cluster.local/proa/internal/mesh/route"
)

// rig is a proxy with one listener on loopback.
type rig struct {
	*testing.T
	*Proxy
	address  string
	clusters map[string]route.Cluster
	client   *http.Client
}

func newRig(t *testing.T) *rig {
	r := &rig{T: t, Proxy: New(Options{Log: slog.New(slog.DiscardHandler), Metrics: new(metrics.Registry)}), clusters: map[string]route.Cluster{}}
	r.speak(false)
	t.Cleanup(func() { r.Shutdown(t.Context()) })
	return r
}

func (r *rig) speak(http2 bool) {
	var protocols http.Protocols
	protocols.SetHTTP1(!http2)
	protocols.SetUnencryptedHTTP2(http2)
	r.client = &http.Client{
		Transport: &http.Transport{Protocols: &protocols, MaxIdleConnsPerHost: 16}, Timeout: time.Minute,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// echo answers with the request as it arrived.
func echo(name string) http.HandlerFunc {
	return func(w http.ResponseWriter, in *http.Request) {
		body, _ := io.ReadAll(in.Body)
		fmt.Fprintf(w, "%s %s %s %s%s\n", name, in.Proto, in.Method, in.Host, in.RequestURI)
		_ = in.Header.Write(w)
		_, _ = w.Write(body)
	}
}

// cluster starts a server for each handler, and returns the backends that lead to them.
func (r *rig) cluster(name string, spec route.Cluster, handlers ...http.HandlerFunc) []route.Backend {
	for _, handler := range handlers {
		server := httptest.NewUnstartedServer(handler)
		server.Config.Protocols = new(http.Protocols)
		server.Config.Protocols.SetHTTP1(true)
		server.Config.Protocols.SetUnencryptedHTTP2(true)
		server.Start()
		r.Cleanup(server.Close)
		spec.Endpoints = append(spec.Endpoints, route.Endpoint{Address: server.Listener.Addr().String()})
	}
	r.clusters[name] = spec
	return []route.Backend{{Cluster: name, Weight: 1}}
}

func (r *rig) listen(listener route.Listener) {
	r.Helper()
	listener.Address = "127.0.0.1"
	if err := r.Apply(route.Config{Listeners: []route.Listener{listener}, Clusters: r.clusters}); err != nil {
		r.Fatal(err)
	}
	if r.address == "" {
		r.address = r.listeners[socket{address: listener.Address}].socket.(net.Listener).Addr().String()
	}
}

func httpChain(rules ...route.Rule) route.Chain {
	return route.Chain{Protocol: route.HTTP, Port: 80, Hosts: []route.VirtualHost{{Rules: rules}}}
}

func (r *rig) route(rules ...route.Rule) {
	r.Helper()
	r.listen(route.Listener{Chains: []route.Chain{httpChain(rules...)}})
}

// send returns a whole response as text, or the error. Headers come as names and values in turn.
func (r *rig) send(method, target string, body io.Reader, headers ...string) string {
	request, err := http.NewRequestWithContext(context.Background(), method, "http://"+r.address+target, body)
	if err != nil {
		return err.Error()
	}
	request.Host = "shop.test"
	for i := 0; i < len(headers); i += 2 {
		request.Header.Add(headers[i], headers[i+1])
	}
	response, err := r.client.Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	return fmt.Sprintf("status=%d %v %s %v err=%v", response.StatusCode, response.Header, content, response.Trailer, err)
}

func (r *rig) get(target string, headers ...string) string {
	return r.send(http.MethodGet, target, nil, headers...)
}

func (r *rig) dial(first string) (net.Conn, *bufio.Reader) {
	r.Helper()
	conn, err := net.Dial("tcp", r.address)
	if err != nil {
		r.Fatal(err)
	}
	r.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	fmt.Fprint(conn, first)
	return conn, bufio.NewReader(conn)
}

// raw sends bytes, and returns all that comes back.
func (r *rig) raw(text string) string {
	_, in := r.dial(text)
	answer, _ := io.ReadAll(in)
	return string(answer)
}

// want checks that got holds each part, or lacks those that start with "!".
func (r *rig) want(got string, parts ...string) {
	r.Helper()
	for _, part := range parts {
		if text, absent := strings.CutPrefix(part, "!"); strings.Contains(got, text) == absent {
			r.Errorf("want %q in:\n%.900s", part, got)
		}
	}
}

func prefix(path string) route.Match {
	return route.Match{Path: route.Text{Is: route.PathPrefix, Value: path}}
}
