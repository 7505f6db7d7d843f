package podspec

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"cluster.local/proa/internal/api/check"
)

func parse(t *testing.T, text string) *corev1.PodSpec {
	t.Helper()
	spec := &corev1.PodSpec{}
	if err := yaml.UnmarshalStrict([]byte("{"+text+"}"), spec); err != nil {
		t.Fatal(err)
	}
	return spec
}

// app returns the containers of a spec: one, with the given further fields.
func app(fields string) string { return "containers: [{name: app, image: app, " + fields + "}], " }

func TestValidationBlamesTheRightFields(t *testing.T) {
	const volume = "volumes: [{name: v}], "
	for _, c := range []struct{ spec, blamed string }{
		{app(""), ""},
		{volume + app("volumeMounts: [{name: v, mountPath: /v, subPath: a/b..c}]"), ""},
		{"", "containers"},
		{"containers: [{name: ../x}]", "containers[0].image containers[0].name"},
		{app("") + "initContainers: [{name: app, image: i}]", "initContainers[0].name"},
		{app("ports: [{containerPort: 70000, protocol: tcp, name: a_b}]"), "containers[0].ports[0].containerPort containers[0].ports[0].name containers[0].ports[0].protocol"},
		{app("ports: [{containerPort: 1, hostPort: 8}, {containerPort: 2, hostPort: 8}]"), "containers[0].ports[1].hostPort"},
		{app("env: [{name: a=b}]"), "containers[0].env[0].name"},
		{app("env: [{name: a, valueFrom: {fieldRef: {fieldPath: \"metadata.labels['app']\"}}}]"), ""},
		{app("env: [{name: a, valueFrom: {fieldRef: {fieldPath: metadata.labels}}}]"), "containers[0].env[0].valueFrom.fieldRef.fieldPath"},
		{app("env: [{name: a, valueFrom: {secretKeyRef: {name: s, key: ../k}}}]"), "containers[0].env[0].valueFrom.secretKeyRef.key"},
		{app("volumeMounts: [{name: v, mountPath: /v}]"), "containers[0].volumeMounts[0].name"},
		{volume + app("volumeMounts: [{name: v, mountPath: /v, subPath: a/../../b}]"), "containers[0].volumeMounts.subPath"},
		{volume + app("volumeMounts: [{name: v, mountPath: /v, subPathExpr: /etc}]"), "containers[0].volumeMounts.subPathExpr"},
		{volume + app("volumeMounts: [{name: v, mountPath: /v, mountPropagation: Bidirectional}]"), "containers[0].volumeMounts.mountPropagation"},
		{"volumes: [{name: v, persistentVolumeClaim: {claimName: c}}], " + app("volumeDevices: [{name: v, devicePath: /d}, {name: v, devicePath: /d}]"), "containers[0].volumeDevices[1].devicePath containers[0].volumeDevices[1].name"},
		{app("") + "volumes: [{name: ../v}]", "volumes[0].name"},
		{app("") + "volumes: [{name: v, emptyDir: {}, hostPath: {path: /}}]", "volumes[0].emptyDir"},
		{app("") + "volumes: [{name: v, configMap: {name: c, items: [{key: k, path: ..data}]}}]", "volumes[0].configMap.items[0].path"},
		{app("") + "volumes: [{name: v, secret: {secretName: s, defaultMode: 2541}}]", "volumes[0].secret.defaultMode"},
		{app("") + "volumes: [{name: v, projected: {sources: [{serviceAccountToken: {path: /t}}]}}]", "volumes[0].projected.path"},
		{app("") + "volumes: [{name: v, downwardAPI: {items: [{path: ../n, fieldRef: {fieldPath: metadata.name}}]}}]", "volumes[0].downwardAPI.path"},
		{app("readinessProbe: {}"), "containers[0].readinessProbe"},
		{app("livenessProbe: {tcpSocket: {port: 0}, successThreshold: 2}"), "containers[0].livenessProbe.successThreshold containers[0].livenessProbe.tcpSocket.port"},
		{app("lifecycle: {preStop: {sleep: {seconds: 31}}}"), "containers[0].lifecycle.preStop.sleep"},
		{app("") + "initContainers: [{name: i, image: i, readinessProbe: {exec: {command: [a]}}}]", "initContainers[0].readinessProbe"},
		{app("") + "initContainers: [{name: i, image: i, restartPolicy: Always, readinessProbe: {exec: {command: [a]}}}]", ""},
		{app("resources: {requests: {cpu: 2}, limits: {cpu: 1, memory: -1}}"), "containers[0].resources.limits[memory] containers[0].resources.requests"},
		{app("resources: {requests: {example.com/gpu: 1}}"), "containers[0].resources.limits"},
		{app("securityContext: {privileged: true, allowPrivilegeEscalation: false, runAsUser: -1}"), "containers[0].securityContext containers[0].securityContext.runAsUser"},
		{app("") + "securityContext: {sysctls: [{name: net/../../x, value: '1'}]}", "securityContext.sysctls[0].name"},
		{app("") + "securityContext: {seccompProfile: {type: Localhost, localhostProfile: ../p}}", "securityContext.seccompProfile.localhostProfile"},
		{app("") + `hostname: "a\nb", hostAliases: [{ip: 010.0.0.1, hostnames: ["a b"]}]`, "hostAliases[0].hostnames[0] hostAliases[0].ip hostname"},
		{app("") + "dnsPolicy: None", "dnsConfig"},
		{app("") + `dnsConfig: {options: [{name: ndots, value: "1\nnameserver 192.0.2.1"}]}`, "dnsConfig.options[0]"},
		{app("") + "tolerations: [{operator: Exists, value: v}]", "tolerations[0].operator"},
	} {
		spec := parse(t, c.spec)
		Default(spec)
		var blamed []string
		for _, err := range check.Run(func(f check.Field) { Validate(f, spec) }) {
			blamed = append(blamed, err.Field)
		}
		slices.Sort(blamed)
		if got := strings.Join(slices.Compact(blamed), " "); got != c.blamed {
			t.Errorf("%s\nblames %q, want %q", c.spec, got, c.blamed)
		}
	}
}

func TestPodDefaults(t *testing.T) {
	got := parse(t, "hostNetwork: true, serviceAccount: robot, volumes: [{name: v}], "+
		app("ports: [{containerPort: 80}], resources: {limits: {cpu: 0.0001}}, readinessProbe: {httpGet: {port: 80}}"))
	DefaultPod(got)
	want := parse(t, `hostNetwork: true, serviceAccount: robot, serviceAccountName: robot, volumes: [{name: v, emptyDir: {}}],
		dnsPolicy: ClusterFirst, restartPolicy: Always, schedulerName: default-scheduler, securityContext: {},
		terminationGracePeriodSeconds: 30, enableServiceLinks: true, `+app(`
		imagePullPolicy: Always, terminationMessagePath: /dev/termination-log, terminationMessagePolicy: File,
		ports: [{containerPort: 80, hostPort: 80, protocol: TCP}], resources: {limits: {cpu: 1m}, requests: {cpu: 1m}},
		readinessProbe: {httpGet: {port: 80, path: /, scheme: HTTP}, timeoutSeconds: 1, periodSeconds: 10, successThreshold: 1, failureThreshold: 3}`))
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestOnlyLatestIsAlwaysPulled(t *testing.T) {
	digest := "@sha256:" + strings.Repeat("a", 64)
	for image, always := range map[string]bool{
		"nginx": true, "nginx:latest": true, "host:5000/nginx": true, "nginx:latest" + digest: true,
		"nginx:1": false, "nginx" + digest: false, "Not A Name": false,
	} {
		if got := pullPolicy(image); (got == corev1.PullAlways) != always {
			t.Errorf("%s: got %s", image, got)
		}
	}
}

func TestQOSClass(t *testing.T) {
	const pinned = "resources: {limits: {cpu: 1, memory: 1Gi}}"
	for text, want := range map[string]corev1.PodQOSClass{
		app(""):                                corev1.PodQOSBestEffort,
		app("resources: {requests: {cpu: 0}}"): corev1.PodQOSBestEffort,
		app("resources: {limits: {cpu: 1}}"):   corev1.PodQOSBurstable,
		app(pinned):                            corev1.PodQOSGuaranteed,
		app(pinned) + "initContainers: [{}]":   corev1.PodQOSBurstable,
	} {
		spec := parse(t, text)
		DefaultPod(spec)
		if got := QOSClass(spec); got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}

func TestLikelyMistakesDrawWarnings(t *testing.T) {
	var spec corev1.PodSpec
	if err := yaml.UnmarshalStrict([]byte("containers: [{env: [{name: A}, {name: B}, {name: A}], resources: {limits: {cpu: 100m, memory: 100m}}}]"), &spec); err != nil {
		t.Fatal(err)
	}
	want := []string{
		`spec.containers[0].resources.limits[memory]: fractional byte value "100m" is invalid, must be an integer`,
		`spec.containers[0].env[2]: hides previous definition of "A", which may be dropped when using apply`,
	}
	if got := Warnings("spec", &spec); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
