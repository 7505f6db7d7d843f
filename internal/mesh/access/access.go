// Package access judges requests by Istio's request authentication and authorization.
//
// It fails closed. A condition that cannot be judged, because its key is
// unknown, its value is malformed or the connection is not HTTP, holds in a rule
// that refuses and fails in a rule that admits. A token that cannot be verified
// is invalid, and an authorizer that cannot be asked refuses.
package access

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	"cluster.local/proa/internal/mesh/http1"
	"cluster.local/proa/internal/mesh/route"
)

// Request is what a policy can see.
type Request struct {
	Source, Destination netip.AddrPort
	// Identity is the client's SPIFFE ID, if it has proved one.
	Identity   string
	ServerName string

	// HTTP says that the rest is set. Judging may change Header and Query.
	HTTP                      bool
	Method, Host, Path, Query string
	Header                    http1.Header
	// Claims are set by judging, from a valid token.
	Claims Claims
}

// Verdict is a policy's answer.
type Verdict struct {
	// Status is 0 to admit the request, or else that of the refusal.
	Status int
	Body   string
	// Header goes to the client, whichever the answer.
	Header http1.Header
	// Policy names the one that refused. Audit names one that matched, and
	// DryRun says what would have happened with the dry-run policies in force.
	Policy, Audit, DryRun string
}

// Services reaches key sets and authorizers. The policies of one proxy share
// it, so keys outlive a change of policy.
type Services struct {
	client *http.Client
	grpc   *http.Transport
	mu     sync.Mutex
	keys   map[keySource]*remoteKeys
}

// NewServices returns Services that connect with dial, or directly if it is nil.
func NewServices(dial func(ctx context.Context, network, address string) (net.Conn, error)) *Services {
	http2 := &http.Transport{DialContext: dial, IdleConnTimeout: time.Minute, Protocols: new(http.Protocols)}
	http2.Protocols.SetUnencryptedHTTP2(true)
	return &Services{keys: map[keySource]*remoteKeys{}, grpc: http2, client: &http.Client{
		Transport:     &http.Transport{DialContext: dial, IdleConnTimeout: time.Minute, MaxIdleConnsPerHost: 64, DisableCompression: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// Policy is a route.Policy, ready to judge. Nil admits everything.
type Policy struct {
	services       *Services
	issuers        []issuer
	authorizations []authorization
	dryRuns        bool
}

// Compile prepares a policy.
func Compile(spec route.Policy, services *Services) *Policy {
	if len(spec.Issuers)+len(spec.Authorizations) == 0 {
		return nil
	}
	p := &Policy{services: services}
	for _, i := range spec.Issuers {
		p.issuers = append(p.issuers, compileIssuer(i, services))
	}
	for _, a := range spec.Authorizations {
		p.authorizations = append(p.authorizations, compileAuthorization(a))
		p.dryRuns = p.dryRuns || a.DryRun
	}
	return p
}

// Judge authenticates and authorizes a request.
func (p *Policy) Judge(ctx context.Context, r *Request) (v Verdict) {
	if p == nil {
		return v
	}
	if r.HTTP {
		if v = p.authenticate(ctx, r); v.Status != 0 {
			return v
		}
	} else if slices.ContainsFunc(p.issuers, func(i issuer) bool { return i.Required }) {
		return unauthenticated("Jwt is missing")
	}
	if v = p.consult(ctx, r); v.Status != 0 {
		return v
	}
	if i := slices.IndexFunc(p.authorizations, func(a authorization) bool { return a.Action == route.Audit && a.matches(r) }); i >= 0 {
		v.Audit = p.authorizations[i].Name
	}
	if p.dryRuns {
		v.DryRun = "allow"
		if name, refused := p.refuses(r, true); refused {
			v.DryRun = "deny:" + name
		}
	}
	if name, refused := p.refuses(r, false); refused {
		v.Status, v.Body, v.Policy = http.StatusForbidden, "RBAC: access denied", name
	}
	return v
}

// Admits applies the ALLOW and DENY policies alone, to a request that has been judged before.
func (p *Policy) Admits(r *Request) bool {
	if p == nil {
		return true
	}
	_, refused := p.refuses(r, false)
	return !refused
}

// refuses judges the request under each reading of its path, since the proxy
// cannot know which the application will take.
func (p *Policy) refuses(r *Request, dryRun bool) (name string, refused bool) {
	if name, refused = p.refusesAsWritten(r, dryRun); refused {
		return name, true
	}
	if other := r.loosely(); other != nil {
		return p.refusesAsWritten(other, dryRun)
	}
	return "", false
}

func (p *Policy) refusesAsWritten(r *Request, dryRun bool) (name string, refused bool) {
	var guarded, allowed bool
	for i := range p.authorizations {
		switch a := &p.authorizations[i]; {
		case a.DryRun && !dryRun, a.Action == route.Audit, a.Action == route.Custom:
		case a.Action == route.Allow:
			guarded, allowed = true, allowed || a.matches(r)
		case a.matches(r):
			return a.Name, true
		}
	}
	return "none", guarded && !allowed
}

// loosely returns the request as a lenient server reads it, if that differs.
func (r *Request) loosely() *Request {
	path := loosePath(r.Path)
	if path == r.Path {
		return nil
	}
	other := *r
	other.Path = path
	return &other
}
