package model

import (
	istio "istio.io/api/security/v1beta1"

	"cluster.local/proa/internal/mesh/istioroute"
)

// localize rewrites a policy to name the trust domain as proxies know their peers.
func localize(spec *istio.AuthorizationPolicy, mesh istioroute.MeshConfig) {
	rename := func(lists ...[]string) {
		for _, list := range lists {
			for i, value := range list {
				list[i] = mesh.Localize(value)
			}
		}
	}
	for _, rule := range spec.Rules {
		for _, from := range rule.GetFrom() {
			source := from.GetSource()
			rename(source.GetPrincipals(), source.GetNotPrincipals(), source.GetTrustDomains(), source.GetNotTrustDomains())
		}
		for _, condition := range rule.GetWhen() {
			if condition.GetKey() == "source.principal" {
				rename(condition.Values, condition.NotValues)
			}
		}
	}
}
