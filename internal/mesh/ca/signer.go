package ca

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"

	"cluster.local/proa/internal/mesh/wire/securitypb"
	"cluster.local/proa/internal/pki"
	"cluster.local/proa/internal/textfile"
)

// A Signer is an authority, with what its certificates need to be believed.
type Signer struct {
	authority *pki.Authority
	chain     []string // the intermediates, as PEM
	roots     string
}

// SelfSigned returns the signer that is its own root.
func SelfSigned(root *pki.Authority) *Signer {
	return &Signer{authority: root, roots: string(root.CertPEM())}
}

// Plugged reads the data of Istio's cacerts Secret, under Istio's names or cert-manager's.
func Plugged(data map[string][]byte) (*Signer, error) {
	cert, key, roots, chain := data["ca-cert.pem"], data["ca-key.pem"], data["root-cert.pem"], data["cert-chain.pem"]
	if cert == nil {
		cert, key, roots = data["tls.crt"], data["tls.key"], data["ca.crt"]
	}
	cert, key, roots, chain = textfile.Clean(cert), textfile.Clean(key), textfile.Clean(roots), textfile.Clean(chain)
	authority, err := pki.ParseAuthority(cert, key)
	if err != nil {
		return nil, fmt.Errorf("ca-cert.pem and ca-key.pem: %w", err)
	}
	options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}}
	if !options.Roots.AppendCertsFromPEM(roots) {
		return nil, errors.New("root-cert.pem holds no certificate")
	}
	s := &Signer{authority: authority, roots: string(roots)}
	for block, rest := pem.Decode(slices.Concat(authority.CertPEM(), chain)); block != nil; block, rest = pem.Decode(rest) {
		if text := pem.EncodeToMemory(block); options.Intermediates.AppendCertsFromPEM(text) && !slices.Contains(s.chain, string(text)) {
			s.chain = append(s.chain, string(text))
		}
	}
	trial, err := authority.Issue(pki.Subject{Lifetime: Lifetime})
	if err == nil {
		_, err = trial.Leaf.Verify(options)
	}
	if err != nil {
		return nil, fmt.Errorf("what ca-cert.pem signs does not lead by cert-chain.pem to root-cert.pem: %w", err)
	}
	return s, nil
}

// Trust returns what proxies are told of the signer, and of the trust domain and its aliases.
func (s *Signer) Trust(domains ...string) *securitypb.Trust {
	digest := sha256.Sum256(fmt.Append(s.authority.CertPEM(), s.chain, domains[:min(len(domains), 1)]))
	return &securitypb.Trust{Roots: s.roots, Issuer: hex.EncodeToString(digest[:]), Domains: domains}
}
