package install

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func render(t *testing.T, options Options, inputs ...string) (*Manifest, []Omission, error) {
	t.Helper()
	overlay, err := overlayOf(inputs...)
	must(t, err)
	return Render(overlay, options)
}

func TestSettingsTakeEffect(t *testing.T) {
	const container = ".spec.template.spec.containers"
	for _, c := range []struct{ spec, at, want string }{
		{`{}`, "DaemonSet istio-system/ztunnel" + container, "image:localhost/proa:latest"},
		{`{hub: r.example/x/, tag: 7}`, "Deployment istio-system/istiod" + container, "--image=r.example/x/proa:7"},
		{`{values: {global: {hub: a.example, tag: v1}}, tag: v2}`, "DaemonSet istio-system/istio-cni-node" + container, "image:a.example/proa:v2"},
		{`{profile: minimal}`, "DaemonSet istio-system/ztunnel", "<nil>"},
		{`{profile: empty}`, "ConfigMap istio-system/istio", "<nil>"},
		{`{values: {profile: demo}}`, "Deployment istio-system/istio-egressgateway" + container, "image:auto"},
		{`{values: {meshConfig: {trustDomain: a, accessLogFile: x}}, meshConfig: {trustDomain: b}}`, "ConfigMap istio-system/istio.data.mesh", "accessLogFile: x\ntrustDomain: b\n"},
		{`{values: {pilot: {replicaCount: 3}}}`, "Deployment istio-system/istiod.spec.replicas", "3"},
		{`{components: {ztunnel: {k8s: {podAnnotations: {a.b/c: true}}}}}`, "DaemonSet istio-system/ztunnel.spec.template.metadata", "a.b/c:true"},
		{`{values: {cni: {repair: {deletePods: true}}}}`, "ClusterRole istio-cni-node-istio-system.rules", "verbs:[delete]"},
		{`{values: {cni: {repair: {enabled: false}}}}`, "DaemonSet istio-system/istio-cni-node" + container, "--remedy=none"},
		{`{values: {cni: {cniBinDir: /home/bin}}}`, "DaemonSet istio-system/istio-cni-node.spec.template.spec.volumes", "path:/home/bin"},
		{`{revision: blue}`, "MutatingWebhookConfiguration istio-sidecar-injector.webhooks", "[blue default]"},
		{`{components: {ingressGateways: [{name: istio-ingressgateway, k8s: {service: {type: NodePort}}}]}}`, "ConfigMap istio-system/istio-ingressgateway-options.data.service", "type: NodePort"},
		{`{components: {ingressGateways: [{name: edge, namespace: web, enabled: true, label: {istio: edge}}]}}`, "Service web/edge.spec.selector", "app:edge istio:edge"},
	} {
		manifest, omissions, err := render(t, Options{}, "spec: "+c.spec, "--set components.base.enabled=false")
		must(t, err)
		objects := tree{}
		for _, o := range slices.Concat(manifest.stages...) {
			objects[title(o)] = o.Object
		}
		if got := fmt.Sprint(at(objects, stepsOf(c.at)...)); !strings.Contains(got, c.want) || len(omissions) > 0 {
			t.Errorf("%s: %s is %s, want %q in it; omitted: %v", c.spec, c.at, got, c.want, omissions)
		}
	}
}

func TestWhatHasNoEffectIsNamed(t *testing.T) {
	for _, c := range []struct {
		spec    string
		builtIn bool
		want    string // with ! after what is grave
	}{
		{`{namespace: istio-system, values: {defaultRevision: "", gateways: {istio-ingressgateway: {}}}}`, false, ""},
		{`{meshConfig: {extensionProviders: [{name: z, zipkin: {port: 1}}], TrustDomain: x}}`, false, "meshConfig.TrustDomain, meshConfig.extensionProviders[z].zipkin"},
		{`{global: {mtls: {enabled: true}}, meshConfig: {caCertificates: [{pem: x}]}}`, false, "global!, meshConfig.caCertificates!"},
		{`{namespace: mesh, values: {cni: {ambient: {dnsCapture: false}}}}`, false, "namespace!, values.cni.ambient.dnsCapture"},
		{`{components: {pilot: true}}`, false, "components.pilot!"},
		{`{values: {global.hub: x}}`, false, `values.global\.hub`},
		{`{hub: docker.io/istio, tag: "1.20"}`, false, "hub"},
		{`{profile: empty, meshConfig: {accessLogFile: x}}`, false, "meshConfig"},
		{`{profile: empty, values: {global: {proxy: {autoInject: disabled}}}}`, false, "values"},
		{`{components: {ingressGateways: [{name: edge, k8s: {service: {loadBalancerIp: x}, tolerations: [{kee: a}]}}]}}`, false,
			"components.ingressGateways[edge].k8s.service.loadBalancerIp, components.ingressGateways[edge].k8s.tolerations[0].kee"},
		{`{tag: a, components: {cni: {enabled: true}, ztunnel: {enabled: false}}}`, true, "components.ztunnel.enabled, tag"},
	} {
		_, omissions, err := render(t, Options{BuiltIn: c.builtIn}, "spec: "+c.spec)
		must(t, err)
		var paths []string
		for _, omission := range omissions {
			paths = append(paths, omission.Path+map[bool]string{true: "!"}[omission.Grave])
		}
		if got := strings.Join(paths, ", "); got != c.want {
			t.Errorf("%s: got %s, want %s", c.spec, got, c.want)
		}
	}
}

func TestBadSettingsAreRefused(t *testing.T) {
	for spec, want := range map[string]string{
		`{profile: openshift}`:                                  "profile openshift is not supported",
		`{tag: 1.20}`:                                           "put it in quotes",
		`{hub: "a b"}`:                                          "not the name of an image",
		`{components: {cni: {enabled: false}}}`:                 "components.ztunnel needs components.cni",
		`{components: {cni: {enabled: "yes"}}}`:                 "components.cni.enabled is a string",
		`{components: {egressGateways: [{enabled: true}]}}`:     "a gateway's name",
		`{values: {cni: {cniBinDir: bin}}}`:                     "absolute",
		`{values: {pilot: {resources: {limits: {cpu: lots}}}}}`: "quantities must match",
		`{values: {global: {proxy: {autoInject: sometimes}}}}`:  "sometimes",
		`{meshConfig: {trustDomain: "Not A Domain"}}`:           "the trust domain",
	} {
		if _, _, err := render(t, Options{}, "spec: "+spec); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", spec, err, want)
		}
	}
}

func TestUninstallingFindsEveryKindThatIsInstalled(t *testing.T) {
	manifest, _, err := render(t, Options{}, "spec: {components: {egressGateways: [{name: out, enabled: true}]}}")
	must(t, err)
	for _, o := range slices.Concat(manifest.stages...) {
		if o.GetKind() != "Namespace" && o.GetKind() != definitionKind && !slices.Contains(removable, o.GroupVersionKind()) {
			t.Errorf("%s would be left", title(o))
		}
	}
}

func TestOthersFilesRender(t *testing.T) {
	paths := filepath.SplitList(os.Getenv("ISTIO_OPERATORS"))
	if len(paths) == 0 {
		t.Skip("set ISTIO_OPERATORS to paths of IstioOperator files, between colons")
	}
	for _, path := range paths {
		overlay := Overlay{}
		must(t, overlay.ReadFile(path, nil))
		_, omissions, err := Render(overlay, Options{})
		if t.Log(path, omissions); err != nil {
			t.Errorf("%s: %v", path, err)
		}
	}
}
