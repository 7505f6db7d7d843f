// Package spiffe names workloads as Istio does:
// spiffe://TRUST-DOMAIN/ns/NAMESPACE/sa/SERVICE-ACCOUNT.
package spiffe

import (
	"crypto/x509"
	"fmt"
	"strings"
)

// TrustDomain is the mesh's, unless its configuration names another.
const TrustDomain = "cluster.local"

const scheme = "spiffe://"

// An ID is a workload's identity. The zero ID is that of a plaintext peer.
type ID struct {
	TrustDomain, Namespace, ServiceAccount string
}

// New returns the identity of a service account, in the default trust domain.
func New(namespace, serviceAccount string) ID {
	if serviceAccount == "" {
		serviceAccount = "default"
	}
	return ID{TrustDomain, namespace, serviceAccount}
}

// In returns the same account's identity in another trust domain.
func (id ID) In(domain string) ID {
	id.TrustDomain = domain
	return id
}

// Parse reads an identity's URI.
func Parse(uri string) (ID, error) {
	if parts := strings.Split(strings.TrimPrefix(uri, scheme), "/"); len(parts) == 5 {
		id := ID{parts[0], parts[2], parts[4]}
		if id.String() == uri && id.TrustDomain != "" && id.Namespace != "" && id.ServiceAccount != "" {
			return id, nil
		}
	}
	return ID{}, fmt.Errorf("%q is not of the form spiffe://DOMAIN/ns/NAMESPACE/sa/ACCOUNT", uri)
}

// FromCertificate returns the identity that a certificate claims.
func FromCertificate(certificate *x509.Certificate) (ID, error) {
	if len(certificate.URIs) != 1 {
		return ID{}, fmt.Errorf("the certificate has %d URI names, not one", len(certificate.URIs))
	}
	return Parse(certificate.URIs[0].String())
}

// Principal returns the identity as policies spell it, without the scheme.
func (id ID) Principal() string {
	if id == (ID{}) {
		return ""
	}
	return id.TrustDomain + "/ns/" + id.Namespace + "/sa/" + id.ServiceAccount
}

// String returns the identity's URI, or nothing for the zero ID.
func (id ID) String() string {
	if id == (ID{}) {
		return ""
	}
	return scheme + id.Principal()
}
