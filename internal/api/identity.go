package api

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/netip"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"

	"cluster.local/proa/internal/api/backend"
	"cluster.local/proa/internal/pki"
)

// serviceAddress is the cluster IP of the `kubernetes` Service.
func (c Config) serviceAddress() netip.Addr { return c.ServiceCIDRs[0].Masked().Addr().Next() }

func (s *Server) servingTLS() (*tls.Config, error) {
	subject := pki.Subject{
		Name: "kube-apiserver",
		DNS:  []string{"localhost", "kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"},
		IPs:  []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback(), s.config.Advertise.Addr(), s.config.serviceAddress()},
	}
	for _, name := range s.config.Names {
		if ip, err := netip.ParseAddr(name); err == nil {
			subject.IPs = append(subject.IPs, ip)
		} else {
			subject.DNS = append(subject.DNS, name)
		}
	}
	certificate := s.config.CA.Source(subject)
	if _, err := certificate(); err != nil {
		return nil, fmt.Errorf("issue the API's serving certificate: %w", err)
	}
	// A client's certificate is verified by the authenticator, so that a bad one
	// gets an answer that says so.
	return &tls.Config{GetCertificate: certificate.ForServer, ClientAuth: tls.RequestClientCert, MinVersion: tls.VersionTLS12}, nil
}

// nodeTransport reaches the nodes, each side checking the other against the CA.
func (s *Server) nodeTransport() (*http.Transport, error) {
	certificate := s.config.CA.Source(pki.Subject{Name: "kube-apiserver-kubelet-client", Groups: []string{user.SystemPrivilegedGroup}})
	if _, err := certificate(); err != nil {
		return nil, fmt.Errorf("issue the API's certificate for nodes: %w", err)
	}
	return &http.Transport{
		DialContext:         backend.NodeDialer(s.config.Tunnel),
		TLSClientConfig:     &tls.Config{GetClientCertificate: certificate.ForClient, RootCAs: s.config.CA.Pool(), MinVersion: tls.VersionTLS12},
		TLSHandshakeTimeout: 10 * time.Second,
		IdleConnTimeout:     30 * time.Second,
	}, nil
}
