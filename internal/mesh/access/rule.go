package access

import (
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"cluster.local/proa/internal/mesh/route"
)

// test is a predicate on a request.
type test func(*Request) bool

type authorization struct {
	route.Authorization
	matches test
}

func compileAuthorization(a route.Authorization) authorization {
	// What cannot be judged takes the value that refuses more.
	unknown := a.Action != route.Allow && a.Action != route.Audit
	every := func(conditions route.Conditions) test {
		var tests []test
		for _, c := range conditions {
			tests = append(tests, compileCondition(c, unknown))
		}
		return allOf(tests...)
	}
	some := func(alternatives []route.Conditions) test {
		if len(alternatives) == 0 {
			return allOf()
		}
		var tests []test
		for _, conditions := range alternatives {
			tests = append(tests, every(conditions))
		}
		return oneOf(tests)
	}
	var rules []test
	for _, rule := range a.Rules {
		rules = append(rules, allOf(some(rule.From), some(rule.To), every(rule.When)))
	}
	return authorization{a, oneOf(rules)}
}

func allOf(tests ...test) test {
	return func(r *Request) bool { return !slices.ContainsFunc(tests, func(t test) bool { return !t(r) }) }
}

func oneOf(tests []test) test {
	return func(r *Request) bool { return slices.ContainsFunc(tests, func(t test) bool { return t(r) }) }
}

// Check says why a condition can never be judged, or returns nil.
func Check(c route.Condition) error {
	_, err := compileValues(c.Key, slices.Concat(c.Values, c.NotValues))
	return err
}

// NeedsHTTP reports whether only an HTTP request has the attribute.
func NeedsHTTP(key string) bool { return strings.HasPrefix(key, "request.") }

func compileCondition(c route.Condition, unknown bool) test {
	if Check(c) != nil {
		return func(*Request) bool { return unknown }
	}
	has, _ := compileValues(c.Key, c.Values)
	hasNot, _ := compileValues(c.Key, c.NotValues)
	needsHTTP := NeedsHTTP(c.Key)
	return func(r *Request) bool {
		if needsHTTP && !r.HTTP {
			return unknown
		}
		return (len(c.Values) == 0 || has(r)) && !hasNot(r)
	}
}

func compileValues(key string, values []string) (test, error) {
	var tests []test
	for _, value := range values {
		t, err := compileValue(key, value)
		if err != nil {
			return nil, err
		}
		tests = append(tests, t)
	}
	return oneOf(tests), nil
}

func compileValue(key, value string) (test, error) {
	switch key {
	case "source.ip", "remote.ip":
		return inRange(value, func(r *Request) netip.Addr { return r.Source.Addr() })
	case "destination.ip":
		return inRange(value, func(r *Request) netip.Addr { return r.Destination.Addr() })
	case "destination.port":
		port, err := strconv.ParseUint(value, 10, 16)
		if err != nil {
			return nil, fmt.Errorf("%q is not a port", value)
		}
		return func(r *Request) bool { return r.Destination.Port() == uint16(port) }, nil
	case route.KeyPath:
		if strings.Contains(value, "{*") {
			return pathTemplate(value)
		}
	case route.KeyHost:
		value = strings.ToLower(value)
	}
	read := attribute(key)
	if read == nil {
		return nil, fmt.Errorf("%q is not a key that proa can judge", key)
	}
	return func(r *Request) bool {
		return slices.ContainsFunc(read(r), func(text string) bool { return wildcard(value, text) })
	}, nil
}

// attribute returns the reader of a textual attribute, which has any number of values.
func attribute(key string) func(*Request) []string {
	switch key {
	case "source.principal":
		return func(r *Request) []string { return present(strings.TrimPrefix(r.Identity, "spiffe://")) }
	case route.KeyTrustDomain:
		return func(r *Request) []string { domain, _, _ := SplitIdentity(r.Identity); return present(domain) }
	case "source.namespace":
		return func(r *Request) []string { _, namespace, _ := SplitIdentity(r.Identity); return present(namespace) }
	case "source.serviceAccount":
		return func(r *Request) []string {
			_, namespace, account := SplitIdentity(r.Identity)
			return present(strings.Trim(namespace+"/"+account, "/"))
		}
	case "connection.sni":
		return func(r *Request) []string { return present(r.ServerName) }
	case route.KeyMethod:
		return func(r *Request) []string { return present(r.Method) }
	case route.KeyPath:
		return func(r *Request) []string { return present(r.Path) }
	case route.KeyHost:
		return func(r *Request) []string { return []string{strings.ToLower(r.Host), Hostname(r.Host)} }
	case "request.auth.principal":
		return func(r *Request) []string { return present(r.Claims.principal()) }
	case "request.auth.audiences":
		return func(r *Request) []string { return r.Claims.Values("aud") }
	case "request.auth.presenter":
		return func(r *Request) []string { return r.Claims.Values("azp") }
	}
	if !strings.HasSuffix(key, "]") {
		return nil
	}
	if name, ok := strings.CutPrefix(key, "request.auth.claims["); ok {
		return func(r *Request) []string { return r.Claims.Values("[" + name) }
	}
	if name, ok := strings.CutPrefix(key[:len(key)-1], "request.headers["); ok {
		return headerAttribute(strings.ToLower(name))
	}
	return nil
}

func headerAttribute(name string) func(*Request) []string {
	switch name {
	case "host", ":authority":
		return attribute(route.KeyHost)
	case ":method":
		return attribute(route.KeyMethod)
	case ":path":
		return attribute(route.KeyPath)
	}
	// Each repetition counts alone, so that repeating a header hides it from no rule.
	return func(r *Request) []string { return slices.Collect(r.Header.Values(name)) }
}

func present(text string) []string {
	if text == "" {
		return nil
	}
	return []string{text}
}

// SplitIdentity takes a SPIFFE ID of Istio's form apart. Any other gives nothing.
func SplitIdentity(id string) (trustDomain, namespace, account string) {
	parts := strings.Split(strings.TrimPrefix(id, "spiffe://"), "/")
	if len(parts) != 5 || parts[1] != "ns" || parts[3] != "sa" {
		return "", "", ""
	}
	return parts[0], parts[2], parts[4]
}

// Hostname is an authority in lower case, without its port or a final dot.
func Hostname(authority string) string {
	if strings.IndexByte(authority, ':') >= 0 {
		if host, _, err := net.SplitHostPort(authority); err == nil {
			authority = host
		}
	}
	return strings.ToLower(strings.TrimSuffix(strings.Trim(authority, "[]"), "."))
}

// wildcard matches a pattern that may have one *, alone, first or last.
func wildcard(pattern, text string) bool {
	switch {
	case pattern == "*":
		return text != ""
	case strings.HasPrefix(pattern, "*"):
		return strings.HasSuffix(text, pattern[1:])
	case strings.HasSuffix(pattern, "*"):
		return strings.HasPrefix(text, pattern[:len(pattern)-1])
	}
	return pattern == text
}

func inRange(value string, read func(*Request) netip.Addr) (test, error) {
	prefix, err := netip.ParsePrefix(value)
	if address, addressErr := netip.ParseAddr(value); addressErr == nil {
		prefix, err = address.Prefix(address.BitLen())
	}
	if err != nil {
		return nil, fmt.Errorf("%q is not an address or a range", value)
	}
	return func(r *Request) bool { return prefix.Contains(read(r).Unmap()) }, nil
}

// pathTemplate matches a path in which {*} is one segment, and a last {**} any number.
func pathTemplate(template string) (test, error) {
	segments := strings.Split(template, "/")
	open := false
	for i, segment := range segments {
		switch {
		case segment == "{*}" && !open:
			segments[i] = "[^/]+"
		case segment == "{**}" && !open:
			segments[i], open = ".*", true
		case strings.ContainsAny(segment, "*{}"):
			return nil, fmt.Errorf("%q is not a path template: an operator must be a whole segment, and {**} the last", template)
		default:
			segments[i] = regexp.QuoteMeta(segment)
		}
	}
	pattern, err := regexp.Compile("(?s)^" + strings.Join(segments, "/") + "$")
	return func(r *Request) bool { return pattern.MatchString(r.Path) }, err
}
