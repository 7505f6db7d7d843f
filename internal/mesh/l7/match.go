package l7

import (
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"cluster.local/proa/internal/mesh/access"
	"cluster.local/proa/internal/mesh/route"
)

func (c *compiler) match(m route.Match) func(*request) bool {
	var tests []func(*request) bool
	on := func(text route.Text, read func(*request) string) {
		if text.Is != route.Any {
			holds := c.text(text)
			tests = append(tests, func(r *request) bool { return holds(read(r)) })
		}
	}
	named := func(conditions []route.NamedText, read func(r *request, name string) []string) {
		for _, condition := range conditions {
			holds := c.text(condition.Text)
			tests = append(tests, func(r *request) bool { return slices.ContainsFunc(read(r, condition.Name), holds) != condition.Not })
		}
	}
	// Requests are normalised, so a path that is not would never match.
	if path, err := access.NormalizePath(m.Path.Value); err == nil && m.Path.Is != route.Regex && !strings.Contains(m.Path.Value, "/.") {
		m.Path.Value = path
	}
	if m.IgnoreCase && m.Path.Is != route.Regex {
		on(route.Text{Is: m.Path.Is, Value: strings.ToLower(m.Path.Value)}, func(r *request) string { return strings.ToLower(r.Path) })
	} else {
		on(m.Path, func(r *request) string { return r.Path })
	}
	on(m.Method, func(r *request) string { return r.Method })
	on(m.Scheme, (*request).scheme)
	on(m.Authority, func(r *request) string { return r.Host })
	if m.SourceNamespace != "" {
		on(route.Text{Is: route.Exact, Value: m.SourceNamespace}, func(r *request) string {
			_, namespace, _ := access.SplitIdentity(r.Identity)
			return namespace
		})
	}
	named(m.Headers, (*request).header)
	named(m.Query, (*request).parameter)
	named(m.Claims, func(r *request, name string) []string { return r.Claims.Values(name) })
	return func(r *request) bool {
		return !slices.ContainsFunc(tests, func(holds func(*request) bool) bool { return !holds(r) })
	}
}

func (c *compiler) text(t route.Text) func(string) bool {
	switch t.Is {
	case route.Any:
		return func(string) bool { return true }
	case route.Exact:
		return func(s string) bool { return s == t.Value }
	case route.Prefix:
		return func(s string) bool { return strings.HasPrefix(s, t.Value) }
	case route.PathPrefix:
		prefix := strings.TrimRight(t.Value, "/")
		return func(s string) bool {
			rest, ok := strings.CutPrefix(s, prefix)
			return ok && (rest == "" || rest[0] == '/')
		}
	case route.Regex:
		if pattern, err := regexp.Compile("^(?:" + t.Value + ")$"); c.check("match", err) {
			return pattern.MatchString
		}
	default:
		c.check("match", fmt.Errorf("unknown comparison %q", t.Is))
	}
	return func(string) bool { return false }
}

// header returns a header's value, if it has one.
func (r *request) header(name string) []string {
	if strings.EqualFold(name, "Host") || name == ":authority" {
		return []string{r.Host}
	}
	if value, ok := r.Header.Lookup(name); ok {
		return []string{value}
	}
	return nil
}

// parameter returns a query parameter's first value, if it has one.
func (r *request) parameter(name string) []string {
	for pair := range strings.SplitSeq(r.Query, "&") {
		key, value, _ := strings.Cut(pair, "=")
		if key, _ = url.QueryUnescape(key); key == name {
			value, _ = url.QueryUnescape(value)
			return []string{value}
		}
	}
	return nil
}
