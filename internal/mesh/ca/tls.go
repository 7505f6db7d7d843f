package ca

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"

	"cluster.local/proa/internal/mesh/spiffe"
)

// ClientConfig returns the settings for one connection, whose server must prove
// the given identity.
func (c *Credential) ClientConfig(server spiffe.ID) *tls.Config {
	config := c.config(x509.ExtKeyUsageServerAuth, func(peer spiffe.ID) error {
		if peer.In(server.TrustDomain) != server || !c.rotation.knows(peer.TrustDomain, server.TrustDomain) {
			return fmt.Errorf("the peer is %s, not %s", peer, server)
		}
		return nil
	})
	config.InsecureSkipVerify = true // of host names, which these certificates lack; VerifyConnection does the checking
	return config
}

// ServerConfig returns the settings for one connection, whose client must prove
// an identity of the same trust domain, by any of its names.
func (c *Credential) ServerConfig() *tls.Config {
	config := c.config(x509.ExtKeyUsageClientAuth, func(peer spiffe.ID) error {
		if !c.rotation.knows(peer.TrustDomain, c.ID.TrustDomain) {
			return fmt.Errorf("the peer %s is of another trust domain", peer)
		}
		return nil
	})
	config.ClientAuth = tls.RequireAnyClientCert
	return config
}

func (c *Credential) config(usage x509.ExtKeyUsage, accept func(peer spiffe.ID) error) *tls.Config {
	current := c.current.Load()
	return &tls.Config{
		MinVersion:                  tls.VersionTLS13,
		Certificates:                []tls.Certificate{current.pair},
		NextProtos:                  []string{"h2"},
		SessionTicketsDisabled:      true,
		DynamicRecordSizingDisabled: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			peer, err := verify(state.PeerCertificates, cmp.Or(c.rotation.roots(), current.roots), usage)
			if err != nil {
				return err
			}
			return accept(peer)
		},
	}
}

func verify(chain []*x509.Certificate, roots *x509.CertPool, usage x509.ExtKeyUsage) (spiffe.ID, error) {
	if len(chain) == 0 {
		return spiffe.ID{}, errors.New("the peer has no certificate")
	}
	options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{usage}}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	if _, err := chain[0].Verify(options); err != nil {
		return spiffe.ID{}, err
	}
	return spiffe.FromCertificate(chain[0])
}
