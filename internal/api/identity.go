package api

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"
	"time"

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

// serviceAddress is the cluster IP of the `kubernetes` Service.
func (c Config) serviceAddress() netip.Addr { return c.ServiceCIDR.Masked().Addr().Next() }

func (s *Server) servingTLS() (*tls.Config, error) {
	certificate, err := s.config.CA.Issue(pki.Subject{
		Name: "kube-apiserver",
		DNS:  []string{"localhost", "kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"},
		IPs:  []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback(), s.config.Advertise.Addr(), s.config.serviceAddress()},
	})
	if err != nil {
		return nil, fmt.Errorf("issue the API's serving certificate: %w", err)
	}
	// A client's certificate is verified by the authenticator, so that a bad one
	// gets an answer that says so.
	return &tls.Config{Certificates: []tls.Certificate{certificate}, ClientAuth: tls.RequestClientCert, MinVersion: tls.VersionTLS12}, nil
}

// nodeTransport reaches the nodes, each side checking the other against the CA.
func (s *Server) nodeTransport() (*http.Transport, error) {
	certificate, err := s.config.CA.Issue(pki.Subject{Name: "kube-apiserver-kubelet-client", Groups: []string{user.SystemPrivilegedGroup}})
	if err != nil {
		return nil, fmt.Errorf("issue the API's certificate for nodes: %w", err)
	}
	return &http.Transport{
		DialContext:         (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSClientConfig:     &tls.Config{Certificates: []tls.Certificate{certificate}, RootCAs: s.config.CA.Pool(), MinVersion: tls.VersionTLS12},
		TLSHandshakeTimeout: 10 * time.Second,
		IdleConnTimeout:     30 * time.Second,
	}, nil
}

// newAuthenticator takes a request without credentials as anonymous, and
// refuses one with bad credentials.
func newAuthenticator(ca *pki.Authority, tokens authenticator.Token) authenticator.Request {
	options := x509.VerifyOptions{Roots: ca.Pool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	known := union.New(
		authenticator.RequestFunc(inprocess.Authenticate),
		oncePerConnection(x509request.New(options, x509request.CommonNameUserConversion)),
		bearertoken.New(tokens),
		websocket.NewProtocolAuthenticator(tokens))
	return union.NewFailOnError(group.NewAuthenticatedGroupAdder(known), anonymous.NewAuthenticator(nil))
}

// A peer is the verified owner of a connection's client certificate.
type peer struct {
	user  user.Info
	until time.Time
}

type peerKey struct{}

func withConnection(ctx context.Context, _ net.Conn) context.Context {
	return context.WithValue(ctx, peerKey{}, &atomic.Pointer[peer]{})
}

// oncePerConnection remembers a verified certificate until it expires. It cannot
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
		if ok && len(req.TLS.PeerCertificates) == 1 {
			slot.Store(&peer{user: response.User, until: req.TLS.PeerCertificates[0].NotAfter})
		}
		return response, ok, err
	}
}
