package model_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"cluster.local/proa/internal/mesh/authz"
	"cluster.local/proa/internal/mesh/model"
	"cluster.local/proa/internal/mesh/spiffe"
	"cluster.local/proa/internal/mesh/wire/securitypb"
)

// objects reads policies written as "NAMESPACE SPEC", the first being the oldest.
func objects(t *testing.T, written ...string) (list []*unstructured.Unstructured) {
	for i, text := range written {
		namespace, spec, _ := strings.Cut(text, " ")
		object := &unstructured.Unstructured{}
		if err := yaml.Unmarshal([]byte("spec: "+spec), &object.Object); err != nil {
			t.Fatal(err)
		}
		object.SetNamespace(namespace)
		object.SetName(fmt.Sprint("policy", 9-i))
		object.SetCreationTimestamp(metav1.NewTime(time.Unix(int64(i+1), 0)))
		list = append(list, object)
	}
	return list
}

// admitted tries three clients on two ports of the pod shop/web: a is
// shop/alice, b is bank/bob and p is plaintext.
func admitted(policies *model.Policies) string {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", Labels: map[string]string{"app": "web"}}}
	workload := model.Workload(pod, model.Surroundings{}, policies)
	var applied []*securitypb.Authorization
	for key, policy := range policies.Resources {
		if policy.Scope == securitypb.Scope_GLOBAL || policy.Scope == securitypb.Scope_NAMESPACE && policy.Namespace == pod.Namespace ||
			slices.Contains(workload.AuthorizationPolicies, key) {
			applied = append(applied, policy)
		}
	}
	var passed []string
	for i, peer := range []spiffe.ID{spiffe.New("shop", "alice"), spiffe.New("bank", "bob"), {}} {
		for _, port := range []uint16{80, 90} {
			c := authz.Connection{Peer: peer, Source: netip.AddrFrom4([4]byte{10, 0, byte(i), 1}), Destination: netip.AddrPortFrom(netip.MustParseAddr("10.9.9.9"), port)}
			if authz.Check(applied, c) == nil {
				passed = append(passed, fmt.Sprintf("%c%d", "abp"[i], port))
			}
		}
	}
	return strings.Join(passed, " ")
}

const (
	everyone = "a80 a90 b80 b90 p80 p90"
	meshed   = "a80 a90 b80 b90"
	alice    = "a80 a90"
	bob      = "b80 b90"
	web      = "selector: {matchLabels: {app: web}}"
)

func from(source string) string { return "shop {rules: [{from: [{source: {" + source + "}}]}]}" }

func when(condition string) string { return "shop {rules: [{when: [{" + condition + "}]}]}" }

type policyCase struct {
	policies, admitted, warning string // policies are parted by semicolons
}

func (c policyCase) check(t *testing.T, compile func([]*unstructured.Unstructured) *model.Policies, warn func(*unstructured.Unstructured) []string) {
	t.Helper()
	list := objects(t, strings.Split(c.policies, "; ")...)
	if got := admitted(compile(list)); got != c.admitted {
		t.Errorf("%s\nadmits %q, want %q", c.policies, got, c.admitted)
	}
	if got := strings.Join(warn(list[0]), "\n"); !strings.Contains(got, c.warning) || (got == "") != (c.warning == "") {
		t.Errorf("%s\nwarns %q, want %q", c.policies, got, c.warning)
	}
}

func TestAuthorizationPolicies(t *testing.T) {
	for _, c := range []policyCase{
		{"shop {}", "", ""},
		{"shop null", "", ""},
		{"shop {rules: [{}]}", everyone, ""},
		{"shop {action: DENY}", everyone, ""},
		{"shop {rules: [{}]}; shop {action: DENY, rules: [{to: [{operation: {ports: ['90']}}]}]}", "a80 b80 p80", ""},
		{"bank {}", everyone, ""},
		{"istio-system {}", "", ""},
		{"istio-system {" + web + "}", "", ""},
		{"bank {" + web + "}", everyone, ""},
		{"shop {selector: {matchLabels: {app: db}}}", everyone, ""},
		{"shop {selector: {}}", "", ""},
		{from("principals: [cluster.local/ns/shop/sa/alice]"), alice, ""},
		{from("principals: ['*']"), meshed, ""},
		{from("principals: ['*/bob']"), bob, ""},
		{from("principals: ['cluster.local/ns/shop/*']"), alice, ""},
		{from("notPrincipals: ['*/bob']"), "a80 a90 p80 p90", ""},
		{from("namespaces: [bank]") + "; " + from("namespaces: [shop]"), meshed, ""},
		{from("namespaces: ['*'], notNamespaces: [bank]"), alice, ""},
		{from("serviceAccounts: [alice, bob]"), alice, ""},
		{from("notServiceAccounts: [bank/bob]"), "a80 a90 p80 p90", ""},
		{from("ipBlocks: [10.0.0.0/16], notIpBlocks: [10.0.2.1]"), meshed, ""},
		{"shop {rules: [{from: [{source: {namespaces: [shop]}}, {source: {namespaces: [bank]}}], to: [{operation: {notPorts: ['80']}}]}]}", "a90 b90", ""},
		{when("key: source.namespace, values: [bank]"), bob, ""},
		{when("key: source.principal, notValues: ['*']"), "p80 p90", ""},
		{when("key: source.serviceAccount, values: [bank/bob]"), bob, ""},
		{when("key: source.ip, values: [10.0.0.1]"), alice, ""},
		{when("key: destination.ip, notValues: [10.9.0.0/16]"), "", ""},
		{when("key: destination.port, values: ['80']"), "a80 b80 p80", ""},
		{from("remoteIpBlocks: [10.0.0.0/23], ipBlocks: [10.0.1.1, 10.0.2.1]"), bob, ""},
		{from("trustDomains: [cluster.local]"), meshed, ""},
		{from("notTrustDomains: [old.example]"), "p80 p90", ""},
		{from("principals: [old.example/ns/shop/sa/alice, other.example/ns/bank/sa/bob]"), alice, ""},

		// What cannot be enforced fails closed.
		{"shop {rules: [{to: [{operation: {methods: [GET]}}]}, {from: [{source: {namespaces: [bank]}}]}]}", bob, ""},
		{"shop {action: DENY, rules: [{to: [{operation: {ports: ['80'], paths: [/admin]}}]}]}", "a90 b90 p90", ""},
		{"shop {action: DENY, rules: [{from: [{source: {namespaces: [bank]}}, {source: {notRequestPrincipals: ['*']}}]}]}", "", ""},
		{"shop {action: DENY, rules: [{from: [{source: {ipBlocks: [10.0.0.1, 10.0.0.0/99]}}]}]}", "", `"10.0.0.0/99"`},
		{from("notPrincipals: [spiffe://cluster.local/ns/bank/sa/bob]"), "", "without spiffe://"},
		{from("notPrincipals: ['*/ns/bank/*']"), "", "at most one *"},
		{from("notServiceAccounts: ['*']"), "", "neither NAME"},
		{from("principals: []"), "", "is empty"},
		{"shop {rules: [{from: [{}]}]}", "", "is empty"},
		{when("key: 'request.headers[x]', values: [y1]"), "", ""},
		{when("key: connection.sni, values: [y1]"), "", "connection.sni"},
		{when("key: destination.port, notValues: ['70000']"), "", "not a port"},
		{when("key: source.ip"), "", "has no values"},
		{"shop {action: CUSTOM, provider: {name: x}, rules: [{from: [{source: {namespaces: [bank]}}]}]}", "a80 a90 p80 p90", ""},
		{"shop {action: AUDIT, rules: [{}]}", everyone, ""},
		{"shop {targetRefs: [{kind: Gateway, name: ingress}]}", everyone, ""},
		{"shop {targetRefs: [{kind: ServiceEntry, name: db}]}", everyone, ""},
		{"shop {" + web + ", targetRef: {kind: Gateway, name: waypoint}, rules: [{}]}", "", "both a selector"},
		{"shop {rules: [{form: []}]}", "", "not understood"},
	} {
		c.check(t, func(list []*unstructured.Unstructured) *model.Policies {
			return model.NewPolicies(model.Written{Authorizations: list, MeshConfig: "trustDomainAliases: [old.example]"}, "local")
		}, model.AuthorizationWarnings)
	}
}

func TestADryRunRefusesNothing(t *testing.T) {
	for annotation, want := range map[string]string{"true": everyone, "false": "", "maybe": ""} {
		list := objects(t, "shop {}")
		list[0].SetAnnotations(map[string]string{"istio.io/dry-run": annotation})
		if got := admitted(model.NewPolicies(model.Written{Authorizations: list}, "local")); got != want {
			t.Errorf("dry-run %q admits %q, want %q", annotation, got, want)
		}
	}
}

func TestPeerAuthentications(t *testing.T) {
	const strict, permissive = "mtls: {mode: STRICT}", "mtls: {mode: PERMISSIVE}"
	for _, c := range []policyCase{
		{"shop {}", everyone, ""},
		{"shop {" + strict + "}", meshed, ""},
		{"bank {" + strict + "}", everyone, ""},
		{"istio-system {" + strict + "}; shop {}; shop {" + web + "}", meshed, ""},
		{"istio-system {" + strict + "}; shop {" + permissive + "}", everyone, ""},
		{"istio-system {" + web + ", " + strict + "}", everyone, ""},
		{"shop {" + strict + "}; shop {" + permissive + "}", meshed, ""},
		{"shop {" + strict + "}; shop {" + web + ", " + permissive + "}", everyone, ""},
		{"shop {" + web + ", " + strict + "}; shop {" + web + ", " + permissive + "}", meshed, ""},
		{"shop {" + web + ", portLevelMtls: {80: {mode: STRICT}}}", meshed + " p90", ""},
		{"shop {" + web + ", " + strict + ", portLevelMtls: {80: {mode: DISABLE}, 90: {}}}", meshed + " p80", "DISABLE"},
		{"shop {portLevelMtls: {80: {mode: PERMISSIVE}}}", meshed, "needs a selector"},
		{"shop {" + web + ", portLevelMtls: {http: {mode: STRICT}}}", meshed, "not understood"},
	} {
		c.check(t, func(list []*unstructured.Unstructured) *model.Policies {
			return model.NewPolicies(model.Written{Peers: list}, "local")
		}, model.AuthenticationWarnings)
	}
}

func TestAPodsOwnChoice(t *testing.T) {
	for _, c := range []struct {
		label                      string
		hostNetwork, ambient, said bool
	}{
		{"", false, false, false},
		{"ambient", false, true, true},
		{"none", false, false, true},
		{"ambient", true, false, true},
	} {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{model.ModeLabel: c.label}}, Spec: corev1.PodSpec{HostNetwork: c.hostNetwork}}
		if ambient, said := model.PodChoice(pod); ambient != c.ambient || said != c.said {
			t.Errorf("%+v: got %v, %v", c, ambient, said)
		}
	}
}

func TestATimeoutInMillisecondsRefusesNothing(t *testing.T) {
	written := objects(t, "shop {jwtRules: [{issuer: a, jwksUri: http://keys, timeout: 1500ms}]}")
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}}
	policy := string(model.Workload(pod, model.Surroundings{}, model.NewPolicies(model.Written{Requests: written}, "cluster.local")).RequestPolicy)
	if !strings.Contains(policy, `"timeout":1500000000`) || strings.Contains(policy, "DENY") {
		t.Errorf("got %s", policy)
	}
}
