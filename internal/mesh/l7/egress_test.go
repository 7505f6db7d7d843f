package l7

import (
	"net"
	"net/netip"
	"testing"

	"cluster.local/proa/internal/mesh/route"
)

func TestAWildcardLeadsOnlyToItsOwnNames(t *testing.T) {
	r := newRig(t)
	backends := r.cluster("wild", route.Cluster{}, echo("server"))
	_, port, _ := net.SplitHostPort(r.clusters["wild"].Endpoints[0].Address)
	spec := route.Cluster{Endpoints: []route.Endpoint{{Address: "*host:" + port}}}
	ask := func(host string) string {
		r.clusters["wild"] = spec
		r.route(route.Rule{Backends: backends})
		return r.raw("GET / HTTP/1.1\r\nConnection: close\r\nHost: " + host + "\r\n\r\n")
	}
	r.want(ask("localhost:1"), "200 OK", "server")
	r.want(ask("127.0.0.1"), "503", "no healthy upstream")
	spec.Forbidden = []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("::1/128")}
	r.want(ask("localhost"), "503", "connect error")
}
