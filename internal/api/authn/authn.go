// Package authn finds out who sent a request.
//
// A request without credentials is anonymous; one with bad credentials is
// refused. Headers that name a user count only beside the front proxy's
// certificate.
package authn

import (
	"context"
	"crypto/x509"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/group"
	"k8s.io/apiserver/pkg/authentication/request/anonymous"
	"k8s.io/apiserver/pkg/authentication/request/bearertoken"
	"k8s.io/apiserver/pkg/authentication/request/union"
	"k8s.io/apiserver/pkg/authentication/request/websocket"
	x509request "k8s.io/apiserver/pkg/authentication/request/x509"
	"k8s.io/apiserver/pkg/authentication/user"

	"cluster.local/proa/internal/api/inprocess"
	"cluster.local/proa/internal/pki"
)

// New returns the authenticator of requests. Anonymous ones are taken unless
// guests says otherwise.
func New(ca *pki.Authority, proxy FrontProxy, tokens authenticator.Token, guests *apiserver.AnonymousAuthConfig) authenticator.Request {
	known := group.NewAuthenticatedGroupAdder(union.New(
		authenticator.RequestFunc(inprocess.Authenticate),
		proxy.authenticator(),
		oncePerConnection(x509request.New(clientsOf(ca), x509request.CommonNameUserConversion)),
		bearertoken.New(tokens),
		websocket.NewProtocolAuthenticator(tokens)))
	if guests == nil {
		guests = &apiserver.AnonymousAuthConfig{Enabled: true}
	}
	if !guests.Enabled {
		return known
	}
	return union.NewFailOnError(known, anonymous.NewAuthenticator(guests.Conditions))
}

func clientsOf(ca *pki.Authority) x509.VerifyOptions {
	return x509.VerifyOptions{Roots: ca.Pool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
}

// A peer is the verified owner of a connection's client certificate.
type peer struct {
	user  user.Info
	until time.Time
}

type peerKey struct{}

// WithConnection is the ConnContext of a server whose clients bring certificates.
func WithConnection(ctx context.Context, _ net.Conn) context.Context {
	return context.WithValue(ctx, peerKey{}, &atomic.Pointer[peer]{})
}

// oncePerConnection remembers a verified chain until any of it expires. It cannot
// change while the connection lasts, and verifying it costs as much as a read.
func oncePerConnection(verify authenticator.Request) authenticator.RequestFunc {
	return func(req *http.Request) (*authenticator.Response, bool, error) {
		slot, ok := req.Context().Value(peerKey{}).(*atomic.Pointer[peer])
		if !ok {
			return nil, false, nil
		}
		if known := slot.Load(); known != nil && time.Now().Before(known.until) {
			return &authenticator.Response{User: known.user}, true, nil
		}
		response, ok, err := verify.AuthenticateRequest(req)
		if ok {
			first := slices.MinFunc(req.TLS.PeerCertificates, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
			slot.Store(&peer{user: response.User, until: first.NotAfter})
		}
		return response, ok, err
	}
}
