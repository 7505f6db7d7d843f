package istioroute

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	networking "istio.io/api/networking/v1alpha3"
	security "istio.io/api/security/v1beta1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"cluster.local/proa/internal/mesh/route"
)

const web = "web.shop.svc.cluster.local:80"

func objects(t *testing.T, specs ...string) (all []*unstructured.Unstructured) {
	for _, spec := range specs {
		o := new(unstructured.Unstructured)
		if err := yaml.Unmarshal([]byte("{metadata: {namespace: shop, name: x}, spec: {"+spec+"}}"), &o.Object); err != nil {
			t.Fatal(err)
		}
		all = append(all, o)
	}
	return all
}

// extend compiles for a waypoint or the ingress gateway, in a cluster with one Service.
func extend(w World, waypoint bool) route.Config {
	config := route.Config{Clusters: map[string]route.Cluster{web: {
		Service:   route.Service{Host: "web.shop.svc.cluster.local", Name: "web", Namespace: "shop"},
		Endpoints: []route.Endpoint{{Address: "one", Labels: map[string]string{"v": "1"}}, {Address: "two"}},
	}}}
	w.Domain = "cluster.local"
	w.Ports = func(string, string) []uint16 { return []uint16{80} }
	w.Use = func(namespace, name string, port uint16) string {
		return fmt.Sprintf("%s.%s.svc.cluster.local:%d", name, namespace, port)
	}
	w.UseHost = func(string, string, uint16, uint16) string { return "" }
	w.Secret = func(_, name string) map[string][]byte {
		return map[string]map[string][]byte{"pair": {"tls.crt": []byte("C"), "tls.key": []byte("K")}}[name]
	}
	proxy := Proxy{Namespace: RootNamespace}
	if waypoint {
		proxy = Proxy{Namespace: "shop", Gateway: "waypoint", Waypoint: true}
		direct := []route.Backend{{Cluster: web, Weight: 1}}
		config.Listeners = []route.Listener{{Chains: []route.Chain{{Name: web, Port: 80, Hosts: []route.VirtualHost{{Rules: []route.Rule{{Backends: direct}}}}}}}}
	}
	Extend(&config, proxy, w)
	return config
}

// want checks that a value's JSON, without quotes, holds each part, or lacks those that start with "!".
func want[T any](t *testing.T, value T, parts ...string) {
	t.Helper()
	text, _ := json.Marshal(value)
	got := strings.ReplaceAll(string(text), `"`, "")
	for _, part := range parts {
		if text, absent := strings.CutPrefix(part, "!"); strings.Contains(got, text) == absent {
			t.Errorf("want %q in %s", part, got)
		}
	}
}

func TestWaypointRoutes(t *testing.T) {
	config := extend(World{
		VirtualServices: Decode[*networking.VirtualService](objects(t, `hosts: [web], http: [
  {match: [{port: 81}], directResponse: {status: 418}},
  {match: [{headers: {u: {exact: j}}}], route: [{destination: {host: web, subset: v1}}], timeout: 1s, retries: {attempts: 2, retryOn: "503,reset"}},
  {route: [{destination: {host: web, subset: missing}}], mirror: {host: example.com}}]`)...),
		DestinationRules: Decode[*networking.DestinationRule](objects(t, `host: web, trafficPolicy: {loadBalancer: {simple: RANDOM}},
  subsets: [{name: v1, labels: {v: "1"}, trafficPolicy: {connectionPool: {tcp: {maxConnections: 1}}}}]`)...),
	}, true)
	want(t, config.Listeners, "!418", "headers:[{name:u,is:Exact,value:j}]", "timeout:1000000000", "attempts:2,statuses:[503],onReset:true", "percent:100")
	want(t, config.Clusters[web+"|v1"], "one", "!two", "balance:Random", "connections:1")
	want(t, config.Clusters[web+"|missing"], "!endpoints")
}

func TestTLSThatCannotBeHonouredRefuses(t *testing.T) {
	for tls, part := range map[string]string{"mode: SIMPLE": "endpoints", "mode: SIMPLE, caCertificates: /ca": "!endpoints", "mode: MUTUAL, credentialName: none": "!endpoints"} {
		rules := Decode[*networking.DestinationRule](objects(t, "host: web, trafficPolicy: {tls: {"+tls+"}}")...)
		want(t, extend(World{DestinationRules: rules}, true).Clusters[web], part)
	}
	for tls, part := range map[string]string{"mode: SIMPLE": "port:443", "mode: MUTUAL": "!port", "mode: ISTIO_MUTUAL": "!port", "mode: SIMPLE, verifyCertificateHash: [a]": "!port"} {
		gateways := Decode[*networking.Gateway](objects(t, "servers: [{port: {number: 8443, protocol: HTTPS}, hosts: [a.test], tls: {credentialName: pair, "+tls+"}}]")...)
		want(t, extend(World{Gateways: gateways}, false).Listeners, part)
	}
}

func TestGatewayTakesOnlyItsHosts(t *testing.T) {
	want(t, extend(World{
		Gateways:        Decode[*networking.Gateway](objects(t, `servers: [{port: {number: 80, protocol: HTTP}, hosts: ["./*.test", "other/b.example"]}]`)...),
		VirtualServices: Decode[*networking.VirtualService](objects(t, `hosts: [a.test, b.example], gateways: [x], http: [{route: [{destination: {host: web}}]}]`)...),
	}, false).Listeners, "names:[a.test]", "!b.example", web)
}

func TestPoliciesAttach(t *testing.T) {
	const target = "targetRefs: [{kind: Service, name: web}], "
	for spec, part := range map[string]string{
		target + "rules: [{from: [{source: {serviceAccounts: [a]}}]}]": "values:[shop/a]",
		target + "rules: [{novel: 1}]":                                 "action:DENY,rules:[{}]",
		"targetRefs: [{kind: Gateway, name: waypoint}]":                "action:ALLOW",
		"targetRefs: [{kind: Service, name: db}]":                      "!action",
		"rules: [{}]": "!action",
	} {
		want(t, extend(World{Authorizations: Decode[*security.AuthorizationPolicy](objects(t, spec)...)}, true).Listeners, part)
	}
}

func TestWarnings(t *testing.T) {
	want(t, Warnings[*networking.DestinationRule](objects(t, "host: web, subsets: [{name: a, trafficPolicy: {tunnel: {}}}]")[0]), "spec.subsets[0].trafficPolicy.tunnel has no effect")
	want(t, Warnings[*networking.VirtualService](objects(t, `gateways: [x], http: [{match: [{headers: {a: {regex: "("}}}]}]`)[0]), "headers.a.regex is not valid", "!waypoint")
	want(t, Warnings[*networking.DestinationRule](objects(t, "host: web")[0]), "null")
}

func TestDurationsTakeAnyUnit(t *testing.T) {
	written := objects(t, `host: web, subsets: [{name: 5m, trafficPolicy: {connectionPool: {http: {idleTimeout: 1h}}}}],
  trafficPolicy: {connectionPool: {tcp: {connectTimeout: 30ms}, http: {idleTimeout: 0.5s}}, outlierDetection: {baseEjectionTime: 1m30s}}`)
	rules := Decode[*networking.DestinationRule](written...)
	want(t, extend(World{DestinationRules: rules}, true).Clusters[web], "endpoints", "connectTimeout:30000000,", "idleTimeout:500000000}", "ejection:90000000000,")
	want(t, rules[0].Spec.GetSubsets(), "name:5m", "idleTimeout:3600s")
	want(t, written, "connectTimeout:30ms")
	want(t, Warnings[*networking.VirtualService](objects(t, "http: [{timeout: soon}]")[0]), "cannot be read")
}

func TestAHostBeatsAWildcardOfItsLength(t *testing.T) {
	const wild, exact = `"*eb.shop.svc.cluster.local"`, "web"
	config := extend(World{
		VirtualServices: Decode[*networking.VirtualService](objects(t,
			"hosts: ["+wild+"], http: [{directResponse: {status: 418}}]", "hosts: ["+exact+"], http: [{directResponse: {status: 201}}]")...),
		DestinationRules: Decode[*networking.DestinationRule](objects(t,
			"host: "+wild+", trafficPolicy: {loadBalancer: {simple: RANDOM}}", "host: "+exact+", trafficPolicy: {loadBalancer: {simple: LEAST_REQUEST}}")...),
	}, true)
	want(t, config, "status:201", "!status:418", "balance:LeastRequest")
}
