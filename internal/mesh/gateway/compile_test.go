package gateway

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/cache"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	"sigs.k8s.io/yaml"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/mesh/kinds"
)

// base is one object a line. G stands for Gateway API's version.
const base = `
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
{apiVersion: v1, kind: Service, metadata: {name: web, namespace: shop}, spec: {clusterIPs: [10.96.0.9], ports: [{name: http, port: 80}]}}
{apiVersion: v1, kind: Service, metadata: {name: db, namespace: bank}, spec: {ports: [{port: 80}]}}
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: a, namespace: shop, labels: {kubernetes.io/service-name: web}}, addressType: IPv4, ports: [{name: http, port: 8080}], endpoints: [{addresses: [10.244.0.9]}]}
{G, kind: Gateway, metadata: {name: door, namespace: shop, uid: a}, spec: {gatewayClassName: istio, listeners: [{name: http, port: 80, protocol: HTTP}]}}
{G, kind: Gateway, metadata: {name: way, namespace: shop, uid: b}, spec: {gatewayClassName: istio-waypoint, listeners: [{name: mesh, port: 15008, protocol: HBONE}]}}
`

func put(t testing.TB, w world, object runtime.Object) {
	if custom, ok := object.(*unstructured.Unstructured); ok {
		resource, _ := meta.UnsafeGuessKindToResource(custom.GroupVersionKind())
		if custom.GetKind() == "Gateway" {
			resource = kinds.Gateways
		}
		if w.istio[resource] == nil {
			w.istio[resource] = cache.NewStore(cache.MetaNamespaceKeyFunc)
		}
		if err := w.istio[resource].Add(object); err != nil {
			t.Fatal(err)
		}
		return
	}
	kind := reflect.TypeOf(object)
	if w.typed[kind] == nil {
		w.typed[kind] = cache.NewStore(cache.MetaNamespaceKeyFunc)
	}
	if err := w.typed[kind].Add(object); err != nil {
		t.Fatal(err)
	}
}

// settle compiles and applies until nothing is left to write.
func settle(t testing.TB, manifests string) (world, outcome) {
	known := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(scheme.AddToScheme, gatewayv1.Install)
	if err := builder.AddToScheme(known); err != nil {
		t.Fatal(err)
	}
	w := world{typed: map[reflect.Type]cache.Store{}, istio: map[schema.GroupVersionResource]cache.Store{}, specs: &specs{}}
	for _, class := range Classes() {
		put(t, w, class)
	}
	for line := range strings.Lines(strings.ReplaceAll(base+manifests, "{G,", "{apiVersion: gateway.networking.k8s.io/v1,")) {
		if strings.TrimSpace(line) == "" {
			continue
		}
		object, _, err := serializer.NewCodecFactory(known, serializer.EnableStrict).UniversalDeserializer().Decode([]byte("---\n"+line), nil, nil)
		if strings.Contains(line, ".istio.io/v1, kind") {
			custom := &unstructured.Unstructured{}
			object, err = custom, yaml.Unmarshal([]byte(line), custom)
		}
		if err != nil {
			t.Fatal(line, err)
		}
		put(t, w, object)
	}
	for range 5 {
		result := compile(w, Settings{Domain: "cluster.local", Image: "proa"}, metav1.Now())
		if len(result.actions) == 0 {
			return w, result
		}
		for _, actions := range result.actions {
			for _, action := range actions {
				if action.Verb == loop.VerbDelete {
					t.Fatalf("deleted %s", action.Object.GetName())
				}
				put(t, w, action.Object)
			}
		}
	}
	t.Fatal("the controller does not come to rest")
	return w, outcome{}
}

func TestOutcomes(t *testing.T) {
	const (
		toDoor    = `{G, kind: HTTPRoute, metadata: {name: r, namespace: shop}, spec: {parentRefs: [{name: door}], rules: [`
		toWeb     = `spec: {parentRefs: [{group: "", kind: Service, name: web, namespace: shop}], rules: [`
		web       = `backendRefs: [{name: web, namespace: shop, port: 80}]`
		behindWay = `{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {istio.io/use-waypoint: way}}}` + "\n"
	)
	for _, c := range []struct{ name, manifests, want, never string }{
		{"a route reaches endpoints", toDoor + `{` + web + `}]}}`, `"address":"10.244.0.9:8080"`, ""},
		{"another namespace needs a grant", toDoor + `{backendRefs: [{name: db, namespace: bank, port: 80}]}]}}`, "RefNotPermitted", "db.bank.svc"},
		{"a grant permits it", toDoor + `{backendRefs: [{name: db, namespace: bank, port: 80}]}]}}
{G, kind: ReferenceGrant, metadata: {name: g, namespace: bank}, spec: {from: [{group: gateway.networking.k8s.io, kind: HTTPRoute, namespace: shop}], to: [{group: "", kind: Service}]}}`, "db.bank.svc", "RefNotPermitted"},
		{"an unknown filter fails closed", toDoor + `{filters: [{type: ExtensionRef}], ` + web + `}]}}`, `"respond":{"status":500}`, ""},
		{"a bad pattern is reported", toDoor + `{matches: [{path: {type: RegularExpression, value: "("}}]}]}}`, "missing closing )", `"is":"Regex"`},
		{"an invalid TLS policy stops traffic", toDoor + `{` + web + `}]}}
{G, kind: BackendTLSPolicy, metadata: {name: p, namespace: shop}, spec: {targetRefs: [{group: "", kind: Service, name: web}], validation: {hostname: a, caCertificateRefs: [{group: "", kind: ConfigMap, name: gone}]}}}`, "NoValidCACertificate", "10.244.0.9"},
		{"a route needs a waypoint", `{G, kind: HTTPRoute, metadata: {name: r, namespace: shop}, ` + toWeb + `{` + web + `}]}}`, "NoWaypoint", "10.96.0.9:80"},
		{"a waypoint takes its Service", behindWay, `"destinations":["10.96.0.9:80"]`, ""},
		{"a client's route is for its namespace", behindWay + `{G, kind: HTTPRoute, metadata: {name: r, namespace: bank}, ` + toWeb + `{` + web + `}]}}`, `"sourceNamespace":"bank"`, "RefNotPermitted"},
		{"a client's route cannot rewrite", behindWay + `{G, kind: HTTPRoute, metadata: {name: r, namespace: bank}, ` + toWeb + `{filters: [{type: URLRewrite, urlRewrite: {hostname: a}}]}]}}`, "cannot change requests", `"rewrite"`},
		{"someone else's account gets no configuration", `{apiVersion: v1, kind: ServiceAccount, metadata: {name: door-istio, namespace: shop}}`, "ServiceAccount door-istio is not this Gateway's", `"reporter":"source"`},
		{"a waypoint shares no account", `{apiVersion: v1, kind: ServiceAccount, metadata: {name: way, namespace: shop}}`, `/sa/way-istio-waypoint"`, `/sa/way"`},
	} {
		t.Run(c.name, func(t *testing.T) {
			w, result := settle(t, c.manifests)
			var said strings.Builder
			out := json.NewEncoder(&said)
			for _, config := range result.configs {
				_ = out.Encode(config)
			}
			for _, r := range list[*gatewayv1.HTTPRoute](w) {
				_ = out.Encode(r.Status)
			}
			for _, g := range list[*gatewayv1.Gateway](w) {
				_ = out.Encode(g.Status)
			}
			for _, p := range list[*gatewayv1.BackendTLSPolicy](w) {
				_ = out.Encode(p.Status)
			}
			if got := said.String(); !strings.Contains(got, c.want) || c.never != "" && strings.Contains(got, c.never) {
				t.Errorf("want %s and never %q in\n%s", c.want, c.never, got)
			}
		})
	}
}

func TestParametersPatchWhatIsDeployed(t *testing.T) {
	w, result := settle(t, `{apiVersion: v1, kind: ConfigMap, metadata: {name: big, namespace: shop}, data: {deployment: "spec: {replicas: 3}", service: "spec: {type: NodePort}"}}
{G, kind: Gateway, metadata: {name: door, namespace: shop}, spec: {gatewayClassName: istio, infrastructure: {parametersRef: {group: "", kind: ConfigMap, name: big}}, listeners: [{name: a, port: 80, protocol: HTTP}]}}`)
	deployment, service := get[*appsv1.Deployment](w, "shop", "door-istio"), get[*corev1.Service](w, "shop", "door-istio")
	if *deployment.Spec.Replicas != 3 || service.Spec.Type != corev1.ServiceTypeNodePort || len(service.Spec.Ports) != 2 {
		t.Errorf("deployed %v and %v", deployment.Spec, service.Spec)
	}
	if result.configs[types.NamespacedName{Namespace: "shop", Name: "door-istio"}] == nil {
		t.Error("the proxy has no configuration")
	}
}

func TestHostsFallBackOnlyWithinTheirListener(t *testing.T) {
	on := func(hostname string, entries ...string) *listener {
		l := &listener{hostname: hostname}
		for _, name := range entries {
			e := entry{hostname: name}
			e.rule.Name = hostname + ">" + name
			l.entries = append(l.entries, e)
		}
		return l
	}
	got := map[string]string{}
	for _, host := range virtualHosts([]*listener{on("", "", "a.org", "x.b.org"), on("*.b.org", "*.b.org", "y.z.b.org"), on("c.org")}) {
		name := strings.Join(host.Names, "")
		got[name] = ""
		for _, rule := range host.Rules {
			got[name] += "[" + rule.Name + "]"
		}
	}
	want := map[string]string{
		"": "[>]", "a.org": "[>a.org][>]", "c.org": "", "*.b.org": "[*.b.org>*.b.org]",
		"x.b.org": "[*.b.org>*.b.org]", "y.z.b.org": "[*.b.org>y.z.b.org][*.b.org>*.b.org]",
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
