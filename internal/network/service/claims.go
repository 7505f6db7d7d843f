package service

import (
	"maps"
	"slices"
)

// claims records which Services want each frontend. When an address or node
// port passes from one Service to another, both may want it for a moment, and
// the one that lets go must not take the other's rules with it.
type claims struct {
	byService  map[string]routes
	byFrontend map[frontend]map[string]bool
}

func newClaims() claims {
	return claims{byService: map[string]routes{}, byFrontend: map[frontend]map[string]bool{}}
}

// set replaces what a Service wants, and returns the resulting routes of the
// frontends that it wants or wanted.
func (c claims) set(service string, wanted routes) routes {
	touched := routes{}
	for f := range c.byService[service] {
		touched[f] = nil
		if delete(c.byFrontend[f], service); len(c.byFrontend[f]) == 0 {
			delete(c.byFrontend, f)
		}
	}
	delete(c.byService, service)
	for f := range wanted {
		touched[f] = nil
		if c.byFrontend[f] == nil {
			c.byFrontend[f] = map[string]bool{}
		}
		c.byFrontend[f][service], c.byService[service] = true, wanted
	}
	for f := range touched {
		if claimants := slices.Sorted(maps.Keys(c.byFrontend[f])); len(claimants) > 0 {
			touched[f] = c.byService[claimants[0]][f]
		}
	}
	return touched
}
