package l7

import (
	"bytes"
	"cmp"
	"math/rand/v2"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"cluster.local/proa/internal/mesh/access"
	"cluster.local/proa/internal/mesh/http1"
	"cluster.local/proa/internal/mesh/route"
)

// filter applies filters to a request, and to the response from them or from next.
func (r *request) filter(f *filters, next func([]mirror) response) (answer response) {
	var origin string
	var preflight bool
	if f.CORS != nil {
		origin, preflight = f.allowedOrigin(r), isPreflight(r)
	}
	switch {
	case preflight && (origin != "" || !f.CORS.ForwardUnmatched):
		answer = r.preflight(f.CORS, origin)
	case f.Redirect != nil:
		answer = r.redirect(f)
	case f.Respond != nil:
		answer = response{status: f.Respond.Status, length: int64(len(f.Respond.Body)), body: bytes.NewReader(f.Respond.Body)}
		answer.header.Add("Content-Type", "text/plain")
	default:
		r.rewrite(f)
		answer = next(f.chooseMirrors())
	}
	if f.CORS != nil {
		markCORS(&answer.header, f.CORS, origin)
	}
	change(&answer.header, &f.ResponseHeaders)
	return answer
}

func (r *request) rewrite(f *filters) {
	change(&r.Header, &f.RequestHeaders)
	for _, h := range f.RequestHeaders.Set {
		if strings.EqualFold(h.Name, "Host") || h.Name == ":authority" {
			r.Host = h.Value
		}
	}
	if f.Rewrite != nil {
		r.Host, r.Path = cmp.Or(f.Rewrite.Host, r.Host), r.changePath(f.Rewrite.Path, f.pattern)
	}
}

func change(header *http1.Header, changes *route.HeaderChanges) {
	for _, name := range changes.Remove {
		header.Del(name)
	}
	for _, h := range changes.Set {
		header.Set(h.Name, h.Value)
	}
	for _, h := range changes.Add {
		header.Add(h.Name, h.Value)
	}
}

func (r *request) changePath(to route.PathChange, pattern *regexp.Regexp) string {
	path, matched := r.Path, r.rule.Match.Path
	switch {
	case to.Full != "":
		path = to.Full
	case pattern != nil:
		path = pattern.ReplaceAllString(path, template(to.Substitution))
	case to.Prefix == nil:
	case matched.Is == route.PathPrefix:
		path = strings.TrimRight(*to.Prefix, "/") + path[min(len(path), len(strings.TrimRight(matched.Value, "/"))):]
	case matched.Is == route.Prefix:
		path = *to.Prefix + path[min(len(path), len(matched.Value)):]
	case matched.Is == route.Any:
		path = *to.Prefix + path[1:]
	default:
		path = *to.Prefix
	}
	if !strings.HasPrefix(path, "/") {
		path = "/" + path
	}
	return path
}

// template turns RE2's \1 into the ${1} of Go's regexp.
func template(substitution string) string {
	substitution = strings.ReplaceAll(substitution, "$", "$$")
	for digit := '0'; digit <= '9'; digit++ {
		substitution = strings.ReplaceAll(substitution, `\`+string(digit), "${"+string(digit)+"}")
	}
	return substitution
}

func (r *request) redirect(f *filters) response {
	to := f.Redirect
	scheme, port := cmp.Or(to.Scheme, r.scheme()), to.Port
	if port == 0 && to.Scheme == "" && !to.DefaultPort {
		port = cmp.Or(r.chain.Port, r.Destination.Port())
	}
	host := net.JoinHostPort(cmp.Or(to.Host, access.Hostname(r.Host)), strconv.Itoa(int(port)))
	if port == 0 || scheme == "http" && port == 80 || scheme == "https" && port == 443 {
		host = host[:strings.LastIndexByte(host, ':')]
	}
	location := scheme + "://" + host + r.changePath(to.Path, f.pattern)
	if r.Query != "" && !strings.Contains(location, "?") {
		location += "?" + r.Query
	}
	return response{status: cmp.Or(to.Status, http.StatusFound), header: http1.Header{{Name: "Location", Value: location}}}
}

func (r *request) injectFault() (answer response, aborted bool) {
	const text = "fault filter abort"
	fault := r.rule.Fault
	switch {
	case fault == nil:
		return answer, false
	case chance(fault.DelayPercent) && !r.pause(fault.Delay):
		return r.failure(errGone), true
	case !chance(fault.AbortPercent):
		return answer, false
	case fault.GRPCStatus != 0:
		return r.answerGRPC(fault.GRPCStatus, "FI", text), true
	}
	return r.answer(cmp.Or(fault.Status, http.StatusOK), "FI", text), true
}

func chance(percent float64) bool { return rand.Float64()*100 < percent }

// pause reports false if the request ended first.
func (r *request) pause(d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-r.ctx.Done():
		return false
	}
}
