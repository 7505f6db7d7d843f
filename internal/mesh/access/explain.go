package access

import (
	"slices"

	"cluster.local/proa/internal/mesh/authz"
	"cluster.local/proa/internal/mesh/route"
)

// Explain names the ALLOW and DENY rules that Judge goes by, under the reading of the path that decides.
func (p *Policy) Explain(r *Request) (e authz.Explanation) {
	if p == nil {
		return e
	}
	if _, refused := p.refusesAsWritten(r, false); !refused && !p.Admits(r) {
		r = r.loosely()
	}
	for _, a := range p.authorizations {
		if !a.DryRun && a.Action != route.Audit && a.Action != route.Custom {
			e.Note(a.Name, a.Action != route.Allow, slices.IndexFunc(a.Rules, func(rule route.AccessRule) bool {
				return compileAuthorization(route.Authorization{Action: a.Action, Rules: []route.AccessRule{rule}}).matches(r)
			}))
		}
	}
	return e
}
