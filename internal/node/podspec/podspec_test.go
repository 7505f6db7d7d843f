package podspec

import (
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

func TestExpand(t *testing.T) {
	env := Env{{Name: "A", Value: "1"}, {Name: "LOOP", Value: "$(A)"}}
	for text, want := range map[string]string{
		"$(A)$(A)": "11", "$$(A)": "$(A)", "$$$(A)": "$1", "$(B)": "$(B)", "$(LOOP)": "$(A)",
		"$A": "$A", "$(A": "$(A", "cost: 5$": "cost: 5$", "$()": "$()", "($A) $(A)": "($A) 1",
	} {
		if got := env.Expand(text); got != want {
			t.Errorf("%q expands to %q, want %q", text, got, want)
		}
	}
}

func TestResolver(t *testing.T) {
	node := Node{
		ClusterDNS: []netip.Addr{netip.MustParseAddr("10.96.0.10")}, ClusterDomain: "cluster.local",
		Resolver: ParseResolver("\ufeffnameserver 192.0.2.1 # office\r\nsearch corp.example\r\n"),
	}
	for name, test := range map[string]struct {
		spec corev1.PodSpec
		want string
	}{
		"cluster first": {corev1.PodSpec{DNSPolicy: corev1.DNSClusterFirst}, "10.96.0.10|ns.svc.cluster.local svc.cluster.local cluster.local corp.example|ndots:5"},
		"host network":  {corev1.PodSpec{DNSPolicy: corev1.DNSClusterFirst, HostNetwork: true}, "192.0.2.1|corp.example|"},
		"none":          {corev1.PodSpec{DNSPolicy: corev1.DNSNone, DNSConfig: &corev1.PodDNSConfig{Nameservers: []string{"192.0.2.9"}}}, "192.0.2.9||"},
		"own ndots": {
			corev1.PodSpec{DNSConfig: &corev1.PodDNSConfig{Options: []corev1.PodDNSConfigOption{{Name: "ndots", Value: ptr.To("1")}}}},
			"10.96.0.10|ns.svc.cluster.local svc.cluster.local cluster.local corp.example|ndots:1",
		},
	} {
		pod := &corev1.Pod{Spec: test.spec}
		pod.Namespace = "ns"
		c := resolver(pod, node)
		if got := strings.Join(c.Servers, " ") + "|" + strings.Join(c.Searches, " ") + "|" + strings.Join(c.Options, " "); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestSecuritySettingsThatCannotBeEnforcedStopThePod(t *testing.T) {
	for field, security := range map[string]corev1.PodSecurityContext{
		"appArmorProfile":     {AppArmorProfile: &corev1.AppArmorProfile{Type: corev1.AppArmorProfileTypeRuntimeDefault}},
		"localhostProfile":    {SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeLocalhost}},
		"seLinuxOptions":      {SELinuxOptions: &corev1.SELinuxOptions{Level: "s0"}},
		"kernel.core_pattern": {Sysctls: []corev1.Sysctl{{Name: "kernel.core_pattern"}}},
	} {
		err := Refusal(&corev1.Pod{Spec: corev1.PodSpec{SecurityContext: &security}})
		if err == nil || !strings.Contains(err.Error(), field) {
			t.Errorf("got %v, want a refusal that names %s", err, field)
		}
	}
}
