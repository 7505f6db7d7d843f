package gateway

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// istio writes an object named x, in shop unless the kind is followed by a namespace.
func istio(kind, spec string) string {
	kind, namespace, _ := strings.Cut(kind, " ")
	group := "networking"
	if strings.Contains(kind, "Auth") {
		group = "security"
	}
	return fmt.Sprintf("{apiVersion: %s.istio.io/v1, kind: %s, metadata: {name: x, namespace: %s}, spec: {%s}}\n", group, kind, cmp.Or(namespace, "shop"), spec)
}

func TestIstioOutcomes(t *testing.T) {
	const (
		behindWay = "{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {istio.io/use-waypoint: way}}}\n"
		outsider  = "{apiVersion: v1, kind: Pod, metadata: {name: a, namespace: shop}, status: {podIPs: [{ip: 10.244.0.9}]}}\n"
		insider   = "{apiVersion: v1, kind: Pod, metadata: {name: b, namespace: shop, labels: {istio.io/dataplane-mode: ambient}}}\n"
		onWeb     = "targetRefs: [{kind: Service, name: web}]"
		api       = "hosts: [api.test], resolution: DNS, ports: [{name: http, number: 80, protocol: HTTP}]"
		toAPI     = "hosts: [a.test], gateways: [x], http: [{route: [{destination: {host: api.test}}]}]"
		door      = "selector: {gateway.networking.k8s.io/gateway-name: door}, servers: [{port: {number: 81, protocol: HTTP}, hosts: ['*']}]"
	)
	policy := func(spec string) string { return istio("AuthorizationPolicy", spec) }
	// Each part of want must be said, or must not if it starts with "!".
	for name, c := range map[string]struct{ manifests, want string }{
		"a selector in the mesh":     {insider + policy(""), "enforced by the node proxy|ZtunnelAccepted|!but not"},
		"a selector partly in it":    {insider + outsider + policy(""), "but not on the pods"},
		"a selector outside it":      {outsider + istio("PeerAuthentication", "mtls: {mode: STRICT}"), "NotInMesh"},
		"a rule that fails closed":   {insider + policy("rules: [{when: [{key: novel, values: [a]}]}]"), "admits nothing|UnsupportedValue"},
		"a missing authorizer":       {insider + policy("action: CUSTOM, provider: {name: gone}"), "defines no authorizer"},
		"a target behind a waypoint": {behindWay + policy(onWeb), "enforced by shop/way|attached to the waypoint shop/way"},
		"a target without one":       {istio("RequestAuthentication", onWeb), "AncestorNotBound|are refused|!WaypointBound"},
		"one target of two":          {behindWay + policy("targetRefs: [{kind: Service, name: web}, {kind: Service, name: gone}]"), "PartiallyInvalid|no Service shop/gone"},
		"a missing target":           {policy("targetRefs: [{kind: Gateway, name: gone}]"), "TargetNotFound"},
		"another's waypoint":         {"{apiVersion: v1, kind: Namespace, metadata: {name: bank, labels: {istio.io/use-waypoint: way, istio.io/use-waypoint-namespace: shop}}}", "AttachmentDenied"},
		"routes without a proxy":     {istio("VirtualService", "hosts: [web], http: [{}]") + istio("DestinationRule", "host: web"), "NoProxy|!applied by"},
		"a missing subset":           {behindWay + istio("VirtualService", "hosts: [web], http: [{route: [{destination: {host: web, subset: v9}}]}]"), "applied by shop/way|the subset v9"},
		"a Service selects a WorkloadEntry": {behindWay + istio("WorkloadEntry", "address: 192.0.2.1, labels: {app: vm}") +
			"{apiVersion: v1, kind: Service, metadata: {name: vm, namespace: shop}, spec: {selector: {app: vm}, clusterIPs: [10.96.0.8], ports: [{port: 80, targetPort: 81}]}}", "192.0.2.1:81"},
		"an entry behind a waypoint":     {behindWay + istio("ServiceEntry", api), "destinations:[240.240.|address:api.test:80|127.0.0.0/8"},
		"an entry is no Service":         {behindWay + istio("ServiceEntry", api) + policy("targetRefs: [{kind: Service, name: x}]"), "!ALLOW"},
		"an entry cannot take a pod":     {behindWay + outsider + istio("ServiceEntry", api+", addresses: [10.244.0.9]"), "!destinations:[10.244.0.9"},
		"a wildcard cannot reach a pod":  {behindWay + outsider + istio("ServiceEntry", "hosts: ['*.test'], ports: [{name: a, number: 443, protocol: TLS}]"), "serverNames:[*.test]|10.244.0.9/32"},
		"names that nothing would check": {behindWay + istio("ServiceEntry", api+", subjectAltNames: [a]"), "!address:api.test"},
		"a gateway reaches an entry":     {istio("ServiceEntry bank", api) + istio("Gateway", door) + istio("VirtualService", toAPI), "applied by shop/door|address:api.test:80"},
		"but not another's guarded one": {istio("ServiceEntry bank", api) + istio("Gateway", door) + istio("VirtualService", toAPI) +
			istio("AuthorizationPolicy bank", "targetRefs: [{kind: ServiceEntry, name: x}]"), "RefNotResolved|!address:api.test"},
		"nor one that is not exported": {istio("ServiceEntry bank", api+", exportTo: [.]") + istio("Gateway", door) + istio("VirtualService", toAPI), "!address:api.test"},
	} {
		t.Run(name, func(t *testing.T) {
			w, result := settle(t, c.manifests)
			var said strings.Builder
			out := json.NewEncoder(&said)
			for _, config := range result.configs {
				_ = out.Encode(config)
			}
			for resource := range w.istio {
				for _, object := range w.listIstio(resource) {
					_ = out.Encode(object.Object["status"])
				}
			}
			for _, service := range list[*corev1.Service](w) {
				_ = out.Encode(service.Status)
			}
			got := strings.ReplaceAll(said.String(), `"`, "")
			for part := range strings.SplitSeq(c.want, "|") {
				if text, absent := strings.CutPrefix(part, "!"); strings.Contains(got, text) == absent {
					t.Errorf("want %q in\n%s", part, got)
				}
			}
		})
	}
}
