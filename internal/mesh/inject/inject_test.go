package inject

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"
)

var onProa = Settings{Image: "proa:1", NodeCaptures: true}

func manifest(annotations, container, more string) string {
	return "---\n{apiVersion: v1, kind: Pod, metadata: {name: a, annotations: {" + annotations + "}}, spec: {containers: [{name: app, image: app, " + container + "}], " + more + "}}\n"
}

// compact returns a file's first object as JSON without quotes.
func compact(t *testing.T, file []byte) string {
	text, err := yaml.YAMLToJSON(file)
	if err != nil {
		t.Fatal(err)
	}
	return strings.NewReplacer(`\"`, "", `"`, "").Replace(string(text))
}

// Each part of want must be there, or must not if it starts with "!".
func check(t *testing.T, got, want string) {
	t.Helper()
	for part := range strings.SplitSeq(want, "|") {
		if text, absent := strings.CutPrefix(part, "!"); strings.Contains(got, text) == absent {
			t.Errorf("want %q in\n%s", part, got)
		}
	}
}

var cases = map[string]struct{ annotations, container, more, config, values, mesh, want string }{
	"defaults":           {want: "name:istio-validation|restartPolicy:Always|excludeInboundPorts=15020|tlsMode:istio|limits:{cpu:2,memory:1Gi}|!NET_ADMIN|!Warning"},
	"unknown fields":     {container: "novel: 9007199254740993, env: null", more: "newer: {a: [b]}", want: "novel:9007199254740993|newer:{a:[b]}"},
	"other init":         {more: "initContainers: [{name: setup, image: app}]", want: "volumeMounts:[{mountPath:/var/run/secrets/proa,name:proa-credentials,readOnly:true}]},{image:app,name:setup}]"},
	"resources":          {annotations: "sidecar.istio.io/proxyCPU: 50m", want: "resources:{requests:{cpu:50m}}|!limits"},
	"mesh resources":     {values: "global: {proxy: {resources: {limits: {memory: 64Mi}}, excludeOutboundPorts: 25}}", want: "resources:{limits:{memory:64Mi}}|excludeOutboundPorts=25"},
	"a bad quantity":     {annotations: "sidecar.istio.io/proxyMemory: lots", want: `proxyMemory: "lots" is not a quantity`},
	"traffic":            {annotations: "traffic.sidecar.istio.io/includeOutboundIPRanges: '10.0.0.0/8, 11.0.0.0/8'", want: "includeOutboundIPRanges=10.0.0.0/8, 11.0.0.0/8"},
	"a bad range":        {annotations: "traffic.sidecar.istio.io/excludeOutboundIPRanges: 10.0.0.1", want: `"10.0.0.1" is not a range`},
	"a flag for a port":  {annotations: "traffic.sidecar.istio.io/excludeOutboundPorts: --check", want: "is not a port"},
	"a named probe":      {container: "ports: [{name: web, containerPort: 80}], livenessProbe: {httpGet: {port: web, path: /$(X), scheme: HTTPS}}", want: `livenessProbe:{httpGet:{path:/app-health/app/livez,port:15020}}|{port:80,path:/\\u0024(X),scheme:HTTPS}`},
	"a TCP probe":        {container: "startupProbe: {tcpSocket: {port: 5}, periodSeconds: 2}", want: "startupProbe:{httpGet:{path:/app-health/app/startupz,port:15020},periodSeconds:2}|tcpSocket:{port:5}"},
	"a hook":             {container: "lifecycle: {preStop: {httpGet: {port: 5}}}", want: "/app-lifecycle/app/prestopz"},
	"another's probe":    {container: "readinessProbe: {httpGet: {host: example.test, port: 5}}", want: "!app-health"},
	"a missing port":     {container: "readinessProbe: {httpGet: {port: web}}", want: `names the port "web"`},
	"no rewriting":       {annotations: "sidecar.istio.io/rewriteAppHTTPProbers: 'false'", container: "readinessProbe: {grpc: {port: 5}}", want: "!app-health"},
	"metrics":            {annotations: "prometheus.io/port: '9', prometheus.io/scrape: 'true'", want: "prometheus.io/port:15020|{scrape:true,path:,port:9}"},
	"no merging":         {annotations: "prometheus.io/port: '9'", mesh: "enablePrometheusMerge: false", want: "prometheus.io/port:9"},
	"AppArmor":           {config: "injectedAnnotations: {" + appArmorPrefix + "istio-proxy: runtime/default, " + appArmorPrefix + "istio-init: unconfined}", want: "io/istio-proxy:runtime/default|io/istio-validation:unconfined|!io/istio-init"},
	"a proxy's config":   {annotations: "proxy.istio.io/config: '{concurrency: 4, tracing: {}, proxyMetadata: {ISTIO_META_DNS_CAPTURE: false}}'", want: "GOMAXPROCS,value:4|--dns=false|Warning: Pod a: tracing in the annotation"},
	"idle annotations":   {annotations: "sidecar.istio.io/interceptionMode: NONE, sidecar.istio.io/nativeSidecar: 'true'", want: "interceptionMode has no effect|!nativeSidecar has|name:istio-validation"},
	"volumes":            {annotations: `sidecar.istio.io/userVolume: '{"ca":{"emptyDir":{}}}', sidecar.istio.io/userVolumeMount: '[{"name":"ca","mountPath":"/ca"}]'`, want: "{emptyDir:{},name:ca}|{mountPath:/ca,name:ca}"},
	"an override":        {container: "}, {name: istio-proxy, image: auto, env: null, resources: {limits: {cpu: 5m}}, lifecycle: {postStart: {exec: {command: [pilot-agent]}}}", want: "containers:[{image:app,name:app}]|resources:{limits:{cpu:5m}},restartPolicy:Always|exec hooks"},
	"a gateway":          {annotations: "inject.istio.io/templates: gateway", container: "}, {name: istio-proxy, image: auto, securityContext: {runAsUser: 7}", want: "args:[--gateway]|runAsUser:7|ip_unprivileged_port_start|!istio-validation|!tlsMode"},
	"gRPC":               {annotations: "inject.istio.io/templates: grpc-agent", want: "GRPC_XDS_BOOTSTRAP,value:/etc/istio/proxy/grpc-bootstrap.json|name:istio-validation"},
	"a missing template": {annotations: "inject.istio.io/templates: 'sidecar,spire'", want: `no template "spire"`},
	"the proxy's group":  {more: "securityContext: {runAsGroup: 61337}", want: "the group 61337"},
	"the host's network": {more: "hostNetwork: true", want: "!istio-proxy|Warning: Pod a: the pod gets no sidecar"},
	"a copied mark":      {annotations: "sidecar.istio.io/status: '{}'", want: "name:istio-proxy"},
	"Istio's own sidecar": {
		annotations: `sidecar.istio.io/status: '{"volumes":["istio-envoy"]}'`, more: "initContainers: [{name: istio-init, image: proxyv2}], volumes: [{name: istio-envoy}]",
		container: `readinessProbe: {httpGet: {path: /app-health/app/readyz, port: 15020}}}, {name: istio-proxy, image: proxyv2, ` +
			`env: [{name: ISTIO_KUBE_APP_PROBERS, value: '{"/app-health/app/readyz":{"httpGet":{"path":"/ok","port":80},"timeoutSeconds":1}}'}]`,
		want: "!proxyv2|!istio-envoy|{port:80,path:/ok}",
	},
	"bad settings": {values: "global: [", want: "the key values of the ConfigMap"},
}

func TestManifests(t *testing.T) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			config := ParseConfig(map[string]string{"config": c.config, "values": c.values}, map[string]string{"mesh": c.mesh})
			output, warnings, err := Manifests(strings.NewReader(manifest(c.annotations, c.container, c.more)), onProa, config)
			if err != nil {
				check(t, err.Error(), c.want)
				return
			}
			got := compact(t, output)
			for _, warning := range warnings {
				got += "\nWarning: " + warning
			}
			check(t, got, c.want)
			if again, _, err := Manifests(bytes.NewReader(output), onProa, config); err != nil || !bytes.Equal(again, output) {
				t.Errorf("a second injection gave %v, and\n%s\nfor\n%s", err, again, output)
			}
		})
	}
}

// However annotations and containers are combined, a second injection changes nothing.
func TestInjectingTwice(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	choose := func(from ...string) string { return from[random.IntN(len(from))] }
	for range 60 {
		file := manifest(
			choose("", "inject.istio.io/templates: grpc-agent,", "inject.istio.io/templates: gateway,")+choose("", "status.sidecar.istio.io/port: '0',", "status.sidecar.istio.io/port: '7',")+choose("", "prometheus.io/port: '9'"),
			choose("", "readinessProbe: {grpc: {port: 5, service: s}},", "livenessProbe: {httpGet: {port: 5, httpHeaders: [{name: a, value: b}]}},")+choose("", "env: [{name: A}]")+choose("", "}, {name: istio-proxy, image: auto, env: [{name: B}]"),
			choose("", "initContainers: [{name: i, image: i, restartPolicy: Always, startupProbe: {tcpSocket: {port: 6}}}],")+choose("", "volumes: [{name: v}]"))
		settings := Settings{Image: "proa:1", NodeCaptures: random.IntN(2) == 0}
		once, _, firstErr := Manifests(strings.NewReader(file), settings, &Config{})
		twice, _, err := Manifests(bytes.NewReader(once), settings, &Config{})
		if firstErr != nil || err != nil || !bytes.Equal(once, twice) {
			t.Fatalf("%s gave %v, %v,\n%s\nand\n%s", file, firstErr, err, once, twice)
		}
	}
}

func TestFilesAsSaved(t *testing.T) {
	const template = "{metadata: {}, spec: {containers: [{name: app}]}}"
	for file, want := range map[string]string{
		"\ufeff---\r\n# none\r\n---\r\nkind: Job\r\nspec: {template: " + template + "}\r\n---\r\n":      "name: istio-proxy",
		"kind: Service\r---\rkind: CronJob\rspec: {jobTemplate: {spec: {template: " + template + "}}}":  "kind: Service\n---\n|name: istio-proxy",
		`{"kind": "Service"} {"kind": "PodList", "items": [{"spec": {"containers": [{"name": "a"}]}}]}`: "kind: Service\n---\n|name: istio-proxy",
		"kind: Service\n---\n- a":           "object 2: it is not a Kubernetes object",
		"kind: Service\n---\nspec: {}":      "object 2: it has no kind",
		"kind: Pod\nspec: {containers: 3}":  "object 1: Pod |containers",
		"kind: Pod\nspec: {containers: []}": "no container",
		"kind: Service\n---\nkind: [\n":     "object 2: |yaml",
		"# nothing\n---\n":                  "holds no objects",
	} {
		output, _, err := Manifests(strings.NewReader(file), onProa, &Config{})
		if err != nil {
			output = append(output, err.Error()...)
		}
		check(t, string(output), want)
	}
}

func TestChoice(t *testing.T) {
	const enabled, yes, no = "istio-injection=enabled", "sidecar.istio.io/inject=true", "sidecar.istio.io/inject=false"
	for _, c := range []struct {
		namespace, pod, config, values string
		chosen, warned                 bool
	}{
		{},
		{namespace: enabled, chosen: true},
		{namespace: enabled, pod: no},
		{namespace: enabled, pod: "sidecar.istio.io/inject=maybe", warned: true},
		{namespace: enabled + ",istio.io/rev=other", chosen: true},
		{namespace: "istio-injection=disabled,istio.io/rev=default"},
		{namespace: "istio-injection=disabled", pod: yes, warned: true},
		{pod: yes, chosen: true},
		{pod: "istio.io/rev=default", chosen: true},
		{pod: yes + ",istio.io/rev=other", warned: true},
		{namespace: "istio.io/rev=other", pod: "istio.io/rev=default", warned: true},
		{namespace: "istio.io/rev=other", values: "revision: other", chosen: true},
		{namespace: enabled, pod: "a=b", config: "neverInjectSelector: [{matchLabels: {a: b}}]"},
		{namespace: enabled, pod: yes + ",a=b", config: "neverInjectSelector: [{matchLabels: {a: b}}]", chosen: true},
		{namespace: enabled, config: "neverInjectSelector: [{}]", chosen: true},
		{namespace: enabled, config: "policy: disabled"},
		{namespace: enabled, pod: "a=b", config: "policy: disabled", values: "sidecarInjectorWebhook: {alwaysInjectSelector: [{matchLabels: {a: b}}]}", chosen: true},
		{values: "sidecarInjectorWebhook: {enableNamespacesByDefault: true}", chosen: true},
		{namespace: "kubernetes.io/metadata.name=istio-system", values: "sidecarInjectorWebhook: {enableNamespacesByDefault: true}"},
	} {
		pod, namespace := &corev1.Pod{}, &corev1.Namespace{}
		pod.Labels, _ = labels.ConvertSelectorToLabelsMap(c.pod)
		namespace.Labels, _ = labels.ConvertSelectorToLabelsMap(c.namespace)
		config := ParseConfig(map[string]string{"config": c.config, "values": c.values}, nil)
		if chosen, warning := config.Choose(pod, namespace); chosen != c.chosen || (warning != "") != c.warned {
			t.Errorf("%+v: got %v and %q", c, chosen, warning)
		}
		calls := 0
		for _, hook := range Webhooks(admissionregistrationv1.WebhookClientConfig{}, "", config) {
			if meets(hook.NamespaceSelector.MatchExpressions, namespace.Labels) && meets(hook.ObjectSelector.MatchExpressions, pod.Labels) {
				calls++
			}
		}
		if calls > 1 || c.chosen && calls == 0 {
			t.Errorf("%+v: %d webhooks would be called", c, calls)
		}
	}
}

func TestWebhook(t *testing.T) {
	hook := Webhook(Settings{Image: "proa:1"}, func(string) map[string]string { return nil })
	review := func(pod string) *admissionv1.AdmissionResponse {
		raw, _ := yaml.YAMLToJSON([]byte(pod))
		question := admissionv1.AdmissionReview{TypeMeta: metav1.TypeMeta{Kind: "AdmissionReview"}, Request: &admissionv1.AdmissionRequest{UID: "u", Object: runtime.RawExtension{Raw: raw}}}
		recorder := httptest.NewRecorder()
		hook.ServeHTTP(recorder, httptest.NewRequest(http.MethodPost, "/", strings.NewReader(encode(question))))
		var reply admissionv1.AdmissionReview
		if err := json.Unmarshal(recorder.Body.Bytes(), &reply); err != nil || reply.Kind != question.Kind || reply.Response.UID != "u" {
			t.Fatalf("got %s", recorder.Body)
		}
		return reply.Response
	}
	check(t, compact(t, review(manifest("", "novel: 1", "")).Patch), "path:/spec|novel:1|name:istio-init|NET_ADMIN")
	if response := review(manifest("sidecar.istio.io/inject: 'false'", "", "")); !response.Allowed || response.Patch != nil {
		t.Errorf("a pod that opts out got %+v", response)
	}
	if response := review(manifest("", "ports: [{containerPort: 15001}]", "")); response.Allowed || !strings.Contains(response.Result.Message, "15001") {
		t.Errorf("a pod with the proxy's port got %+v", response)
	}
}
