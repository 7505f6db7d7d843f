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
	"net/netip"
	"testing"

	"cluster.local/proa/internal/mesh/route"
)

func TestAConnectionOutlastsItsRoute(t *testing.T) {
	service, endpoint := netip.MustParseAddrPort("10.96.0.9:80"), netip.MustParseAddrPort("10.244.0.9:8080")
	servers := map[netip.AddrPort]string{}
	for _, address := range []netip.AddrPort{service, endpoint} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, address, r.Header.Get("X-Forwarded-Client-Cert"), r.Header.Get("X-Forwarded-For"))
		}))
		defer server.Close()
		servers[address] = server.Listener.Addr().String()
	}
	router := NewRouter(Options{Log: slog.Default(), Connect: func(_ context.Context, to netip.AddrPort) (net.Conn, error) { return net.Dial("tcp", servers[to]) }})
	near, far := net.Pipe()
	defer near.Close()
	in := bufio.NewReader(near)
	for i, step := range []struct {
		configs []route.Config
		want    netip.AddrPort
	}{
		{[]route.Config{{
			Listeners: []route.Listener{{Chains: []route.Chain{{
				Destinations: []netip.AddrPort{service}, Protocol: route.HTTP, Hosts: []route.VirtualHost{{Rules: []route.Rule{{Backends: []route.Backend{{Cluster: "web", Weight: 1}}}}}},
			}}}},
			Clusters: map[string]route.Cluster{"web": {Endpoints: []route.Endpoint{{Address: endpoint.String()}}}},
		}}, endpoint},
		{nil, service},
	} {
		if err := router.Apply(step.configs, route.Telemetry{}); err != nil || router.Takes(service) != (i == 0) {
			t.Fatalf("step %d: %v, and it takes the Service: %v", i, err, router.Takes(service))
		}
		if i == 0 {
			go func() {
				_ = router.Serve(t.Context(), far, Peer{Destination: service, Identity: "spiffe://a/ns/b/sa/c"})
			}()
		}
		fmt.Fprint(near, "GET / HTTP/1.1\r\nHost: web\r\n\r\n")
		response, err := http.ReadResponse(in, nil)
		if err != nil {
			t.Fatal(err)
		}
		body, _ := io.ReadAll(response.Body)
		if response.Body.Close(); string(body) != step.want.String() {
			t.Errorf("step %d: got %s %q, want %s and no header about the client", i, response.Status, body, step.want)
		}
	}
}
