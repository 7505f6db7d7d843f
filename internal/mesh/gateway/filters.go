package gateway

import (
	"cmp"
	"net/http"
	"time"

	"golang.org/x/net/http/httpguts"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"cluster.local/proa/internal/mesh/route"
)

func asHTTPFilters(filters []gatewayv1.GRPCRouteFilter) (converted []gatewayv1.HTTPRouteFilter) {
	for _, f := range filters {
		converted = append(converted, gatewayv1.HTTPRouteFilter{
			Type: gatewayv1.HTTPRouteFilterType(f.Type), RequestMirror: f.RequestMirror,
			RequestHeaderModifier: f.RequestHeaderModifier, ResponseHeaderModifier: f.ResponseHeaderModifier,
		})
	}
	return converted
}

func (t *translator) filters(specs []gatewayv1.HTTPRouteFilter) (f route.Filters) {
	seen, unknown := map[gatewayv1.HTTPRouteFilterType]bool{}, false
	for _, spec := range specs {
		switch kind := spec.Type; {
		case kind == gatewayv1.HTTPRouteFilterExtensionRef || kind == gatewayv1.HTTPRouteFilterExternalAuth:
			unknown, t.unresolved = true, cmp.Or(t.unresolved, faultf("InvalidKind", "proa has no %s filter, so the rule answers 500", kind))
		case kind == gatewayv1.HTTPRouteFilterRequestMirror && spec.RequestMirror != nil:
			f.Mirrors = append(f.Mirrors, t.mirror(spec.RequestMirror)...)
		case seen[kind]:
			t.refuse("a rule may have only one %s filter", kind)
		case kind == gatewayv1.HTTPRouteFilterRequestHeaderModifier && spec.RequestHeaderModifier != nil:
			f.RequestHeaders = t.headerChanges(spec.RequestHeaderModifier)
		case kind == gatewayv1.HTTPRouteFilterResponseHeaderModifier && spec.ResponseHeaderModifier != nil:
			f.ResponseHeaders = t.headerChanges(spec.ResponseHeaderModifier)
		case kind == gatewayv1.HTTPRouteFilterURLRewrite && spec.URLRewrite != nil:
			f.Rewrite = &route.Rewrite{Host: valueOr(spec.URLRewrite.Hostname, ""), Path: t.pathChange(spec.URLRewrite.Path)}
		case kind == gatewayv1.HTTPRouteFilterRequestRedirect && spec.RequestRedirect != nil:
			to := spec.RequestRedirect
			f.Redirect = &route.Redirect{
				Scheme: valueOr(to.Scheme, ""), Host: valueOr(to.Hostname, ""), Port: uint16(ptr.Deref(to.Port, 0)), Path: t.pathChange(to.Path), Status: ptr.Deref(to.StatusCode, 0),
			}
		case kind == gatewayv1.HTTPRouteFilterCORS && spec.CORS != nil:
			f.CORS = cors(spec.CORS)
		default:
			t.refuse("a filter of the type %s needs the field of that name", kind)
		}
		seen[spec.Type] = true
	}
	if f.Redirect != nil && f.Rewrite != nil {
		t.invalid = faultf("IncompatibleFilters", "a rule cannot both redirect and rewrite")
	}
	// A waypoint judges a request before its filters, so a client's own route could get round the policy.
	if t.consumes() && (f.Rewrite != nil || seen[gatewayv1.HTTPRouteFilterRequestHeaderModifier]) {
		t.refuse("a route for another namespace's Service cannot change requests")
	}
	if unknown { // It may be what guards the backend.
		return route.Filters{Respond: &route.Response{Status: http.StatusInternalServerError}}
	}
	return f
}

func (t *translator) headerChanges(spec *gatewayv1.HTTPHeaderFilter) route.HeaderChanges {
	convert := func(headers []gatewayv1.HTTPHeader) (converted []route.Header) {
		for _, header := range headers {
			if !httpguts.ValidHeaderFieldValue(header.Value) {
				t.refuse("%q cannot be the value of a header", header.Value)
			}
			converted = append(converted, route.Header{Name: string(header.Name), Value: header.Value})
		}
		return converted
	}
	return route.HeaderChanges{Set: convert(spec.Set), Add: convert(spec.Add), Remove: spec.Remove}
}

func (t *translator) pathChange(spec *gatewayv1.HTTPPathModifier) (change route.PathChange) {
	switch {
	case spec == nil:
	case spec.Type == gatewayv1.FullPathHTTPPathModifier && spec.ReplaceFullPath != nil:
		change.Full = cmp.Or(*spec.ReplaceFullPath, "/")
	case spec.Type == gatewayv1.PrefixMatchHTTPPathModifier && spec.ReplacePrefixMatch != nil:
		change.Prefix = spec.ReplacePrefixMatch
	default:
		t.refuse("a path of the type %s needs the field of that name", spec.Type)
	}
	return change
}

func (t *translator) mirror(spec *gatewayv1.HTTPRequestMirrorFilter) []route.Mirror {
	mirror := route.Mirror{Cluster: t.resolve(spec.BackendRef), Percent: float64(ptr.Deref(spec.Percent, 100))}
	if f := spec.Fraction; f != nil {
		mirror.Percent = min(100, 100*float64(f.Numerator)/float64(max(1, ptr.Deref(f.Denominator, 100))))
	}
	if mirror.Cluster == "" {
		return nil
	}
	return []route.Mirror{mirror}
}

func cors(spec *gatewayv1.HTTPCORSFilter) *route.CORS {
	cors := &route.CORS{
		Methods: texts(spec.AllowMethods), Headers: texts(spec.AllowHeaders), ExposeHeaders: texts(spec.ExposeHeaders),
		MaxAge: time.Duration(spec.MaxAge) * time.Second, Credentials: ptr.Deref(spec.AllowCredentials, false),
	}
	for _, origin := range spec.AllowOrigins {
		cors.Origins = append(cors.Origins, route.Text{Is: route.Exact, Value: string(origin)})
	}
	return cors
}

func texts[T ~string](values []T) (converted []string) {
	for _, value := range values {
		converted = append(converted, string(value))
	}
	return converted
}
