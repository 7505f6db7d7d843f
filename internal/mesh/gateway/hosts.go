package gateway

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"cluster.local/proa/internal/mesh/route"
)

// An entry is one match of a route's rule, under one of its hostnames.
type entry struct {
	hostname string // empty for any
	rule     route.Rule
}

// covers reports whether every host that name stands for matches the pattern.
func covers(pattern, name string) bool {
	return pattern == "" || pattern == name || strings.HasPrefix(pattern, "*.") && strings.HasSuffix(name, pattern[1:])
}

// narrowness orders the patterns that cover one name.
func narrowness(pattern string) int {
	if pattern == "" || pattern[0] == '*' {
		return len(pattern)
	}
	return math.MaxInt
}

// intersect returns what a route's hostnames have in common with a listener's.
func intersect(listener string, hostnames []string) (common []string) {
	if len(hostnames) == 0 {
		return []string{listener}
	}
	for _, name := range hostnames {
		if covers(listener, name) {
			common = append(common, name)
		} else if covers(name, listener) {
			common = append(common, listener)
		}
	}
	slices.Sort(common)
	return slices.Compact(common)
}

// closest returns the one listener that takes a name's requests.
func closest(listeners []*listener, name string) (best *listener) {
	for _, l := range listeners {
		if covers(l.hostname, name) && (best == nil || narrowness(l.hostname) > narrowness(best.hostname)) {
			best = l
		}
	}
	return best
}

func names(hostname string) []string { return strings.Fields(hostname) }

// virtualHosts gives each name its own rules, and then those of wider names on the same listener.
func virtualHosts(listeners []*listener) (hosts []route.VirtualHost) {
	all, rules := map[string]bool{}, map[*listener]map[string][]route.Rule{}
	for _, l := range listeners {
		all[l.hostname], rules[l] = true, map[string][]route.Rule{}
		for _, e := range l.entries {
			all[e.hostname], rules[l][e.hostname] = true, append(rules[l][e.hostname], e.rule)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		host, own := route.VirtualHost{Names: names(name)}, rules[closest(listeners, name)]
		for pattern := name; ; pattern = widen(pattern) {
			host.Rules = append(host.Rules, byPrecedence(own[pattern])...)
			if pattern == "" {
				break
			}
		}
		hosts = append(hosts, host)
	}
	return hosts
}

// widen returns the narrowest other pattern that covers one.
func widen(pattern string) string {
	if _, rest, ok := strings.Cut(strings.TrimPrefix(pattern, "*."), "."); ok {
		return "*." + rest
	}
	return ""
}

// byPrecedence sorts rules as Gateway API does. Equals stay in the order of their routes' age.
func byPrecedence(rules []route.Rule) []route.Rule {
	ranks := []route.Comparison{route.Any, route.PathPrefix, route.Regex, route.Exact}
	slices.SortStableFunc(rules, func(x, y route.Rule) int {
		a, b := y.Match, x.Match // the most specific first
		return cmp.Or(
			cmp.Compare(slices.Index(ranks, a.Path.Is), slices.Index(ranks, b.Path.Is)), cmp.Compare(len(a.Path.Value), len(b.Path.Value)),
			cmp.Compare(a.Method.Is, b.Method.Is), cmp.Compare(len(a.Headers), len(b.Headers)), cmp.Compare(len(a.Query), len(b.Query)),
		)
	})
	return rules
}
