package authz

import (
	"slices"

	"cluster.local/proa/internal/mesh/wire/securitypb"
)

// An Explanation says which of a workload's AuthorizationPolicies speak to a connection or a request.
type Explanation struct {
	// Policy is the first DENY that matches, or else the first ALLOW. Rule counts from 1.
	Policy string
	Rule   int
	Denies bool
	// Allows names all the ALLOW policies.
	Allows []string
}

// Note takes in an ALLOW or DENY policy, with the index of its first rule that matches, or -1.
func (e *Explanation) Note(policy string, denies bool, matched int) {
	if !denies {
		e.Allows = append(e.Allows, policy)
		slices.Sort(e.Allows)
	}
	if matched >= 0 && (e.Policy == "" || denies && !e.Denies) {
		e.Policy, e.Rule, e.Denies = policy, matched+1, denies
	}
}

// Explain names what Check goes by. It leaves out PeerAuthentications.
func Explain(policies []*securitypb.Authorization, c Connection) (e Explanation) {
	for _, policy := range policies {
		if !policy.Audit && !policy.DryRun && !authenticates(policy) {
			e.Note(policy.Namespace+"/"+policy.Name, policy.Action != securitypb.Action_ALLOW, slices.IndexFunc(policy.Rules, c.meets))
		}
	}
	return e
}
