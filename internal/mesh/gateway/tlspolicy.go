package gateway

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"cluster.local/proa/internal/mesh/kinds"
	"cluster.local/proa/internal/mesh/route"
)

const maxAncestors = 16

// A tlsPolicy is a BackendTLSPolicy, and the proxies that it concerns.
type tlsPolicy struct {
	*gatewayv1.BackendTLSPolicy
	tls                             route.ClientTLS
	rejection, conflict, unresolved *fault
	ancestors                       []*proxy
}

func tlsPolicies(w world) (policies []*tlsPolicy) {
	for _, object := range list[*gatewayv1.BackendTLSPolicy](w) {
		spec := object.Spec.Validation
		policy := &tlsPolicy{BackendTLSPolicy: object, tls: route.ClientTLS{ServerName: string(spec.Hostname)}}
		for _, name := range spec.SubjectAltNames {
			policy.tls.Names = append(policy.tls.Names, cmp.Or(string(name.Hostname), string(name.URI)))
		}
		for _, ref := range spec.CACertificateRefs {
			bundle, invalid := w.authority(referrer{namespace: object.Namespace}, gatewayv1.ObjectReference{Group: ref.Group, Kind: ref.Kind, Name: ref.Name}, "InvalidKind")
			policy.tls.CAs, policy.unresolved = policy.tls.CAs+bundle, cmp.Or(policy.unresolved, invalid)
		}
		switch wellKnown := valueOr(spec.WellKnownCACertificates, ""); {
		case (wellKnown == "") == (len(spec.CACertificateRefs) == 0) || wellKnown != "" && wellKnown != "System":
			policy.rejection = faultf("Invalid", "set either caCertificateRefs, or wellKnownCACertificates to System")
		case len(object.Spec.Options) > 0:
			policy.rejection = faultf("Invalid", "proa knows no options")
		case wellKnown == "" && policy.tls.CAs == "":
			policy.rejection = faultf("NoValidCACertificate", "no authority is valid")
		}
		policies = append(policies, policy)
	}
	return policies
}

// policyFor returns the policy in force on a port: the oldest that names it, or
// else the oldest for the whole Service.
func (c *compiler) policyFor(p *proxy, service *corev1.Service, port string) *tlsPolicy {
	bySection := map[string]*tlsPolicy{}
	for _, policy := range c.policies {
		for _, target := range policy.Spec.TargetRefs {
			if policy.Namespace != service.Namespace || target.Group != "" || target.Kind != "Service" || string(target.Name) != service.Name {
				continue
			}
			if p.gateway != nil && !slices.Contains(policy.ancestors, p) {
				policy.ancestors = append(policy.ancestors, p)
			}
			section := valueOr(target.SectionName, "")
			if older := bySection[section]; older == nil {
				bySection[section] = policy
			} else if older != policy {
				policy.conflict = faultf("Conflicted", "the older policy %s has the same target", older.Name)
			}
		}
	}
	return cmp.Or(bySection[port], bySection[""])
}

func (c *compiler) reportPolicies() {
	for _, policy := range c.policies {
		report(c, kinds.BackendTLSPolicies, policy.BackendTLSPolicy, func(object *gatewayv1.BackendTLSPolicy) {
			old := policy.Status.Ancestors
			ancestors := slices.DeleteFunc(append([]gatewayv1.PolicyAncestorStatus{}, old...), func(a gatewayv1.PolicyAncestorStatus) bool { return ours(a.ControllerName) })
			for _, p := range policy.ancestors {
				status := gatewayv1.PolicyAncestorStatus{ControllerName: p.controller, AncestorRef: gatewayv1.ParentReference{
					Group: new(gatewayv1.Group(gatewayv1.GroupName)), Kind: new(gatewayv1.Kind("Gateway")),
					Namespace: new(gatewayv1.Namespace(p.Namespace)), Name: gatewayv1.ObjectName(p.gateway.Name),
				}}
				for _, before := range old {
					if sameParent(before.AncestorRef, status.AncestorRef) {
						status.Conditions = before.Conditions
					}
				}
				status.Conditions = stamp(status.Conditions, object, c.now, holds("Accepted", cmp.Or(policy.rejection, policy.conflict)), holds("ResolvedRefs", policy.unresolved))
				ancestors = append(ancestors, status)
			}
			object.Status.Ancestors = ancestors[:min(len(ancestors), maxAncestors)]
		})
	}
}
