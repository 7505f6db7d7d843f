package policy

import (
	"fmt"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"

	"cluster.local/proa/internal/network/policy/verdict"
)

// An Attempt is a connection that has not been made. A pod is nil if the address is none's.
type Attempt struct {
	Client, Server *corev1.Pod
	From           netip.Addr
	To             netip.AddrPort
	Protocol       corev1.Protocol
	Namespaces     map[string]labels.Set
	// DNS says that the server is the cluster's DNS.
	DNS bool
}

// A Decision is that of one end's policies.
type Decision struct {
	Allowed bool
	// Isolating names the policies that select the pod, and Rule the first of their rules that allows.
	Isolating []string
	Rule      string
}

// Explain judges an attempt by the rules that the nodes would render.
func Explain(policies []*networkingv1.NetworkPolicy, a Attempt) (egress, ingress Decision) {
	w := world{namespaces: a.Namespaces}
	if a.Client != nil {
		w.endpoints = append(w.endpoints, endpoint{a.Client, a.From, false})
	}
	if a.DNS {
		w.endpoints = append(w.endpoints, endpoint{dnsServer(), a.To.Addr(), true})
	} else if a.Server != nil {
		w.endpoints = append(w.endpoints, endpoint{a.Server, a.To.Addr(), false})
	}
	explain := func(passes func(*verdict.Rules, netip.Addr, netip.AddrPort) bool) (d Decision) {
		allow := func(some ...*networkingv1.NetworkPolicy) bool {
			w.policies = some
			return passes(w.render().only(a.Protocol), a.From, a.To)
		}
		d.Allowed = allow(policies...)
		for _, policy := range policies {
			bare := *policy
			if bare.Spec.Ingress, bare.Spec.Egress = nil, nil; allow(&bare) {
				continue
			}
			name := policy.Namespace + "/" + policy.Name
			d.Isolating = append(d.Isolating, name)
			for i := 0; d.Rule == "" && i < max(len(policy.Spec.Ingress), len(policy.Spec.Egress)); i++ {
				if bare.Spec.Ingress, bare.Spec.Egress = first(policy.Spec.Ingress, i+1), first(policy.Spec.Egress, i+1); allow(&bare) {
					d.Rule = fmt.Sprintf("rule %d of NetworkPolicy %s", i+1, name)
				}
			}
		}
		return d
	}
	return explain((*verdict.Rules).MayLeave), explain((*verdict.Rules).MayEnter)
}

func first[T any](list []T, n int) []T { return list[:min(n, len(list))] }
