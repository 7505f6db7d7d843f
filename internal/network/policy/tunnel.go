package policy

import (
	"math"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"cluster.local/proa/internal/network/policy/verdict"
)

// Tunnels describes a proxy that carries some pods' TCP to one port, and judges
// each connection by its real one.
type Tunnels struct {
	Port uint16
	// Rules is the path of the file that the proxy reads with package verdict.
	Rules string
	// Carries reports whether the proxy has all of a pod's traffic on that port.
	Carries func(podUID string) bool
}

// Delegate lets the proxy's tunnels pass. Call it before Run.
func (e *Enforcer) Delegate(to Tunnels) { e.tunnels = to }

// Refresh is Sync for a change in what the proxy carries, and may be called at any time.
func (e *Enforcer) Refresh() error {
	select {
	case <-e.ready:
		return e.Sync()
	default:
		e.changed.Add(nil)
		return nil
	}
}

// withTunnels returns the rules for the kernel.
func (set ruleset) withTunnels(port uint16, carried []netip.Addr) ruleset {
	pods, tunnel := addresses{pods: carried}, ports{corev1.ProtocolTCP, port, port}
	lead := func(first rule, rules []rule) []rule {
		if len(carried) == 0 || len(rules) == 0 {
			return rules
		}
		return slices.Concat([]rule{first}, rules)
	}
	return ruleset{lead(rule{to: pods, ports: tunnel, allow: true}, set.ingress), lead(rule{from: pods, ports: tunnel, allow: true}, set.egress)}
}

// forProxy returns the rules that can match TCP.
func (set ruleset) forProxy() *verdict.Rules { return set.only(corev1.ProtocolTCP) }

// only returns the rules that can match a protocol.
func (set ruleset) only(protocol corev1.Protocol) *verdict.Rules {
	convert := func(rules []rule) (converted []verdict.Rule) {
		for _, r := range rules {
			if r.ports.protocol == "" {
				r.ports = ports{protocol, 0, math.MaxUint16}
			}
			if r.ports.protocol == protocol {
				converted = append(converted, verdict.Rule{From: r.from.exported(), To: r.to.exported(), First: r.ports.first, Last: r.ports.last, Allow: r.allow})
			}
		}
		return converted
	}
	return &verdict.Rules{Ingress: convert(set.ingress), Egress: convert(set.egress)}
}

func (a addresses) exported() verdict.Addresses {
	return verdict.Addresses{Pods: a.pods, Block: a.block, Except: a.except}
}
