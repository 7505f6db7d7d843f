package l7

import (
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"cluster.local/proa/internal/mesh/http1"
	"cluster.local/proa/internal/mesh/route"
)

func (c *compiler) origin(t route.Text) func(string) bool {
	if t.Is == route.Exact && strings.Contains(t.Value, "*") {
		t = route.Text{Is: route.Regex, Value: strings.ReplaceAll(regexp.QuoteMeta(t.Value), `\*`, ".+")}
	}
	return c.text(t)
}

// allowedOrigin returns the request's origin, or "" if it has none that is allowed.
func (f *filters) allowedOrigin(r *request) string {
	origin := r.Header.Get("Origin")
	if slices.ContainsFunc(f.origins, func(allows func(string) bool) bool { return allows(origin) }) {
		return origin
	}
	return ""
}

func isPreflight(r *request) bool {
	return r.Method == http.MethodOptions && r.Header.Get("Origin") != "" && r.Header.Get("Access-Control-Request-Method") != ""
}

func (r *request) preflight(cors *route.CORS, origin string) response {
	answer := response{status: http.StatusOK}
	if origin == "" {
		return answer
	}
	// Browsers take * literally in a request with credentials, so repeat what was asked.
	allow := func(name string, allowed []string, asked string) {
		value := strings.Join(allowed, ", ")
		if slices.Contains(allowed, "*") {
			value = r.Header.Get(asked)
		}
		if value != "" {
			answer.header.Add(name, value)
		}
	}
	allow("Access-Control-Allow-Methods", cors.Methods, "Access-Control-Request-Method")
	allow("Access-Control-Allow-Headers", cors.Headers, "Access-Control-Request-Headers")
	if cors.MaxAge > 0 {
		answer.header.Add("Access-Control-Max-Age", strconv.Itoa(int(cors.MaxAge.Seconds())))
	}
	return answer
}

func markCORS(header *http1.Header, cors *route.CORS, origin string) {
	header.Add("Vary", "Origin")
	if origin == "" {
		return
	}
	header.Set("Access-Control-Allow-Origin", origin)
	header.Del("Access-Control-Allow-Credentials")
	if cors.Credentials {
		header.Add("Access-Control-Allow-Credentials", "true")
	}
	if len(cors.ExposeHeaders) > 0 {
		header.Set("Access-Control-Expose-Headers", strings.Join(cors.ExposeHeaders, ", "))
	}
}
