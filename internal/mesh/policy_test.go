package mesh_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"regexp"
	"strings"
	"testing"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"cluster.local/proa/internal/mesh/kinds"
	"cluster.local/proa/internal/network/nettest"
	"cluster.local/proa/internal/network/podnet"
)

// request returns the status of an answer, or the error's text.
func request(from nettest.Host, address, head string) string {
	conn, err := from.Dial("tcp", address)
	if err != nil {
		return err.Error()
	}
	defer conn.Close()
	return nettest.Exchange(conn, head+"\r\nHost: web\r\n\r")
}

func TestHTTPRulesAreEnforcedAtTheDestination(t *testing.T) {
	onBothPaths(t, httpRulesAreEnforcedAtTheDestination)
}

func httpRulesAreEnforcedAtTheDestination(t *testing.T, c *cluster) {
	client, server, plain := c.run("mesh", "client"), c.run("mesh", "server"), c.run("plain", "plain")
	server.Listen(t, 80, func(conn *net.TCPConn) {
		if _, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
			fmt.Fprint(conn, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
		}
	})
	await := func(from nettest.Host, head, want string) {
		t.Helper()
		nettest.Await(t, want, func() string { return fmt.Sprintf("%.12s", request(from, server.At(80), head)) })
	}
	older, err := client.Dial("tcp", server.At(8080))
	nettest.Must(t, err)
	nettest.Expect(t, nettest.Exchange(older, ""), sees(server, client))

	remove := c.apply(kinds.AuthorizationPolicies, "mesh", `{selector: {matchLabels: {app: server}},
  rules: [{from: [{source: {serviceAccounts: [client]}}], to: [{operation: {methods: [GET], paths: [/public/*]}}]}]}`)
	nettest.Expect(t, nettest.Exchange(older, ""), reset)
	await(client, "GET /public/a HTTP/1.1", "200")
	await(client, "POST /public/a HTTP/1.1", "403")
	await(client, "GET /public/../admin HTTP/1.1", "403")
	await(plain, "GET /public/a HTTP/1.1", "403")
	nettest.Expect(t, server.Ask("tcp", client.At(8080)), sees(client, server))

	// Requests are counted, and logged once a Telemetry asks for it.
	counted := regexp.MustCompile(`istio_requests_total\{reporter="destination",source_workload="client".*destination_workload="server".*response_code="403".*\} [1-9]`)
	nettest.Await(t, "true", func() string { page := c.metrics(); return fmt.Sprint(page, counted.MatchString(page)) })
	c.apply(kinds.Telemetries, "mesh", `{accessLogging: [{}], metrics: [{overrides: [{tagOverrides: {source_workload: {operation: REMOVE}}}]}]}`)
	nettest.Await(t, "true", func() string {
		return fmt.Sprint(request(client, server.At(80), "GET /public/b HTTP/1.1"), " is reported: ",
			strings.Contains(c.proxyLog(), "path=/public/b") && strings.Contains(c.metrics(), `istio_requests_total{reporter="destination",source_canonical`))
	})
	remove()
	await(plain, "POST / HTTP/1.1", "200")

	c.apply(kinds.RequestAuthentications, "mesh", `{jwtRules: [{issuer: someone, jwks: '{"keys": []}'}]}`)
	await(client, "GET / HTTP/1.1\r\nAuthorization: Bearer a.b.c", "401")
	await(client, "GET / HTTP/1.1", "200")
	c.apply(kinds.PeerAuthentications, "mesh", `{mtls: {mode: STRICT}}`)
	nettest.Await(t, reset, func() string { return request(plain, server.At(80), "GET / HTTP/1.1") })
}

func TestNetworkPolicyIsJudgedOnTheRealPort(t *testing.T) {
	c := startCluster(t, true)
	friend, stranger, server := c.run("mesh", "friend"), c.run("mesh", "stranger"), c.run("mesh", "server")
	for i, spec := range []string{
		`{podSelector: {matchLabels: {app: server}}, policyTypes: [Ingress], ingress: [{from: [{podSelector: {matchLabels: {app: friend}}}], ports: [{port: 8080}]}]}`,
		`{podSelector: {matchLabels: {app: stranger}}, policyTypes: [Egress], egress: [{ports: [{port: 8080}]}]}`,
	} {
		policy := &networkingv1.NetworkPolicy{}
		nettest.Must(t, yaml.Unmarshal(fmt.Appendf(nil, "{metadata: {name: p%d, uid: u%[1]d}, spec: %s}", i, spec), policy))
		_, err := c.api.NetworkingV1().NetworkPolicies("mesh").Create(t.Context(), policy, metav1.CreateOptions{})
		nettest.Must(t, err)
	}
	c.await(stranger, friend.At(9090), reset)
	nettest.Expect(t, stranger.Ask("tcp", friend.At(8080)), sees(friend, stranger))
	c.await(stranger, server.At(8080), reset)
	nettest.Expect(t, friend.Ask("tcp", server.At(9090)), reset)
	nettest.Expect(t, friend.Ask("tcp", server.At(8080)), sees(server, friend))
	c.awaitLog("dst.workload=server", "direction=inbound", "path=splice", "no NetworkPolicy admits it")
}

func (c *cluster) metrics() string {
	conn, err := c.Dial("tcp", netip.AddrPortFrom(podnet.Gateway(nettest.PodCIDR), 15020).String())
	nettest.Must(c.t, err)
	defer conn.Close()
	fmt.Fprint(conn, "GET /stats/prometheus HTTP/1.0\r\n\r\n")
	page, _ := io.ReadAll(conn)
	return string(page)
}

func TestConnectionsAreCountedUnderIstiosNames(t *testing.T) {
	c := newCluster(t)
	client, server := c.run("mesh", "client"), c.run("mesh", "server")
	c.apply(kinds.AuthorizationPolicies, "mesh", `{action: AUDIT, rules: [{to: [{operation: {ports: ["8080"]}}]}]}`)
	c.expose("web", webIP, server.Address)
	for _, reporter := range []string{"source", "destination"} {
		series := regexp.MustCompile(`istio_tcp_sent_bytes_total\{reporter="` + reporter + `".*source_workload="client".*destination_service="web.mesh.svc.cluster.local".*\} [1-9]`)
		nettest.Await(t, "true", func() string {
			client.Ask("tcp", webIP+":80")
			page := c.metrics()
			return fmt.Sprint(page, series.MatchString(page))
		})
	}
	c.awaitLog("audit=mesh/policy")
}
