package network_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"cluster.local/proa/internal/network/nettest"
)

// The model reads policies as Kubernetes' documentation does, one connection at a time.
// A pod's label `app` is the first letter of its name, and a namespace's is its name.

func selects(selector *metav1.LabelSelector, app string) bool {
	return len(selector.MatchLabels) == 0 || selector.MatchLabels["app"] == app
}

func isPeer(peer networkingv1.NetworkPolicyPeer, home string, p pod, f family) bool {
	if block := peer.IPBlock; block != nil {
		has := func(cidr string) bool { return netip.MustParsePrefix(cidr).Contains(f.of(p.Host)) }
		return has(block.CIDR) && !slices.ContainsFunc(block.Except, has)
	}
	near := p.Namespace == home
	if peer.NamespaceSelector != nil {
		near = selects(peer.NamespaceSelector, p.Namespace)
	}
	return near && (peer.PodSelector == nil || selects(peer.PodSelector, p.Name[:1]))
}

func isPort(port networkingv1.NetworkPolicyPort, number int32) bool {
	switch {
	case *port.Protocol != corev1.ProtocolTCP:
		return false
	case port.Port == nil:
		return true
	case port.Port.Type == intstr.String:
		return number == 8080
	case port.EndPort != nil:
		return port.Port.IntVal <= number && number <= *port.EndPort
	}
	return port.Port.IntVal == number
}

func permits(policies []*networkingv1.NetworkPolicy, direction networkingv1.PolicyType, subject, other pod, f family, number int32) bool {
	isolated := false
	for _, p := range policies {
		if p.Namespace != subject.Namespace || !selects(&p.Spec.PodSelector, subject.Name[:1]) || !slices.Contains(p.Spec.PolicyTypes, direction) {
			continue
		}
		isolated = true
		rules := p.Spec.Ingress
		if direction == networkingv1.PolicyTypeEgress {
			rules = nil
			for _, out := range p.Spec.Egress {
				rules = append(rules, networkingv1.NetworkPolicyIngressRule{From: out.To, Ports: out.Ports})
			}
		}
		for _, r := range rules {
			if (len(r.From) == 0 || slices.ContainsFunc(r.From, func(peer networkingv1.NetworkPolicyPeer) bool { return isPeer(peer, p.Namespace, other, f) })) &&
				(len(r.Ports) == 0 || slices.ContainsFunc(r.Ports, func(port networkingv1.NetworkPolicyPort) bool { return isPort(port, number) })) {
				return true
			}
		}
	}
	return !isolated
}

func oneOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func some[T any](r *rand.Rand, draw func() T) (drawn []T) {
	for range r.IntN(3) {
		drawn = append(drawn, draw())
	}
	return drawn
}

func drawPolicy(r *rand.Rand, namespace, name string) *networkingv1.NetworkPolicy {
	selector := func(apps ...string) *metav1.LabelSelector {
		return oneOf(r, &metav1.LabelSelector{}, &metav1.LabelSelector{MatchLabels: map[string]string{"app": oneOf(r, apps...)}})
	}
	peer := func() networkingv1.NetworkPolicyPeer {
		return oneOf(r,
			networkingv1.NetworkPolicyPeer{PodSelector: selector("a", "b", "z")},
			networkingv1.NetworkPolicyPeer{NamespaceSelector: selector("shop", "lab")},
			networkingv1.NetworkPolicyPeer{NamespaceSelector: selector("shop", "lab"), PodSelector: selector("a", "b")},
			networkingv1.NetworkPolicyPeer{IPBlock: oneOf(r,
				&networkingv1.IPBlock{CIDR: "10.244.0.0/16", Except: []string{"10.244.2.0/24"}},
				&networkingv1.IPBlock{CIDR: "::/0", Except: []string{"fd00:10:244:3::/64"}})})
	}
	port := func() networkingv1.NetworkPolicyPort {
		p := oneOf(r, networkingv1.NetworkPolicyPort{}, networkingv1.NetworkPolicyPort{Port: new(intstr.FromString("main"))},
			networkingv1.NetworkPolicyPort{Port: new(intstr.FromInt32(9090))}, networkingv1.NetworkPolicyPort{Port: new(intstr.FromInt32(8000)), EndPort: new(int32(8080))})
		p.Protocol = new(oneOf(r, corev1.ProtocolTCP, corev1.ProtocolTCP, corev1.ProtocolUDP))
		return p
	}
	const in, out = networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress
	return &networkingv1.NetworkPolicy{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID(name)},
		Spec: networkingv1.NetworkPolicySpec{
			PodSelector: *selector("a", "b"), PolicyTypes: oneOf(r, [][]networkingv1.PolicyType{{in}, {out}, {in, out}}...),
			Ingress: some(r, func() networkingv1.NetworkPolicyIngressRule {
				return networkingv1.NetworkPolicyIngressRule{From: some(r, peer), Ports: some(r, port)}
			}),
			Egress: some(r, func() networkingv1.NetworkPolicyEgressRule {
				return networkingv1.NetworkPolicyEgressRule{To: some(r, peer), Ports: some(r, port)}
			}),
		},
	}
}

func TestRandomPoliciesAgreeWithTheModel(t *testing.T) {
	c := newCluster(t)
	var pods []pod
	for i, id := range []string{"shop/a1", "shop/b1", "lab/a2", "lab/b2", "shop/a3"} {
		namespace, name, _ := strings.Cut(id, "/")
		c.put(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace, Labels: map[string]string{"app": namespace}}})
		pods = append(pods, c.addPod(i%3, namespace, name, map[string]string{"app": name[:1]}))
		pods[i].Serve(t, 9090)
	}
	r, verdicts := rand.New(rand.NewPCG(1, 2)), map[bool]int{}
	for round := range 15 {
		policies := []*networkingv1.NetworkPolicy{drawPolicy(r, "shop", "one"), drawPolicy(r, "shop", "two"), drawPolicy(r, "lab", "three")}
		c.put(policies[0], policies[1], policies[2])
		var checks []func() string
		for _, from := range pods {
			for _, to := range pods {
				for i := 0; from != to && i < 4; i++ {
					f, number := families[i/2], []int32{8080, 9090}[i%2]
					want := permits(policies, networkingv1.PolicyTypeEgress, from, to, f, number) && permits(policies, networkingv1.PolicyTypeIngress, to, from, f, number)
					verdicts[want]++
					checks = append(checks, func() string {
						if got := who(from.Try(at(f.of(to.Host), uint16(number)))); (got == to.Name) != want {
							return fmt.Sprintf("round %d: %s to %s:%d over IPv%d: got %q, want passed = %v\n", round, from.Name, to.Name, number, f, got, want)
						}
						return ""
					})
				}
			}
		}
		nettest.Await(t, "disagreements: none", func() string { return "disagreements: " + together(checks) })
	}
	if verdicts[true] < 200 || verdicts[false] < 200 {
		t.Errorf("the policies were one-sided: %v", verdicts)
	}
}

func together(checks []func() string) string {
	results := make([]string, len(checks))
	var running sync.WaitGroup
	for i, check := range checks {
		running.Go(func() { results[i] = check() })
	}
	running.Wait()
	if all := strings.Join(results, ""); all != "" {
		return all
	}
	return "none"
}
