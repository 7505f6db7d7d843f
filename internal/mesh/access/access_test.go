package access

import (
	"cmp"
	"crypto/ed25519"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"cluster.local/proa/internal/mesh/http1"
	"cluster.local/proa/internal/mesh/route"
)

func sample(path string) *Request {
	return &Request{
		Source: netip.MustParseAddrPort("10.0.0.1:1"), Destination: netip.MustParseAddrPort("10.0.0.2:80"), Identity: "spiffe://td/ns/shop/sa/web",
		HTTP: true, Method: "GET", Host: "Shop.test:80", Path: path, Header: http1.Header{{Name: "A", Value: "1"}, {Name: "a", Value: "2"}},
	}
}

func when(action route.Action, key, value string) route.Authorization {
	return route.Authorization{Name: "p", Action: action, Rules: []route.AccessRule{{When: route.Conditions{{Key: key, Values: []string{value}}}}}}
}

func judge(t *testing.T, r *Request, all ...route.Authorization) Verdict {
	return Compile(route.Policy{Authorizations: all}, NewServices(nil)).Judge(t.Context(), r)
}

func TestConditions(t *testing.T) {
	for _, c := range []struct {
		key, value, path string
		allows, denies   bool
	}{
		{"source.principal", "*/sa/web", "", true, true},
		{"source.namespace", "other", "", false, false},
		{"source.serviceAccount", "shop/web", "", true, true},
		{route.KeyTrustDomain, "td", "", true, true},
		{"remote.ip", "10.0.0.0/24", "", true, true},
		{"destination.ip", "10.0.0.1", "", false, false},
		{route.KeyHost, "shop.TEST", "", true, true},
		{"request.headers[a]", "2", "", true, true},
		{"request.auth.principal", "*", "", false, false},
		{route.KeyPath, "/a/{*}/c/{**}", "/a/b/c/d/e", true, true},
		{route.KeyPath, "/a/{*}", "/a/b/c", false, false},
		// What cannot be judged, or can be read in two ways, refuses.
		{"experimental.envoy.filters.x", "1", "", false, true},
		{"destination.port", "http", "", false, true},
		{route.KeyPath, "/admin", "//admin;x", false, true},
		{route.KeyPath, "/public/*", "/public/..%2Fadmin", false, true},
	} {
		r := sample(cmp.Or(c.path, "/"))
		allows, denies := judge(t, r, when(route.Allow, c.key, c.value)).Status == 0, judge(t, r, when(route.Deny, c.key, c.value)).Status != 0
		if allows != c.allows || denies != c.denies {
			t.Errorf("%+v: allows %t, denies %t", c, allows, denies)
		}
	}
}

func TestActions(t *testing.T) {
	dry := when(route.Deny, route.KeyMethod, "GET")
	dry.DryRun = true
	if v := judge(t, sample("/"), dry, when(route.Audit, route.KeyMethod, "GET")); v.Status != 0 || v.DryRun != "deny:p" || v.Audit != "p" {
		t.Errorf("dry run and audit: %+v", v)
	}
	custom := when(route.Custom, route.KeyMethod, "GET")
	for provider, want := range map[*route.Provider]int{nil: 403, {Address: "127.0.0.1:0"}: 403, {Address: "127.0.0.1:0", FailOpen: true}: 0} {
		if custom.Provider = provider; judge(t, sample("/"), custom).Status != want {
			t.Errorf("provider %+v: want %d", provider, want)
		}
	}
}

func TestNormalizePath(t *testing.T) {
	for path, want := range map[string]string{
		"/a/./b/../c": "/a/c", "/../..": "/", `/a\b`: "/a/b", "/%61%2fb%252e": "/a%2Fb%252e", "/a/%2e%2e/b/.": "/b/", "//.a": "//.a",
		"/%00": "", "/%2": "", "/%zz": "", "/a#b": "", "a": "",
	} {
		if got, err := NormalizePath(path); got != want || (err != nil) != (want == "") {
			t.Errorf("%q: got %q, %v, want %q", path, got, err, want)
		}
	}
}

func TestTokens(t *testing.T) {
	public, private, _ := ed25519.GenerateKey(nil)
	keys := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"keys": [{"kty": "OKP", "x": %q}]}`, base64.RawURLEncoding.EncodeToString(public))
	}))
	defer keys.Close()
	policy := Compile(route.Policy{
		Issuers:        []route.Issuer{{Name: "shop", Audiences: []string{"web"}, JWKSURI: keys.URL}, {Name: "away", JWKSURI: "http://127.0.0.1:0"}},
		Authorizations: []route.Authorization{when(route.Allow, "request.auth.claims[scope]", "write")},
	}, NewServices(nil))
	claims := func(issuer, audience string, life time.Duration) jwt.MapClaims {
		return jwt.MapClaims{"iss": issuer, "aud": audience, "exp": time.Now().Add(life).Unix(), "scope": "read write"}
	}
	sign := func(c jwt.MapClaims) string {
		token, _ := jwt.NewWithClaims(jwt.SigningMethodEdDSA, c).SignedString(private)
		return token
	}
	good := claims("shop", "web", time.Hour)
	unsigned, _ := jwt.NewWithClaims(jwt.SigningMethodNone, good).SignedString(jwt.UnsafeAllowNoneSignatureType)
	confused, _ := jwt.NewWithClaims(jwt.SigningMethodHS256, good).SignedString([]byte(public))
	for token, want := range map[string]string{
		sign(good): "0 ", "": "403 RBAC", "junk": "401 Jwt is not in", unsigned: "401 Jwt verification", confused: "401 Jwt verification",
		sign(claims("shop", "web", -time.Hour)): "401 Jwt is expired", sign(claims("shop", "db", time.Hour)): "401 Audiences",
		sign(claims("other", "web", time.Hour)): "401 Jwt issuer", sign(claims("away", "web", time.Hour)): "401 Jwks",
	} {
		r := sample("/")
		if token != "" {
			r.Header.Add("Authorization", "Bearer "+token)
		}
		if v := policy.Judge(t.Context(), r); !strings.HasPrefix(fmt.Sprint(v.Status, " ", v.Body), want) {
			t.Errorf("got %d %s, want %s", v.Status, v.Body, want)
		}
	}
}
