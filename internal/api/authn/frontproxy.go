package authn

import (
	"crypto/tls"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/request/headerrequest"
	x509request "k8s.io/apiserver/pkg/authentication/request/x509"

	"cluster.local/proa/internal/pki"
)

const (
	proxyName = "front-proxy-client"

	userHeader  = "X-Remote-User"
	uidHeader   = "X-Remote-Uid"
	groupHeader = "X-Remote-Group"
	extraPrefix = "X-Remote-Extra-"
)

// A FrontProxy may name the user of a request in headers. It has an authority of
// its own, so that no certificate which the cluster signs can pass for it.
type FrontProxy struct{ CA *pki.Authority }

// Certificate issues what the proxy shows to the servers behind it.
func (p FrontProxy) Certificate() (tls.Certificate, error) {
	return p.CA.Issue(pki.Subject{Name: proxyName})
}

func (p FrontProxy) authenticator() authenticator.RequestFunc {
	type only = headerrequest.StaticStringSlice
	verified := headerrequest.NewDynamicVerifyOptionsSecure(x509request.StaticVerifierFn(clientsOf(p.CA)),
		only{proxyName}, only{userHeader}, only{uidHeader}, only{groupHeader}, only{extraPrefix})
	return func(req *http.Request) (*authenticator.Response, bool, error) {
		if req.Header.Get(userHeader) == "" {
			return nil, false, nil
		}
		return verified.AuthenticateRequest(req)
	}
}

// Notice returns the ConfigMap that tells extension servers whom to trust.
func (p FrontProxy) Notice(clients *pki.Authority) *corev1.ConfigMap {
	list := func(only string) string { return fmt.Sprintf("[%q]", only) }
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "extension-apiserver-authentication"},
		Data: map[string]string{
			"client-ca-file":                     string(clients.CertPEM()),
			"requestheader-client-ca-file":       string(p.CA.CertPEM()),
			"requestheader-allowed-names":        list(proxyName),
			"requestheader-username-headers":     list(userHeader),
			"requestheader-uid-headers":          list(uidHeader),
			"requestheader-group-headers":        list(groupHeader),
			"requestheader-extra-headers-prefix": list(extraPrefix),
		},
	}
}
