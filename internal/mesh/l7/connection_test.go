package l7

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"

	"cluster.local/proa/internal/mesh/metrics"
	"cluster.local/proa/internal/mesh/route"
)

func allow(key string, values ...string) route.Policy {
	return route.Policy{Authorizations: []route.Authorization{{Action: route.Allow, Rules: []route.AccessRule{{When: route.Conditions{{Key: key, Values: values}}}}}}}
}

func TestANewDenialCutsAnUpgrade(t *testing.T) {
	r := newRig(t)
	chain := httpChain(route.Rule{Backends: r.cluster("a", route.Cluster{}, func(w http.ResponseWriter, in *http.Request) {
		conn, buffered, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: %s\r\n\r\n", in.Header.Get("Upgrade"))
		_, _ = io.Copy(conn, buffered)
	})})
	r.listen(route.Listener{Chains: []route.Chain{chain}})
	conn, in := r.dial("GET /ws HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nearly.")
	text, _ := in.ReadString('.')
	more, _ := in.ReadString('.')
	r.want(text+more, "101", "Upgrade: websocket", "early.")
	for _, step := range [][2]string{{"/ws", "again."}, {"/other", "!again."}} {
		chain.Policy = allow(route.KeyPath, step[0])
		r.listen(route.Listener{Chains: []route.Chain{chain}})
		fmt.Fprint(conn, "again.")
		text, _ = in.ReadString('.')
		r.want(text, step[1])
	}
}

func TestWaypointBelievesOnlyItsProxyHeader(t *testing.T) {
	r := newRig(t)
	chain := httpChain(route.Rule{Backends: r.cluster("a", route.Cluster{}, echo("a"))})
	chain.Destinations, chain.Policy = []netip.AddrPort{netip.MustParseAddrPort("10.0.0.2:80")}, allow("source.namespace", "shop")
	r.listen(route.Listener{ProxyProtocol: true, Chains: []route.Chain{chain}})
	header := func(last byte, id string) string {
		return "\r\n\r\n\x00\r\nQUIT\n\x21\x11" + string([]byte{0, byte(15 + len(id)), 10, 0, 0, 1, 10, 0, 0, last, 1, 1, 0, 80, 0xD0, 0, byte(len(id))}) + id
	}
	const get, shop = "GET / HTTP/1.0\r\nX-Forwarded-Client-Cert: forged\r\n\r\n", "spiffe://cluster.local/ns/shop/sa/a"
	r.want(r.raw(header(2, shop)+get), "200 OK", "URI="+shop, "!forged")
	r.want(r.raw(header(2, "spiffe://cluster.local/ns/other/sa/a")+get), "403")
	r.want(r.raw(header(3, shop)+get)+r.raw(get), "!HTTP")
}

func TestTLSEndsPassesAndBegins(t *testing.T) {
	r := newRig(t)
	secure := httptest.NewUnstartedServer(echo("secure"))
	secure.EnableHTTP2 = true
	secure.StartTLS()
	defer secure.Close()
	key, _ := x509.MarshalPKCS8PrivateKey(secure.TLS.Certificates[0].PrivateKey)
	pair := route.KeyPair{Certificate: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw})), Key: string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))}
	to := func(name string, client *route.ClientTLS) []route.Backend {
		return r.cluster(name, route.Cluster{TLS: client, Endpoints: []route.Endpoint{{Address: secure.Listener.Addr().String()}}})
	}
	r.cluster("h2", route.Cluster{Protocol: route.HTTP2, TLS: &route.ClientTLS{Names: []string{"example.com"}, CAs: pair.Certificate}, Endpoints: []route.Endpoint{{Address: secure.Listener.Addr().String()}}})
	ends := httpChain(
		route.Rule{Match: prefix("/h2"), Backends: []route.Backend{{Cluster: "h2", Weight: 1}}},
		route.Rule{Match: prefix("/wrong"), Backends: to("wrong", &route.ClientTLS{ServerName: "wrong.test", CAs: pair.Certificate})},
		route.Rule{Match: prefix("/untrusted"), Backends: to("untrusted", &route.ClientTLS{ServerName: "example.com"})},
		route.Rule{Backends: to("right", &route.ClientTLS{ServerName: "example.com", CAs: pair.Certificate})},
	)
	ends.ServerNames, ends.TLS = []string{"*.test"}, &route.ServerTLS{Certificates: []route.KeyPair{pair}}
	mutual := ends
	mutual.ServerNames, mutual.TLS = []string{"mutual.test"}, &route.ServerTLS{Certificates: []route.KeyPair{pair}, ClientCAs: pair.Certificate}
	r.listen(route.Listener{Chains: []route.Chain{ends, mutual, {ServerNames: []string{"through.test"}, Protocol: route.TCP, Backends: to("plain", nil)}}})
	ask := func(name, host, path string) string {
		socket, _ := r.dial("")
		conn := tls.Client(socket, &tls.Config{ServerName: name, InsecureSkipVerify: true})
		fmt.Fprintf(conn, "GET %s HTTP/1.0\r\nHost: %s\r\n\r\n", path, host)
		answer, _ := io.ReadAll(conn)
		return string(answer)
	}
	r.want(ask("a.test", "a.test", "/"), "secure", "X-Forwarded-Proto: https")
	r.want(ask("a.test", "a.test", "/wrong")+ask("a.test", "a.test", "/untrusted"), "503", "!200")
	r.want(ask("a.test", "a.test", "/h2"), "secure HTTP/2.0")
	r.want(ask("through.test", "x", "/"), "secure", "!X-Forwarded")
	r.want(ask("a.test", "mutual.test", "/"), "421")
	r.want(ask("mutual.test", "mutual.test", "/")+ask("other", "other", "/"), "!HTTP")
}

func TestGuardJudgesRequestsAndPassesOtherProtocols(t *testing.T) {
	r := newRig(t)
	accept := func(serve func(net.Conn)) string {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { listener.Close() })
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				go serve(conn)
			}
		}()
		return listener.Addr().String()
	}
	guard := NewGuard(allow(route.KeyMethod, "GET"), route.Telemetry{}, r.Options)
	before := func(application string) string {
		return accept(func(conn net.Conn) {
			_ = guard.Serve(t.Context(), conn, Peer{Destination: netip.MustParseAddrPort("10.0.0.2:25")}, metrics.Labels{}, func(context.Context) (net.Conn, error) { return net.Dial("tcp", application) })
		})
	}
	r.cluster("web", route.Cluster{}, echo("web"))
	r.address = before(r.clusters["web"].Endpoints[0].Address)
	r.want(r.get("/"), "status=200", "!X-Forwarded", "!X-Request-Id")
	r.want(r.send("POST", "/", nil), "status=403", "RBAC: access denied")
	r.speak(true)
	r.want(r.get("/"), "web HTTP/2.0")
	r.address = before(accept(func(conn net.Conn) {
		defer conn.Close()
		fmt.Fprint(conn, "hello.")
		heard, _ := io.ReadAll(conn)
		fmt.Fprintf(conn, "heard %s", heard)
	}))
	r.want(r.raw("\x00\x01"), "!hello")
	guard.Update(allow("destination.port", "25"), route.Telemetry{})
	conn, in := r.dial("")
	greeting, _ := in.ReadString('.')
	fmt.Fprint(conn, "bye")
	_ = closeWrite(conn)
	rest, _ := io.ReadAll(in)
	r.want(greeting+string(rest), "hello.heard bye")
}
