package kinds

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/yaml"
)

// parse returns a defaulted object, named x unless the text says otherwise.
func parse[T object](t *testing.T, r row, text string) T {
	t.Helper()
	obj := newObject[T]()
	obj.SetName("x")
	if k := r.(kind[T]); !k.ClusterScoped {
		obj.SetNamespace("default")
	}
	if err := yaml.UnmarshalStrict([]byte("{"+text+"}"), obj); err != nil {
		t.Fatal(err)
	}
	if k := r.(kind[T]); k.Default != nil {
		k.Default(obj)
	}
	return obj
}

// A verdict is the fields that are blamed for creating an object, or for
// updating it from an old one: through its subresource, if the text has a status.
type verdict struct{ old, text, blamed string }

func judge[T object](t *testing.T, r row, verdicts ...verdict) {
	t.Helper()
	rules := strategy[T]{kind: new(r.(kind[T]))}
	for _, v := range verdicts {
		var errs field.ErrorList
		if obj := parse[T](t, r, v.text); v.old == "" {
			errs = rules.Validate(t.Context(), obj)
		} else if strings.Contains(v.text, "status:") {
			errs = statusStrategy[T]{rules}.ValidateUpdate(t.Context(), obj, parse[T](t, r, v.old))
		} else {
			errs = rules.ValidateUpdate(t.Context(), obj, parse[T](t, r, v.old))
		}
		var blamed []string
		for _, err := range errs {
			blamed = append(blamed, err.Field)
		}
		slices.Sort(blamed)
		if got := strings.Join(slices.Compact(blamed), " "); got != v.blamed {
			t.Errorf("%s {%s}\nblames %q, want %q", rules.kind.Plural, v.text, got, v.blamed)
		}
	}
}

func TestValidationOfData(t *testing.T) {
	judge[*corev1.ConfigMap](t, configMaps(),
		verdict{text: "data: {a.conf: b}"},
		verdict{text: "metadata: {name: A}", blamed: "metadata.name"},
		verdict{text: "data: {../a: b}, binaryData: {..data: Yg==}", blamed: "binaryData[..data] data[../a]"},
		verdict{text: "data: {a: b}, binaryData: {a: Yg==}", blamed: "data[a]"},
		verdict{old: "immutable: true", text: "data: {a: b}", blamed: "data immutable"})
	judge[*corev1.Secret](t, secrets(),
		verdict{text: "stringData: {a/b: c}", blamed: "data[a/b]"},
		verdict{text: "type: kubernetes.io/tls, stringData: {tls.crt: c}", blamed: "data[tls.key]"},
		verdict{text: "type: kubernetes.io/dockerconfigjson, stringData: {.dockerconfigjson: nonsense}", blamed: "data[.dockerconfigjson]"},
		verdict{old: "type: a", text: "type: b", blamed: "type"})
}

func TestValidationOfNetworking(t *testing.T) {
	judge[*corev1.Service](t, services(),
		verdict{text: "spec: {clusterIP: None}"},
		verdict{text: "spec: {}", blamed: "spec.ports"},
		verdict{text: "spec: {clusterIP: None, ipFamilies: [IPv4, IPv6], ipFamilyPolicy: SingleStack}", blamed: "spec.ipFamilyPolicy"},
		verdict{text: "spec: {ports: [{port: 80}, {name: b, port: 80}]}", blamed: "spec.ports[0].name spec.ports[1]"},
		verdict{text: "spec: {ports: [{port: 80, nodePort: 30000}]}", blamed: "spec.ports[0].nodePort"},
		verdict{text: "spec: {ports: [{port: 80}], externalIPs: [127.0.0.1], selector: {a: 'b c'}}", blamed: "spec.externalIPs[0] spec.selector"},
		verdict{text: "spec: {type: ExternalName, externalName: a_b}", blamed: "spec.externalName"})
	judge[*discoveryv1.EndpointSlice](t, endpointSlices(),
		verdict{text: "addressType: IPv4, endpoints: [{addresses: [10.0.0.1]}], ports: [{port: 80}]"},
		verdict{text: "addressType: IPv4, endpoints: [{addresses: [169.254.0.1, 'fd00::1']}]", blamed: "endpoints[0].addresses[0] endpoints[0].addresses[1]"},
		verdict{old: "addressType: IPv4", text: "addressType: IPv6", blamed: "addressType"})
	judge[*endpointsObject](t, endpoints(),
		verdict{text: "subsets: [{addresses: [{ip: 127.0.0.1}], ports: [{port: 0}]}]", blamed: "subsets[0].addresses[0].ip subsets[0].ports[0].port"})
	judge[*corev1.Node](t, nodes(),
		verdict{old: "spec: {}", text: "spec: {podCIDR: 10.0.0.0/24}"},
		verdict{old: "spec: {podCIDR: 10.0.1.0/24}", text: "spec: {podCIDR: 10.0.0.0/24}", blamed: "spec.podCIDRs"})
}

func TestValidationOfWorkloads(t *testing.T) {
	spec := func(selected, rest string) string {
		return fmt.Sprintf("spec: {selector: {matchLabels: {%s}}, template: {metadata: {labels: {a: b, c: d}}, spec: {containers: [{name: a, image: a}]}}, %s}", selected, rest)
	}
	judge[*appsv1.Deployment](t, deployments(),
		verdict{text: spec("a: b", "")},
		verdict{text: spec("", ""), blamed: "spec.selector"},
		verdict{text: spec("a: z", "replicas: -1"), blamed: "spec.replicas spec.template.metadata.labels"},
		verdict{text: spec("a: b", "strategy: {rollingUpdate: {maxSurge: 0%, maxUnavailable: 0}}"), blamed: "spec.strategy.rollingUpdate.maxUnavailable"},
		verdict{text: spec("a: b", "strategy: {type: Recreate, rollingUpdate: {}}"), blamed: "spec.strategy.rollingUpdate"},
		verdict{old: spec("a: b", ""), text: spec("c: d", ""), blamed: "spec.selector"})
	pod := func(rest string) string { return "spec: {containers: [{name: a, image: a}], " + rest + "}" }
	judge[*corev1.Pod](t, pods(),
		verdict{old: pod("schedulingGates: [{name: g}]"), text: pod("activeDeadlineSeconds: 5, tolerations: [{key: k}]")},
		verdict{old: pod("activeDeadlineSeconds: 5, tolerations: [{key: k}]"), text: pod(""), blamed: "spec.activeDeadlineSeconds spec.tolerations"},
		verdict{old: pod(""), text: pod("hostPID: true"), blamed: "spec"})
}

func TestValidationOfPolicy(t *testing.T) {
	judge[*rbacv1.Role](t, roles(),
		verdict{text: "metadata: {name: 'a:b'}, rules: [{verbs: [get], apiGroups: [''], resources: [pods]}]"},
		verdict{text: "rules: [{nonResourceURLs: [/]}]", blamed: "rules[0].nonResourceURLs rules[0].verbs"})
	judge[*rbacv1.ClusterRoleBinding](t, clusterRoleBindings(),
		verdict{text: "roleRef: {kind: Role, name: r}, subjects: [{kind: ServiceAccount, name: s}]", blamed: "roleRef.kind subjects[0].namespace"},
		verdict{old: "roleRef: {kind: ClusterRole, name: a}", text: "roleRef: {kind: ClusterRole, name: b}", blamed: "roleRef"})
}

func TestPodColumns(t *testing.T) {
	const running = "{name: a, ready: true, state: {running: {}}}"
	for text, want := range map[string]string{
		"status: {phase: Pending}":                                       "0/1 Pending 0",
		"status: {phase: Running, containerStatuses: [" + running + "]}": "1/1 Running 0",
		"status: {phase: Running, containerStatuses: [{name: a, restartCount: 2, state: {waiting: {reason: CrashLoopBackOff}}}]}": "0/1 CrashLoopBackOff 2",
		"status: {phase: Failed, containerStatuses: [{name: a, state: {terminated: {exitCode: 3}}}]}":                             "0/1 ExitCode:3 0",
		"status: {phase: Pending, initContainerStatuses: [{name: i, state: {running: {}}}]}":                                      "0/1 Init:0/1 0",
		"status: {phase: Running}, metadata: {deletionTimestamp: '2026-01-01T00:00:00Z'}":                                         "0/1 Terminating 0",
	} {
		pod := parse[*corev1.Pod](t, pods(), "spec: {containers: [{name: a}], initContainers: [{name: i}]}, "+text)
		table, err := printer[*corev1.Pod](podColumns()).ConvertToTable(t.Context(), pod, nil)
		if err != nil {
			t.Fatal(err)
		}
		if got := strings.TrimSpace(fmt.Sprintln(table.Rows[0].Cells[1:4]...)); got != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

func TestAllocationFillsTheRangeAboveTheLowBand(t *testing.T) {
	cidr := netip.MustParsePrefix("10.96.0.0/26")
	taken := map[string]bool{}
	claimed := func(_ context.Context, claim string) (bool, error) { return taken[claim], nil }
	for range 62 - 16 {
		s := parse[*corev1.Service](t, services(), "")
		if err := allocate(t.Context(), []netip.Prefix{cidr}, claimed, s, nil); err != nil {
			t.Fatal(err)
		}
		if last := netip.MustParseAddr(s.Spec.ClusterIP).As4()[3]; last <= 16 || last > 62 || taken[addressClaim(s.Spec.ClusterIP)] {
			t.Fatalf("got %s", s.Spec.ClusterIP)
		}
		taken[addressClaim(s.Spec.ClusterIP)] = true
	}
	for clusterIP, want := range map[string]string{
		"": "no cluster IP", "10.96.0.10": "<nil>", "10.96.0.20": "already allocated",
		"10.96.0.0": "valid range", "10.96.0.63": "valid range", "10.97.0.1": "valid range", "nonsense": "valid IP",
	} {
		err := allocate(t.Context(), []netip.Prefix{cidr}, claimed, parse[*corev1.Service](t, services(), "spec: {clusterIP: '"+clusterIP+"'}"), nil)
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: got %v, want %s", clusterIP, err, want)
		}
	}
}
