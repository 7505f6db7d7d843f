package model

import (
	"slices"
	"strings"

	istio "istio.io/api/security/v1beta1"
	"sigs.k8s.io/yaml"

	"cluster.local/proa/internal/mesh/spiffe"
)

// aliases are the other names by which policies may know the mesh's trust domain.
type aliases []string

func readAliases(meshConfig string) aliases {
	var config struct {
		TrustDomain        string   `json:"trustDomain"`
		TrustDomainAliases []string `json:"trustDomainAliases"`
	}
	_ = yaml.Unmarshal([]byte(meshConfig), &config) // a damaged one names none
	return slices.DeleteFunc(append(config.TrustDomainAliases, config.TrustDomain), func(name string) bool { return name == "" })
}

// resolve rewrites a policy to use the name that certificates have.
func (a aliases) resolve(spec *istio.AuthorizationPolicy) {
	for _, rule := range spec.Rules {
		for _, from := range rule.GetFrom() {
			source := from.GetSource()
			a.rename(source.GetPrincipals(), source.GetNotPrincipals(), source.GetTrustDomains(), source.GetNotTrustDomains())
		}
		for _, condition := range rule.GetWhen() {
			if condition.GetKey() == "source.principal" {
				a.rename(condition.Values, condition.NotValues)
			}
		}
	}
}

func (a aliases) rename(lists ...[]string) {
	for _, list := range lists {
		for i, value := range list {
			if domain, _, _ := strings.Cut(value, "/"); slices.Contains(a, domain) {
				list[i] = spiffe.TrustDomain + value[len(domain):]
			}
		}
	}
}
