package access

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"cluster.local/proa/internal/mesh/http1"
	"cluster.local/proa/internal/mesh/route"
)

const clockSkew = time.Minute

// Claims is the payload of a verified token.
type Claims map[string]json.RawMessage

// Values returns a claim's text, or that of its elements. A nested claim is
// named "a.b", or "[a][b]" where its names hold dots.
func (c Claims) Values(name string) []string {
	path := strings.Split(name, ".")
	if strings.HasPrefix(name, "[") {
		path = strings.Split(strings.Trim(name, "[]"), "][")
	}
	raw := c[path[0]]
	for _, step := range path[1:] {
		var inner Claims
		if json.Unmarshal(raw, &inner) != nil {
			return nil
		}
		raw = inner[step]
	}
	var list []json.RawMessage
	if json.Unmarshal(raw, &list) != nil {
		list = []json.RawMessage{raw}
	}
	var values []string
	for _, item := range list {
		var text string
		if json.Unmarshal(item, &text) == nil {
			values = append(values, text)
		} else if len(item) > 0 && item[0] != '{' && item[0] != '[' {
			values = append(values, string(item))
		}
	}
	return values
}

func (c Claims) principal() string {
	if c == nil {
		return ""
	}
	return strings.Join(c.Values("iss"), "") + "/" + strings.Join(c.Values("sub"), "")
}

type issuer struct {
	route.Issuer
	parser *jwt.Parser
	keys   func(ctx context.Context, id string) ([]key, error)
}

func compileIssuer(spec route.Issuer, services *Services) issuer {
	if len(spec.Headers)+len(spec.Params)+len(spec.Cookies) == 0 {
		spec.Headers, spec.Params = []route.Header{{Name: "Authorization", Value: "Bearer "}}, []string{"access_token"}
	}
	options := []jwt.ParserOption{jwt.WithLeeway(clockSkew), jwt.WithIssuer(spec.Name)}
	if len(spec.Audiences) > 0 {
		options = append(options, jwt.WithAudience(spec.Audiences...))
	}
	i := issuer{Issuer: spec, parser: jwt.NewParser(options...)}
	if spec.JWKS == "" {
		i.keys = services.remote(keySource{spec.Name, spec.JWKSURI, cmp.Or(spec.Timeout, 5*time.Second)}).get
		return i
	}
	keys, err := parseKeys([]byte(spec.JWKS))
	i.keys = func(context.Context, string) ([]key, error) { return keys, err }
	return i
}

// tokens returns what the request holds in the issuer's places.
func (i *issuer) tokens(r *Request) (found []string) {
	for _, place := range i.Headers {
		for value := range r.Header.Values(place.Name) {
			if n := len(place.Value); len(value) >= n && strings.EqualFold(value[:n], place.Value) {
				found = append(found, strings.TrimSpace(value[n:]))
			}
		}
	}
	if r.Query != "" {
		query, _ := url.ParseQuery(r.Query)
		for _, name := range i.Params {
			found = append(found, query[name]...)
		}
	}
	for _, name := range i.Cookies {
		if value, ok := r.Header.Cookie(name); ok {
			found = append(found, value)
		}
	}
	return found
}

// authenticate requires every token in the request to be valid for an issuer that looks where it is.
func (p *Policy) authenticate(ctx context.Context, r *Request) Verdict {
	const maxTokens = 8
	for _, i := range p.issuers {
		r.Header.DelLike(i.PayloadHeader)
		for _, h := range i.ClaimHeaders {
			r.Header.DelLike(h.Name)
		}
	}
	var tokens []string
	var missing bool
	candidates := map[string][]*issuer{}
	for n := range p.issuers {
		i, found := &p.issuers[n], p.issuers[n].tokens(r)
		missing = missing || i.Required && !slices.ContainsFunc(found[:min(len(found), maxTokens)], func(token string) bool { return i.verify(ctx, token) == nil })
		for _, token := range found {
			if candidates[token] == nil {
				tokens = append(tokens, token)
			}
			candidates[token] = append(candidates[token], i)
		}
	}
	if len(tokens) > maxTokens {
		return unauthenticated("Too many tokens")
	}
	for _, token := range tokens {
		if why := accept(ctx, r, token, candidates[token]); why != "" {
			return unauthenticated(why)
		}
	}
	if missing {
		return unauthenticated("Jwt is missing")
	}
	return Verdict{}
}

func unauthenticated(why string) Verdict {
	return Verdict{Status: http.StatusUnauthorized, Body: why, Header: http1.Header{{Name: "WWW-Authenticate", Value: `Bearer error="invalid_token"`}}}
}

// accept verifies one token and records it in the request, or says in Istio's words why not.
func accept(ctx context.Context, r *Request, token string, issuers []*issuer) (why string) {
	var unverified jwt.RegisteredClaims
	if _, _, err := issuers[0].parser.ParseUnverified(token, &unverified); err != nil {
		return "Jwt is not in the form of Header.Payload.Signature with two dots and 3 sections"
	}
	why = "Jwt issuer is not configured"
	for _, i := range issuers {
		if i.Name != "" && i.Name != unverified.Issuer {
			continue
		}
		switch err := i.verify(ctx, token); {
		case err == nil && i.record(r, token) == nil:
			return ""
		case errors.Is(err, errNoKeys):
			why = "Jwks remote fetch is failed"
		case errors.Is(err, jwt.ErrTokenExpired):
			why = "Jwt is expired"
		case errors.Is(err, jwt.ErrTokenNotValidYet):
			why = "Jwt not yet valid"
		case errors.Is(err, jwt.ErrTokenInvalidAudience):
			why = "Audiences in Jwt are not allowed"
		default:
			why = "Jwt verification fails"
		}
	}
	return why
}

func (i *issuer) verify(ctx context.Context, token string) error {
	_, err := i.parser.ParseWithClaims(token, &jwt.RegisteredClaims{}, func(t *jwt.Token) (any, error) {
		id, _ := t.Header["kid"].(string)
		keys, err := i.keys(ctx, id)
		var set jwt.VerificationKeySet
		for _, k := range keys {
			// The library refuses a key whose type is not the algorithm's.
			if (id == "" || k.id == "" || k.id == id) && (k.algorithm == "" || k.algorithm == t.Method.Alg()) {
				set.Keys = append(set.Keys, k.value)
			}
		}
		return set, err
	})
	return err
}

// record gives the request a verified token's claims, and the headers made from them.
func (i *issuer) record(r *Request, token string) error {
	payload := strings.Split(token, ".")[1]
	var claims Claims
	raw, err := i.parser.DecodeSegment(payload)
	if err == nil {
		err = json.Unmarshal(raw, &claims)
	}
	if err != nil {
		return err
	}
	if !i.Forward {
		i.strip(r, token)
	}
	if i.PayloadHeader != "" {
		r.Header.Set(i.PayloadHeader, payload)
	}
	for _, h := range i.ClaimHeaders {
		if values := claims.Values(h.Value); len(values) > 0 {
			r.Header.Set(h.Name, strings.Join(values, ","))
		}
	}
	for _, name := range append([]string{"scope", "permission"}, i.SpaceDelimited...) {
		var text string
		if json.Unmarshal(claims[name], &text) == nil {
			claims[name], _ = json.Marshal(strings.Fields(text))
		}
	}
	if r.Claims == nil {
		r.Claims = claims
	}
	return nil
}

func (i *issuer) strip(r *Request, token string) {
	for _, place := range i.Headers {
		r.Header = slices.DeleteFunc(r.Header, func(f http1.Field) bool { return f.Is(place.Name) && strings.HasSuffix(f.Value, token) })
	}
	r.Query = strings.Join(slices.DeleteFunc(strings.Split(r.Query, "&"), func(pair string) bool {
		name, value, _ := strings.Cut(pair, "=")
		return value == token && slices.Contains(i.Params, name)
	}), "&")
}
