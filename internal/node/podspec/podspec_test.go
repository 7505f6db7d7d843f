package podspec

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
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

func TestAllKeysOfASecretAreOfOneVersion(t *testing.T) {
	version := 0
	rotating := func(string) (map[string]string, error) {
		version++
		return map[string]string{"user": fmt.Sprint("u", version), "password": fmt.Sprint("p", version)}, nil
	}
	c := &corev1.Container{Env: []corev1.EnvVar{{Name: "password", Value: "replaced"}}}
	for _, key := range []string{"user", "password"} {
		c.Env = append(c.Env, corev1.EnvVar{Name: key, ValueFrom: &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{Key: key}}})
	}
	env, err := Environment(&corev1.Pod{}, c, Node{}, nil, Sources{Secret: rotating})
	if want := (Env{{Name: "password", Value: "p1"}, {Name: "user", Value: "u1"}}); err != nil || !slices.Equal(env, want) {
		t.Errorf("got %v, with %v; want %v", env, err, want)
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

func TestSysctlsMustBeAllowedAndThePodsOwn(t *testing.T) {
	for name, allowed := range map[string]bool{
		"kernel/shm_rmid_forced": true, "kernel.msgmax": true, "net/ipv4/conf/eth0.1/forwarding": true, "net.core.somaxconn": true,
		"kernel.core_pattern": false, "kernel.shmmax": false, "net.core.somaxconn2": false,
	} {
		pod := &corev1.Pod{Spec: corev1.PodSpec{SecurityContext: &corev1.PodSecurityContext{Sysctls: []corev1.Sysctl{{Name: name}}}}}
		unsafe := []string{"kernel.msg*", "net.ipv4.conf.eth0/1.*", "net/core/somaxconn"}
		if err := CheckSysctls(pod, unsafe); (err == nil) != allowed {
			t.Errorf("%s: got %v, want allowed = %v", name, err, allowed)
		}
		if pod.Spec.HostNetwork, pod.Spec.HostIPC = true, true; CheckSysctls(pod, unsafe) == nil {
			t.Errorf("%s may be set in the host's namespaces", name)
		}
	}
}

func TestEnvFiles(t *testing.T) {
	for text, want := range map[string]string{
		"K=plain # all of it":               "plain # all of it",
		"\ufeff# c\r\n\r\n  K='a $b'\r\n":   "a $b",
		"J='x\nK=hidden\n' # c\nK='1\n2'\n": "1\n2",
		"K=blanks \t\r\n":                   "blanks",
		"KK='x'\n":                          "not found",
		"J='x'\nK\n":                        "line 2 is not KEY='value'",
		"K='open\n":                         "line 1 has a quote that is not closed",
		"K='a'b\n":                          "line 1 has text after its closing quote",
	} {
		got, found, err := lookUpEnvFile(text, "K")
		if err != nil {
			got = err.Error()
		} else if !found {
			got = "not found"
		}
		if got != want {
			t.Errorf("%q gives %q, want %q", text, got, want)
		}
	}
}

func TestResources(t *testing.T) {
	memory := func(amount string) corev1.ResourceList {
		return corev1.ResourceList{"memory": resource.MustParse(amount)}
	}
	node := Node{Capacity: corev1.ResourceList{"memory": resource.MustParse("10Gi"), "hugepages-2Mi": resource.MustParse("8Mi"), "hugepages-1Gi": {}}}
	sized := corev1.Container{Name: "sized", Resources: corev1.ResourceRequirements{Requests: memory("1Gi"), Limits: memory("2Gi")}}
	for name, test := range map[string]struct {
		spec                       corev1.PodSpec
		podLimit, lastLimit, score int64 // of the last container
	}{
		"limits add up":            {corev1.PodSpec{Containers: []corev1.Container{sized, sized}}, 4 << 30, 2 << 30, 900},
		"unless one has none":      {corev1.PodSpec{Containers: []corev1.Container{sized, {}}}, 0, 0, 999},
		"the pod's own are shared": {corev1.PodSpec{Containers: []corev1.Container{sized, {}}, Resources: &corev1.ResourceRequirements{Requests: memory("5Gi"), Limits: memory("6Gi")}}, 6 << 30, 6 << 30, 800},
		"a critical pod is spared": {corev1.PodSpec{Containers: []corev1.Container{{}}, PriorityClassName: "system-node-critical"}, 0, 0, -997},
	} {
		pod := &corev1.Pod{Spec: test.spec, Status: corev1.PodStatus{QOSClass: corev1.PodQOSBurstable}}
		got := containerResources(pod, &pod.Spec.Containers[len(pod.Spec.Containers)-1], node)
		if whole := PodCgroup(pod).MemoryLimitInBytes; whole != test.podLimit || got.MemoryLimitInBytes != test.lastLimit || got.OomScoreAdj != test.score {
			t.Errorf("%s: the pod has %d and its container %v", name, whole, got)
		}
		if pages := got.HugepageLimits; len(pages) != 1 || pages[0].PageSize != "2MB" || pages[0].Limit != 0 {
			t.Errorf("%s: a container that asked for no huge pages has the limits %v", name, pages)
		}
	}
}
