package l7

import (
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"cluster.local/proa/internal/mesh/access"
	"cluster.local/proa/internal/mesh/http1"
	"cluster.local/proa/internal/mesh/trace"
)

// handle answers a request whose Path is still its whole target.
func (c *connection) handle(r *request) response {
	answer := c.decide(r)
	if r.rule != nil {
		answer = r.filter(&r.rule.filters, r.toBackend)
		answer.header = append(answer.header, r.verdict.Header...)
	}
	return answer
}

// decide judges a request and sets its rule, or else returns the refusal.
func (c *connection) decide(r *request) response {
	now := c.current()
	r.HTTP, r.chain, r.rule = true, now.chain, nil
	kind := r.Header.Get("Content-Type")
	r.grpc = r.http2 && (kind == "application/grpc" || strings.HasPrefix(kind, "application/grpc+"))
	if r.chain == nil {
		return r.answer(http.StatusMisdirectedRequest, "NR", "the listener has changed; connect again")
	}
	if r.Method == http.MethodConnect {
		return r.answer(http.StatusMethodNotAllowed, "NR", "CONNECT is not served")
	}
	if why := r.normalize(); why != "" {
		return r.answer(http.StatusBadRequest, "DPE", why)
	}
	hostname := access.Hostname(r.Host)
	if c.tls != nil && hostname != c.serverName {
		if owner := now.table.choose(c.Destination, hostname); owner != nil && owner != r.chain {
			return r.answer(http.StatusMisdirectedRequest, "NR", "this host is served under another server name")
		}
	}
	r.identify(now.table)
	if r.verdict = r.chain.policy.Judge(r.ctx, &r.Request); r.verdict.Status != 0 {
		return r.refusal()
	}
	if r.upgrade != "" {
		r.admitted = new(r.Request)
		r.admitted.Header = slices.Clone(r.Header)
	}
	rules := r.chain.rulesFor(hostname)
	for i := range rules {
		if rules[i].matches(r) {
			r.rule = &rules[i]
			return response{}
		}
	}
	return r.answer(http.StatusNotFound, "NR", "")
}

// normalize splits the target and normalises its path, or says why it cannot.
func (r *request) normalize() (why string) {
	target := r.Path
	if scheme, rest, absolute := strings.Cut(target, "://"); absolute && (strings.EqualFold(scheme, "http") || strings.EqualFold(scheme, "https")) {
		end := strings.IndexAny(rest+"/", "/?")
		r.Host, target = rest[:end], "/"+strings.TrimPrefix(rest[end:], "/")
	}
	if !http1.IsToken(r.Method) || !http1.IsTarget(target) || !httpguts.ValidHostHeader(r.Host) {
		return "the method, host or target has a forbidden character"
	}
	// Some servers read "delete" as DELETE, which a rule on methods would miss.
	if r.chain.policy != nil && r.Method != strings.ToUpper(r.Method) {
		return "the method is not in upper case"
	}
	path, query, _ := strings.Cut(target, "?")
	path, err := access.NormalizePath(path)
	if err != nil {
		return err.Error()
	}
	r.Path, r.Query = path, query
	return ""
}

// identify replaces what the client says about itself with what the proxy knows.
func (r *request) identify(t *table) {
	forwardedFor := r.Header.Get("X-Forwarded-For")
	r.Header = slices.DeleteFunc(r.Header, func(f http1.Field) bool { return f.Is("Expect") || reserved(f.Name, !t.behindMesh) })
	if r.conn.certificate != "" {
		r.Header.Add("X-Forwarded-Client-Cert", r.conn.certificate)
	}
	if !t.behindMesh {
		if forwardedFor != "" {
			forwardedFor += ","
		}
		r.Header.Add("X-Forwarded-For", forwardedFor+r.conn.sourceIP)
		r.Header.Add("X-Forwarded-Proto", r.scheme())
	}
	if _, ok := r.Header.Lookup("X-Request-Id"); !ok && !t.guard {
		r.Header.Add("X-Request-Id", requestID())
	}
	if tracing := r.chain.reporter.Tracing; tracing != nil {
		r.span = trace.Continue(r.Header.Get("Traceparent"), tracing.Percent)
		r.Header.Set("Traceparent", r.span.Traceparent())
	}
}

// reserved reports whether only a proxy may set a header, in any spelling. The
// edge also distrusts what a gateway tells the proxies behind it.
func reserved(name string, edge bool) bool {
	if len(name) < len("x-istio-") || name[0] != 'x' && name[0] != 'X' {
		return false
	}
	switch name = strings.ReplaceAll(strings.ToLower(name), "_", "-"); {
	case name == "x-forwarded-client-cert", strings.HasPrefix(name, "x-envoy-peer-"), strings.HasPrefix(name, "x-istio-"):
		return true
	case name == "x-forwarded-for", name == "x-forwarded-proto", strings.HasPrefix(name, "x-envoy-"):
		return edge
	}
	return false
}

// safeTrailer is the request's trailer, which some servers merge into its header.
func (r *request) safeTrailer() http1.Header {
	return slices.DeleteFunc(slices.Clone(r.trailer()), func(f http1.Field) bool { return reserved(f.Name, true) })
}

// requestID is a version 4 UUID.
func requestID() string {
	var raw [16]byte
	binary.BigEndian.PutUint64(raw[:], rand.Uint64()&^0xf000|0x4000)
	binary.BigEndian.PutUint64(raw[8:], rand.Uint64()>>2|1<<63)
	text := make([]byte, 0, 37)
	for _, group := range [...][]byte{raw[:4], raw[4:6], raw[6:8], raw[8:10], raw[10:]} {
		text = append(hex.AppendEncode(text, group), '-')
	}
	return string(text[:36])
}

func (r *request) refusal() response {
	answer := r.answer(r.verdict.Status, "", r.verdict.Body)
	if _, typed := r.verdict.Header.Lookup("Content-Type"); typed && !r.grpc {
		answer.header = nil
	}
	answer.header = append(answer.header, r.verdict.Header...)
	return answer
}

// toBackend runs after the rule's filters, and applies the backend's.
func (r *request) toBackend(mirrors []mirror) response {
	if answer, aborted := r.injectFault(); aborted {
		return answer
	}
	b := r.rule.backends.pick()
	r.cluster = r.conn.clusterOf(b)
	if b == nil {
		return r.answer(http.StatusInternalServerError, "NC", errNoBackend.Error())
	}
	return r.filter(&b.filters, func(more []mirror) response {
		if r.cluster == nil {
			return r.answer(http.StatusInternalServerError, "NC", errNoBackend.Error())
		}
		return r.forward(append(mirrors, more...))
	})
}
