package gateway

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"cluster.local/proa/internal/mesh/wire/xdspb"
)

func withSidecar(namespace, name string) string {
	return "{apiVersion: v1, kind: Pod, metadata: {name: " + name + ", namespace: " + namespace + ", labels: {app: client}}, spec: {initContainers: [{name: istio-proxy, command: [/proa, sidecar]}]}}\n"
}

func TestSidecarRoutes(t *testing.T) {
	const (
		behindWay = "{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {istio.io/use-waypoint: way}}}\n"
		till      = "{apiVersion: v1, kind: Service, metadata: {name: till, namespace: bank}, spec: {clusterIPs: [10.96.0.7], ports: [{name: http, port: 80}]}}\n"
		teapot    = "hosts: [web.shop.svc.cluster.local], http: [{directResponse: {status: 418}}]"
		api       = "hosts: [api.test], resolution: DNS, ports: [{name: http, number: 80, protocol: HTTP}, {name: tls, number: 443, protocol: TLS}]"
		onWeb     = `{G, kind: HTTPRoute, metadata: {name: r, namespace: shop}, spec: {parentRefs: [{group: "", kind: Service, name: web}], rules: [{backendRefs: [{name: web, port: 80}]}]}}` + "\n"
	)
	only := istio("Sidecar bank", "outboundTrafficPolicy: {mode: REGISTRY_ONLY}")
	// The client is in bank. Each part of want must be said, or must not if it starts with "!".
	for name, c := range map[string]struct{ manifests, want string }{
		"nothing without routes":          {istio("ServiceEntry", api), "scope {|!listeners"},
		"nor for a wildcard's mutual TLS": {istio("DestinationRule istio-system", "host: '*.local', trafficPolicy: {tls: {mode: ISTIO_MUTUAL}}"), "!listeners|applied by sidecars"},
		"a wildcard's balancing":          {istio("DestinationRule istio-system", "host: '*.local', trafficPolicy: {loadBalancer: {simple: RANDOM}}"), "balance:Random|10.244.0.9:8080"},
		"a VirtualService":                {istio("VirtualService", teapot), "web.shop.svc.cluster.local:80 {|status:418|applied by sidecars"},
		"one that is not exported":        {istio("VirtualService", teapot+", exportTo: [.]"), "!418|NoProxy"},
		"one that is exported here":       {istio("VirtualService", teapot+", exportTo: [bank]"), "418"},
		"a source namespace":              {istio("VirtualService", "hosts: [web], http: [{match: [{sourceNamespace: shop}], directResponse: {status: 417}}, {match: [{sourceNamespace: bank}], directResponse: {status: 418}}]"), "418|!417"},
		"the client's own rule":           {istio("DestinationRule bank", "host: web.shop.svc.cluster.local, trafficPolicy: {loadBalancer: {simple: RANDOM}}"), "balance:Random"},
		"an HTTPRoute":                    {onWeb, "10.96.0.9:80|!NoWaypoint"},
		"a waypoint routes instead":       {behindWay + onWeb + istio("VirtualService", teapot), "!listeners"},
		"and is not passed by":            {behindWay + till + istio("VirtualService bank", "hosts: [till], http: [{route: [{destination: {host: web.shop.svc.cluster.local}}]}]"), "address:10.96.0.9:80|!10.244.0.9"},
		"no Secret is sent":               {"{apiVersion: v1, kind: Secret, metadata: {name: s, namespace: bank}, data: {ca.crt: c2VjcmV0}}\n" + istio("DestinationRule bank", "host: web.shop.svc.cluster.local, trafficPolicy: {tls: {mode: SIMPLE, credentialName: s}}"), "!cas:|!10.244.0.9|lacks its Secret"},
		"a scope hides routes":            {istio("VirtualService", teapot) + istio("Sidecar istio-system", "egress: [{hosts: [./*]}]"), "hosts:[{namespace:bank,host:*}]|!418|!registryOnly"},
		"the namespace's scope wins":      {istio("VirtualService", teapot) + istio("Sidecar istio-system", "egress: [{hosts: [./*]}]") + only, "418|registryOnly|NoProxy"},
		"a scope for other pods":          {istio("Sidecar bank", "workloadSelector: {labels: {app: other}}, egress: [{hosts: [./*]}]"), "!restricted|NoProxy"},
		"the registry has entries":        {only + istio("ServiceEntry", api+", addresses: [192.0.2.0/24]"), "shop/api.test:80 {|shop/api.test:443 {|prefix:192.0.2.0/24"},
		"a route on one port of an entry": {istio("ServiceEntry", api) + strings.Replace(onWeb, `group: "", kind: Service, name: web`, "group: networking.istio.io, kind: ServiceEntry, name: x, port: 80", 1), "shop/api.test:80 {|shop/api.test:443 {|!NoWaypoint"},
		"a private entry":                 {only + istio("ServiceEntry", api+", exportTo: [.]"), "!api.test"},
		"the mesh's policy":               {"{apiVersion: v1, kind: ConfigMap, metadata: {name: istio, namespace: istio-system}, data: {mesh: 'outboundTrafficPolicy: {mode: REGISTRY_ONLY}'}}\n", "registryOnly"},
		"unsupported security closes":     {istio("Sidecar bank", "ingress: [{port: {number: 9}, tls: {mode: MUTUAL}}], outboundTrafficPolicy: {mode: ALLOW_ANY, egressProxy: {host: a}}"), "closedPorts:[9]|registryOnly"},
	} {
		t.Run(name, func(t *testing.T) {
			w, result := settle(t, withSidecar("bank", "client")+c.manifests)
			var said strings.Builder
			for _, resource := range result.clients.sidecar(get[*corev1.Pod](w, "bank", "client")).resources {
				routes := &xdspb.Routes{}
				if err := resource.Resource.UnmarshalTo(routes); err != nil {
					t.Fatal(err)
				}
				fmt.Fprintf(&said, "%s %s\n", resource.Name, routes.Json)
			}
			for resource := range w.istio {
				for _, object := range w.listIstio(resource) {
					_ = json.NewEncoder(&said).Encode(object.Object["status"])
				}
			}
			for _, r := range list[*gatewayv1.HTTPRoute](w) {
				_ = json.NewEncoder(&said).Encode(r.Status)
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

// Clients of many namespaces share one compilation, and a change to one Service changes one resource.
func TestSidecarsAreSentLittle(t *testing.T) {
	var manifests strings.Builder
	for i := range 5 {
		namespace := fmt.Sprint("n", i)
		fmt.Fprintf(&manifests, "{apiVersion: v1, kind: Service, metadata: {name: web, namespace: %s}, spec: {clusterIPs: [10.96.1.%d], ports: [{port: 80}]}}\n", namespace, i)
		manifests.WriteString(withSidecar(namespace, "client") + istio("DestinationRule "+namespace, "host: web"))
	}
	w, before := settle(t, manifests.String())
	put(t, w, &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Namespace: "n3", Name: "a", Labels: map[string]string{discoveryv1.LabelServiceName: "web"}},
		AddressType: discoveryv1.AddressTypeIPv4, Ports: []discoveryv1.EndpointPort{{Port: new(int32(80))}}, Endpoints: []discoveryv1.Endpoint{{Addresses: []string{"10.244.0.3"}}},
	})
	after := compile(w, Settings{Domain: "cluster.local"}, metav1.Now())
	if n := len(after.clients.sidecars.values); n != 1 {
		t.Errorf("%d viewpoints were compiled", n)
	}
	pod := get[*corev1.Pod](w, "n0", "client")
	var changed []string
	for i, resource := range after.clients.sidecar(pod).resources {
		if resource.Version != before.clients.sidecar(pod).resources[i].Version {
			changed = append(changed, resource.Name)
		}
	}
	if fmt.Sprint(changed) != "[web.n3.svc.cluster.local:80]" {
		t.Errorf("%v changed", changed)
	}
}

// BenchmarkSidecarRoutes compiles for 2,000 sidecars and 1,000 Services, of which 200 have subsets and weights.
func BenchmarkSidecarRoutes(b *testing.B) {
	var manifests strings.Builder
	for i := range 1000 {
		namespace := fmt.Sprint("n", i)
		fmt.Fprintf(&manifests, "{apiVersion: v1, kind: Service, metadata: {name: web, namespace: %s}, spec: {clusterIPs: [10.96.%d.%d], ports: [{port: 80}]}}\n", namespace, 1+i/250, i%250)
		fmt.Fprintf(&manifests, "{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: a, namespace: %s, labels: {kubernetes.io/service-name: web}}, addressType: IPv4, ports: [{port: 80}], "+
			"endpoints: [{addresses: [10.244.0.1], targetRef: {name: a}}, {addresses: [10.244.0.2], targetRef: {name: b}}]}\n", namespace)
		manifests.WriteString(withSidecar(namespace, "a") + withSidecar(namespace, "b"))
		if i < 200 {
			manifests.WriteString(istio("DestinationRule "+namespace, "host: web, subsets: [{name: a, labels: {app: client}}, {name: b, labels: {app: other}}]") +
				istio("VirtualService "+namespace, "hosts: [web], http: [{route: [{destination: {host: web, subset: a}, weight: 9}, {destination: {host: web, subset: b}, weight: 1}]}]"))
		}
	}
	w, _ := settle(b, manifests.String())
	for b.Loop() {
		compile(w, Settings{Domain: "cluster.local"}, metav1.Now())
	}
}
