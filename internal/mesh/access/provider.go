package access

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"cluster.local/proa/internal/mesh/http1"
	"cluster.local/proa/internal/mesh/route"
)

// consult asks the authorizer of each CUSTOM policy that matches, once each.
func (p *Policy) consult(ctx context.Context, r *Request) (v Verdict) {
	var asked []string
	for i := range p.authorizations {
		a := &p.authorizations[i]
		if a.Action != route.Custom || a.DryRun {
			continue
		}
		if loose := r.loosely(); !a.matches(r) && (loose == nil || !a.matches(loose)) {
			continue
		}
		if a.Provider == nil || !r.HTTP {
			return Verdict{Status: http.StatusForbidden, Body: "RBAC: access denied", Policy: a.Name}
		}
		if name := a.Provider.Address + a.Provider.PathPrefix; !slices.Contains(asked, name) {
			asked = append(asked, name)
			answer := p.services.ask(ctx, a.Provider, r)
			if answer.Status != 0 {
				answer.Policy = a.Name
				return answer
			}
			v.Header = append(v.Header, answer.Header...)
		}
	}
	return v
}

// ask follows Envoy's protocol: the check is the request itself, without its body.
func (s *Services) ask(ctx context.Context, provider *route.Provider, r *Request) Verdict {
	var failed Verdict
	if !provider.FailOpen {
		failed.Status = cmp.Or(provider.StatusOnError, http.StatusForbidden)
	}
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(provider.Timeout, 10*time.Minute))
	defer cancel()
	if provider.GRPC {
		verdict, err := s.check(ctx, provider.Address, r)
		if err != nil {
			return failed
		}
		return verdict
	}
	check, err := http.NewRequestWithContext(ctx, r.Method, "http://"+provider.Address+provider.PathPrefix+r.Path, nil)
	if err != nil {
		return Verdict{Status: http.StatusForbidden}
	}
	check.Host, check.URL.RawQuery = r.Host, r.Query
	for _, f := range r.Header {
		if f.Is("Authorization") || f.Is("X-Forwarded-Client-Cert") || listed(provider.CheckHeaders, f.Name) {
			check.Header.Add(f.Name, f.Value)
		}
	}
	for _, h := range provider.ExtraHeaders {
		check.Header.Set(h.Name, h.Value)
	}
	// What the authorizer may vouch for, the client may not.
	r.Header = slices.DeleteFunc(r.Header, func(f http1.Field) bool {
		return !f.Is("Authorization") && listed(provider.UpstreamOnAllow, strings.ReplaceAll(f.Name, "_", "-"))
	})
	answer, err := s.client.Do(check)
	if err != nil {
		return failed
	}
	defer answer.Body.Close()
	body, err := io.ReadAll(io.LimitReader(answer.Body, maxDocument))
	switch {
	case err != nil, answer.StatusCode >= http.StatusInternalServerError:
		return failed
	case answer.StatusCode != http.StatusOK:
		names := []string{"*"}
		if len(provider.DownstreamOnDeny) > 0 {
			names = append([]string{"www-authenticate", "location"}, provider.DownstreamOnDeny...)
		}
		return Verdict{Status: answer.StatusCode, Body: string(body), Header: pick(answer.Header, names)}
	}
	vouched := pick(answer.Header, provider.UpstreamOnAllow)
	for _, f := range vouched {
		r.Header.Del(f.Name)
	}
	r.Header = append(r.Header, vouched...)
	return Verdict{Header: pick(answer.Header, provider.DownstreamOnAllow)}
}

func pick(from http.Header, patterns []string) (picked http1.Header) {
	for name, values := range from {
		if listed(patterns, name) {
			for _, value := range values {
				picked.Add(name, value)
			}
		}
	}
	return picked
}

func listed(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return wildcard(strings.ToLower(pattern), strings.ToLower(name)) })
}
