package istioroute

import (
	"cmp"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	networking "istio.io/api/networking/v1alpha3"

	"cluster.local/proa/internal/mesh/route"
)

// grpcCodes are gRPC's statuses, in the order of their numbers.
var grpcCodes = strings.Fields(`OK CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND ALREADY_EXISTS PERMISSION_DENIED
	RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED OUT_OF_RANGE UNIMPLEMENTED INTERNAL UNAVAILABLE DATA_LOSS UNAUTHENTICATED`)

func (c *compiler) matches(r *networking.HTTPRoute, at place, namespace string) (all []route.Match) {
	if len(r.GetMatch()) == 0 {
		return []route.Match{{}}
	}
	for _, written := range r.GetMatch() {
		if !c.applies(written, at, namespace) {
			continue
		}
		m := route.Match{
			Path: text(written.GetUri()), IgnoreCase: written.GetIgnoreUriCase(), Method: text(written.GetMethod()),
			Scheme: text(written.GetScheme()), Authority: text(written.GetAuthority()), Query: namedTexts(written.GetQueryParams(), false),
		}
		if c.proxy.Waypoint {
			m.SourceNamespace = written.GetSourceNamespace()
		}
		for _, h := range slices.Concat(namedTexts(written.GetHeaders(), false), namedTexts(written.GetWithoutHeaders(), true)) {
			if claim, ok := strings.CutPrefix(h.Name, "@request.auth.claims"); ok {
				h.Name = strings.TrimPrefix(claim, ".")
				m.Claims = append(m.Claims, h)
			} else {
				m.Headers = append(m.Headers, h)
			}
		}
		all = append(all, m)
	}
	return all
}

func text(m *networking.StringMatch) route.Text {
	switch m.GetMatchType().(type) {
	case *networking.StringMatch_Exact:
		return route.Text{Is: route.Exact, Value: m.GetExact()}
	case *networking.StringMatch_Prefix:
		return route.Text{Is: route.Prefix, Value: m.GetPrefix()}
	case *networking.StringMatch_Regex:
		if m.GetRegex() != "*" { // Istio's way to say "present"
			return route.Text{Is: route.Regex, Value: m.GetRegex()}
		}
	}
	return route.Text{}
}

func namedTexts(written map[string]*networking.StringMatch, not bool) (list []route.NamedText) {
	for _, name := range slices.Sorted(maps.Keys(written)) {
		list = append(list, route.NamedText{Name: name, Text: text(written[name]), Not: not})
	}
	return list
}

func (c *compiler) httpRule(r *networking.HTTPRoute, at place, vs virtualService) route.Rule {
	rule := route.Rule{
		Name: strings.TrimSuffix(vs.Namespace+"."+vs.Name+"."+r.GetName(), "."), Filters: headerFilters(r.GetHeaders()),
		Backends: backends(c, r.GetRoute(), at, vs), Timeout: r.GetTimeout().AsDuration(),
		Retry: retry(r.GetRetries()), TryTimeout: r.GetRetries().GetPerTryTimeout().AsDuration(), Fault: fault(r.GetFault()),
	}
	for i, destination := range r.GetRoute() {
		rule.Backends[i].Filters = headerFilters(destination.GetHeaders())
	}
	rule.Redirect, rule.CORS = redirect(r.GetRedirect(), at), cors(r.GetCorsPolicy())
	if w := r.GetRewrite(); w != nil {
		rule.Rewrite = &route.Rewrite{Host: w.GetAuthority(), Path: route.PathChange{
			Prefix: optional(w.GetUri()), Pattern: w.GetUriRegexRewrite().GetMatch(), Substitution: w.GetUriRegexRewrite().GetRewrite(),
		}}
	}
	if d := r.GetDirectResponse(); d != nil {
		rule.Respond = &route.Response{Status: finalStatus(int(d.GetStatus())), Body: append([]byte(d.GetBody().GetString_()), d.GetBody().GetBytes()...)}
	}
	mirror := func(to *networking.Destination, share *networking.Percent, otherwise float64) {
		if share != nil {
			otherwise = share.GetValue()
		}
		rule.Mirrors = append(rule.Mirrors, route.Mirror{Cluster: c.cluster(to, at, vs), Percent: otherwise, HostSuffix: "-shadow"})
	}
	if old := r.GetMirrorPercent(); r.GetMirror() != nil && old != nil { //nolint:staticcheck // deprecated, and still written
		mirror(r.GetMirror(), r.GetMirrorPercentage(), float64(old.GetValue()))
	} else if r.GetMirror() != nil {
		mirror(r.GetMirror(), r.GetMirrorPercentage(), 100)
	}
	for _, m := range r.GetMirrors() {
		mirror(m.GetDestination(), m.GetPercentage(), 100)
	}
	return rule
}

// finalStatus turns a status that cannot end a request into 500.
func finalStatus(status int) int {
	if status < http.StatusOK || status > 599 {
		return http.StatusInternalServerError
	}
	return status
}

func optional(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

func headerFilters(h *networking.Headers) route.Filters {
	changes := func(o *networking.Headers_HeaderOperations) route.HeaderChanges {
		return route.HeaderChanges{Set: headerList(o.GetSet()), Add: headerList(o.GetAdd()), Remove: o.GetRemove()}
	}
	return route.Filters{RequestHeaders: changes(h.GetRequest()), ResponseHeaders: changes(h.GetResponse())}
}

func redirect(r *networking.HTTPRedirect, at place) *route.Redirect {
	if r == nil {
		return nil
	}
	to := &route.Redirect{
		Scheme: r.GetScheme(), Host: r.GetAuthority(), Port: uint16(r.GetPort()), Status: finalStatus(cmp.Or(int(r.GetRedirectCode()), http.StatusMovedPermanently)),
		Path: route.PathChange{Full: r.GetUri(), Prefix: optional(r.GetPrefixRewrite())},
	}
	if host, port, err := net.SplitHostPort(to.Host); err == nil {
		number, _ := strconv.ParseUint(port, 10, 16)
		to.Host, to.Port = host, cmp.Or(to.Port, uint16(number))
	}
	_, derived := r.GetRedirectPort().(*networking.HTTPRedirect_DerivePort)
	if r.GetDerivePort() == networking.HTTPRedirect_FROM_REQUEST_PORT {
		to.Port = at.ports[0]
	} else {
		to.DefaultPort = derived || to.Host != ""
	}
	return to
}

func cors(p *networking.CorsPolicy) *route.CORS {
	if p == nil {
		return nil
	}
	c := &route.CORS{
		Methods: p.GetAllowMethods(), Headers: p.GetAllowHeaders(), ExposeHeaders: p.GetExposeHeaders(), MaxAge: p.GetMaxAge().AsDuration(),
		Credentials: p.GetAllowCredentials().GetValue(), ForwardUnmatched: p.GetUnmatchedPreflights() != networking.CorsPolicy_IGNORE,
	}
	for _, origin := range p.GetAllowOrigins() {
		c.Origins = append(c.Origins, text(origin))
	}
	for _, origin := range p.GetAllowOrigin() { //nolint:staticcheck // deprecated, and still written
		c.Origins = append(c.Origins, route.Text{Is: route.Exact, Value: origin})
	}
	return c
}

func retry(r *networking.HTTPRetry) *route.Retry {
	if r == nil {
		return nil
	}
	retry := &route.Retry{Attempts: int(r.GetAttempts()), Backoff: cmp.Or(r.GetBackoff().AsDuration(), 25*time.Millisecond)}
	for condition := range strings.SplitSeq(cmp.Or(r.GetRetryOn(), "unavailable,cancelled"), ",") {
		retryOn(retry, strings.TrimSpace(condition))
	}
	return retry
}

// retryOn adds one of Envoy's conditions, and reports whether it is known.
func retryOn(retry *route.Retry, condition string) bool {
	status, err := strconv.Atoi(condition)
	code := slices.Index(grpcCodes, strings.ToUpper(strings.ReplaceAll(condition, "-", "_")))
	switch {
	case err == nil:
		retry.Statuses = append(retry.Statuses, status)
	case code > 0:
		retry.GRPCStatuses = append(retry.GRPCStatuses, code)
	case condition == "5xx":
		for status := http.StatusInternalServerError; status < 600; status++ {
			retry.Statuses = append(retry.Statuses, status)
		}
		retry.OnReset = true
	case condition == "gateway-error":
		retry.Statuses, retry.OnReset = append(retry.Statuses, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout), true
	case condition == "retriable-4xx":
		retry.Statuses = append(retry.Statuses, http.StatusConflict)
	case condition == "reset":
		retry.OnReset = true
	default:
		return slices.Contains([]string{"connect-failure", "refused-stream", "reset-before-request", "retriable-status-codes"}, condition)
	}
	return true
}

func fault(f *networking.HTTPFaultInjection) *route.Fault {
	if f == nil {
		return nil
	}
	delay, abort := f.GetDelay(), f.GetAbort()
	fault := &route.Fault{
		Delay:        delay.GetFixedDelay().AsDuration(),
		DelayPercent: cmp.Or(delay.GetPercentage().GetValue(), float64(delay.GetPercent())), //nolint:staticcheck // deprecated, and still written
		Status:       finalStatus(int(abort.GetHttpStatus())), GRPCStatus: max(slices.Index(grpcCodes, abort.GetGrpcStatus()), 0),
	}
	if abort.GetHttpStatus() != 0 || fault.GRPCStatus != 0 {
		fault.AbortPercent = abort.GetPercentage().GetValue()
	}
	return fault
}
