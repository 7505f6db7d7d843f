package gateway

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"cluster.local/proa/internal/mesh/route"
)

// A translator turns one route into rules for one proxy.
type translator struct {
	*compiler
	proxy   *proxy
	from    referrer
	service types.NamespacedName // the parent, if that is a Service or a ServiceEntry
	entry   bool                 // it is the latter

	invalid    *fault // the route is not accepted
	unresolved *fault
}

func (t *translator) refuse(format string, args ...any) {
	t.invalid = cmp.Or(t.invalid, faultf("UnsupportedValue", format, args...))
}

func ruleName(t *translator, routeName string, name *gatewayv1.SectionName, index int) string {
	return t.from.namespace + "." + routeName + "." + valueOr(name, fmt.Sprint(index))
}

func (t *translator) httpRules(r *gatewayv1.HTTPRoute) (rules []route.Rule) {
	for i, spec := range r.Spec.Rules {
		rule := route.Rule{Name: ruleName(t, r.Name, spec.Name, i), Filters: t.filters(spec.Filters)}
		for _, ref := range spec.BackendRefs {
			rule.Backends = append(rule.Backends, t.backend(ref.BackendRef, ref.Filters))
		}
		if spec.Timeouts != nil {
			rule.Timeout, rule.TryTimeout = t.duration(spec.Timeouts.Request), t.duration(spec.Timeouts.BackendRequest)
		}
		if spec.Retry != nil {
			rule.Retry = &route.Retry{Attempts: ptr.Deref(spec.Retry.Attempts, 2), OnReset: true, Backoff: t.duration(spec.Retry.Backoff)}
			for _, code := range spec.Retry.Codes {
				rule.Retry.Statuses = append(rule.Retry.Statuses, int(code))
			}
		}
		if spec.SessionPersistence != nil {
			t.refuse("proa has no sessionPersistence; use a DestinationRule's consistentHash")
		}
		for _, match := range orAnything(spec.Matches) {
			rule.Match = t.httpMatch(match)
			rules = append(rules, rule)
		}
	}
	return rules
}

// orAnything gives a rule without matches the one that always holds.
func orAnything[T gatewayv1.HTTPRouteMatch | gatewayv1.GRPCRouteMatch](matches []T) []T {
	if len(matches) == 0 {
		return make([]T, 1)
	}
	return matches
}

func (t *translator) httpMatch(spec gatewayv1.HTTPRouteMatch) route.Match {
	path := cmp.Or(spec.Path, &gatewayv1.HTTPPathMatch{})
	match := route.Match{Path: t.text(valueOr(path.Type, "PathPrefix"), valueOr(path.Value, "/"))}
	if value := match.Path.Value; match.Path.Is != route.Regex && (!strings.HasPrefix(value, "/") || strings.Contains(value, "//") || strings.ContainsAny(value, "?#")) {
		t.refuse("the path %q must start with / and hold no //, ? or #", value)
	}
	if spec.Method != nil {
		match.Method = route.Text{Is: route.Exact, Value: string(*spec.Method)}
	}
	for _, header := range spec.Headers {
		match.Headers = append(match.Headers, route.NamedText{Name: string(header.Name), Text: t.text(valueOr(header.Type, "Exact"), header.Value)})
	}
	for _, parameter := range spec.QueryParams {
		match.Query = append(match.Query, route.NamedText{Name: string(parameter.Name), Text: t.text(valueOr(parameter.Type, "Exact"), parameter.Value)})
	}
	return match
}

func (t *translator) grpcRules(r *gatewayv1.GRPCRoute) (rules []route.Rule) {
	for i, spec := range r.Spec.Rules {
		rule := route.Rule{Name: ruleName(t, r.Name, spec.Name, i), Filters: t.filters(asHTTPFilters(spec.Filters))}
		for _, ref := range spec.BackendRefs {
			rule.Backends = append(rule.Backends, t.backend(ref.BackendRef, asHTTPFilters(ref.Filters)))
		}
		for _, match := range orAnything(spec.Matches) {
			rule.Match = route.Match{Path: t.grpcPath(cmp.Or(match.Method, &gatewayv1.GRPCMethodMatch{}))}
			for _, header := range match.Headers {
				rule.Match.Headers = append(rule.Match.Headers, route.NamedText{Name: string(header.Name), Text: t.text(valueOr(header.Type, "Exact"), header.Value)})
			}
			rules = append(rules, rule)
		}
	}
	return rules
}

func (t *translator) grpcPath(match *gatewayv1.GRPCMethodMatch) route.Text {
	const anyName = "[^/]+"
	switch service, method := ptr.Deref(match.Service, ""), ptr.Deref(match.Method, ""); {
	case valueOr(match.Type, "Exact") != "Exact":
		return t.text("RegularExpression", "/(?:"+cmp.Or(service, anyName)+")/(?:"+cmp.Or(method, anyName)+")")
	case method == "":
		return route.Text{Is: route.PathPrefix, Value: "/" + service}
	case service == "":
		return route.Text{Is: route.Regex, Value: "/" + anyName + "/" + regexp.QuoteMeta(method)}
	default:
		return route.Text{Is: route.Exact, Value: "/" + service + "/" + method}
	}
}

// streamRules returns the one rule of a TLSRoute or a TCPRoute.
func (t *translator) streamRules(refs []gatewayv1.BackendRef) []route.Rule {
	var rule route.Rule
	for _, ref := range refs {
		rule.Backends = append(rule.Backends, t.backend(ref, nil))
	}
	return []route.Rule{rule}
}

func (t *translator) text(comparison, value string) route.Text {
	if comparison != "RegularExpression" {
		return route.Text{Is: route.Comparison(comparison), Value: value}
	}
	if _, err := regexp.Compile(value); err != nil {
		t.refuse("%v", err)
	}
	return route.Text{Is: route.Regex, Value: value}
}

func (t *translator) duration(text *gatewayv1.Duration) time.Duration {
	d, err := time.ParseDuration(valueOr(text, "0s"))
	if err != nil {
		t.refuse("%v", err)
	}
	return d
}

func (t *translator) backend(ref gatewayv1.BackendRef, filters []gatewayv1.HTTPRouteFilter) route.Backend {
	return route.Backend{Cluster: t.resolve(ref.BackendObjectReference), Weight: uint32(ptr.Deref(ref.Weight, 1)), Filters: t.filters(filters)}
}

// resolve returns a backend's cluster, or nothing if it is invalid.
func (t *translator) resolve(ref gatewayv1.BackendObjectReference) (cluster string) {
	name := types.NamespacedName{Namespace: valueOr(ref.Namespace, t.from.namespace), Name: string(ref.Name)}
	var invalid *fault
	if valueOr(ref.Group, "") == "networking.istio.io" && valueOr(ref.Kind, "") == "Hostname" {
		cluster, invalid = t.useHostname(t.proxy, t.from.namespace, strings.ToLower(name.Name), ptr.Deref(ref.Port, 0), 0)
		t.unresolved = cmp.Or(t.unresolved, invalid)
		return cluster
	}
	if valueOr(ref.Group, "") != "" || valueOr(ref.Kind, "Service") != "Service" {
		invalid = faultf("InvalidKind", "the backend %s is neither a Service nor a Hostname", name)
	} else if name != t.service || t.entry {
		invalid = t.permits(t.from, "Service", name.Namespace, name.Name)
	}
	if invalid == nil {
		cluster, invalid = t.useService(t.proxy, name.Namespace, name.Name, ptr.Deref(ref.Port, 0))
	}
	t.unresolved = cmp.Or(t.unresolved, invalid)
	return cluster
}
