package authn

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
)

func TestAChainIsVerifiedOnceUntilAnyOfItExpires(t *testing.T) {
	valid, expired := &x509.Certificate{NotAfter: time.Now().Add(time.Hour)}, &x509.Certificate{NotAfter: time.Now().Add(-time.Hour)}
	for name, test := range map[string]struct {
		chain []*x509.Certificate
		want  int
	}{
		"alone":                       {[]*x509.Certificate{valid}, 1},
		"with its issuer, as OpenSSL": {[]*x509.Certificate{valid, valid}, 1},
		"expired since":               {[]*x509.Certificate{expired, valid}, 3},
		"its issuer expired since":    {[]*x509.Certificate{valid, expired}, 3},
	} {
		verified := 0
		authenticate := oncePerConnection(authenticator.RequestFunc(func(*http.Request) (*authenticator.Response, bool, error) {
			verified++
			return &authenticator.Response{User: &user.DefaultInfo{Name: "admin"}}, true, nil
		}))
		req := httptest.NewRequestWithContext(WithConnection(t.Context(), nil), http.MethodGet, "/", nil)
		req.TLS = &tls.ConnectionState{PeerCertificates: test.chain}
		for range 3 {
			if response, ok, err := authenticate(req); !ok || response.User.GetName() != "admin" {
				t.Fatalf("%s: got %v, %v", name, response, err)
			}
		}
		if verified != test.want {
			t.Errorf("%s: verified %d times, want %d", name, verified, test.want)
		}
	}
}
