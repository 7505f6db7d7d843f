package certificates

import (
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"

	"cluster.local/proa/internal/pki"
)

const longestLifetime = 365 * 24 * time.Hour

// A signer's rules say which certificates it gives.
type signer struct {
	usage    certificatesv1.KeyUsage
	forNodes bool
}

var signers = map[string]signer{
	certificatesv1.KubeAPIServerClientSignerName:        {usage: certificatesv1.UsageClientAuth},
	certificatesv1.KubeAPIServerClientKubeletSignerName: {usage: certificatesv1.UsageClientAuth, forNodes: true},
	certificatesv1.KubeletServingSignerName:             {usage: certificatesv1.UsageServerAuth, forNodes: true},
}

// check returns what to sign, or why the signer will not.
func (s signer) check(csr *request) (subject pki.Subject, key crypto.PublicKey, err error) {
	block, _ := pem.Decode(csr.Spec.Request)
	if block == nil {
		return subject, nil, errors.New("the request is not PEM")
	}
	asked, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return subject, nil, err
	}
	if err := errors.Join(asked.CheckSignature(), s.checkUsages(csr.Spec.Usages), s.checkNames(asked)); err != nil {
		return subject, nil, err
	}
	subject = pki.Subject{
		Name: asked.Subject.CommonName, Groups: asked.Subject.Organization, DNS: asked.DNSNames,
		Lifetime: longestLifetime, Only: x509.ExtKeyUsageClientAuth,
	}
	if s.usage == certificatesv1.UsageServerAuth {
		subject.Only = x509.ExtKeyUsageServerAuth
	}
	for _, ip := range asked.IPAddresses {
		address, _ := netip.AddrFromSlice(ip)
		subject.IPs = append(subject.IPs, address)
	}
	if seconds := csr.Spec.ExpirationSeconds; seconds != nil {
		subject.Lifetime = min(time.Duration(*seconds)*time.Second, longestLifetime)
	}
	return subject, asked.PublicKey, nil
}

func (s signer) checkUsages(usages []certificatesv1.KeyUsage) error {
	for _, usage := range usages {
		if usage != s.usage && usage != certificatesv1.UsageDigitalSignature && usage != certificatesv1.UsageKeyEncipherment {
			return fmt.Errorf("this signer does not give the usage %q", usage)
		}
	}
	if !slices.Contains(usages, s.usage) {
		return fmt.Errorf("the usages must include %q", s.usage)
	}
	return nil
}

func (s signer) checkNames(asked *x509.CertificateRequest) error {
	hasHosts := len(asked.DNSNames)+len(asked.IPAddresses) > 0
	switch {
	case !s.forNodes:
		return nil
	case !slices.Equal(asked.Subject.Organization, []string{"system:nodes"}) || !strings.HasPrefix(asked.Subject.CommonName, "system:node:"):
		return errors.New("the subject must be O=system:nodes, CN=system:node:NAME")
	case len(asked.EmailAddresses)+len(asked.URIs) > 0:
		return errors.New("a node's certificate has no email address or URI")
	case hasHosts != (s.usage == certificatesv1.UsageServerAuth):
		return errors.New("a serving certificate needs a DNS name or an IP address, and a client certificate has none")
	}
	return nil
}
