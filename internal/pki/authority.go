// Package pki makes proa's keys and certificates.
//
// Every key is ECDSA P-256, which takes microseconds to make where RSA takes a
// good part of a second. Only authorities are stored; other certificates are
// issued afresh by whoever needs one.
package pki

import (
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"net/url"
	"path/filepath"
	"slices"
	"time"

	"cluster.local/proa/internal/textfile"
)

const (
	authorityLifetime = 10 * 365 * 24 * time.Hour
	defaultLifetime   = 365 * 24 * time.Hour
	clockSkew         = 5 * time.Minute
	// backdating keeps what is stored valid when a clock that ran ahead is set right.
	backdating = 365 * 24 * time.Hour
)

// An Authority signs certificates.
type Authority struct {
	pair tls.Certificate
}

// A Subject is who a certificate speaks for, as a client and as a server.
type Subject struct {
	Name     string   // common name: the Kubernetes user
	Groups   []string // organisations: the user's groups
	DNS      []string
	IPs      []netip.Addr
	URI      *url.URL      // a SPIFFE identity
	Lifetime time.Duration // a year if zero
	// Only, if set, limits it to being a client or a server.
	Only x509.ExtKeyUsage
	// Stored says that it is kept in a file, and not issued anew when the clock goes back.
	Stored bool
}

// LoadOrCreateAuthority returns the authority in dir/NAME.pem, making it first
// if need be. Key and certificate share the file, so a crash cannot part them.
func LoadOrCreateAuthority(dir, name string) (*Authority, error) {
	path := filepath.Join(dir, name+".pem")
	data, err := textfile.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		var cert, key []byte
		if cert, key, err = NewAuthority(name); err == nil {
			data = slices.Concat(cert, key)
			err = writeSecret(path, data)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("certificate authority %s: %w", name, err)
	}
	pair, err := tls.X509KeyPair(data, data)
	if err != nil {
		return nil, fmt.Errorf("certificate authority in %s is damaged; restore it from a backup: %w", path, err)
	}
	return &Authority{pair: pair}, nil
}

// ParseAuthority reads an authority that someone else made.
func ParseAuthority(certPEM, keyPEM []byte) (*Authority, error) {
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return nil, err
	}
	return &Authority{pair: pair}, nil
}

// NewAuthority makes a root for ParseAuthority.
func NewAuthority(name string) (certPEM, keyPEM []byte, err error) {
	key, err := newKey()
	if err != nil {
		return nil, nil, err
	}
	now := time.Now()
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "proa-" + name},
		NotBefore:             now.Add(-backdating),
		NotAfter:              now.Add(authorityLifetime),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		IsCA:                  true,
		BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, nil, err
	}
	return EncodePEM(tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key})
}

// CertPEM returns the certificate that peers should trust.
func (a *Authority) CertPEM() []byte { return encodeCertificates(a.pair.Certificate) }

// Pool returns a pool that trusts this authority alone.
func (a *Authority) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(a.pair.Leaf)
	return pool
}

// Issue makes a key and a certificate for the subject.
func (a *Authority) Issue(subject Subject) (tls.Certificate, error) {
	key, err := newKey()
	if err != nil {
		return tls.Certificate{}, err
	}
	der, err := a.Sign(subject, key.Public())
	if err != nil {
		return tls.Certificate{}, err
	}
	leaf, err := x509.ParseCertificate(der)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}

// Sign returns a DER certificate that binds the subject to a public key.
func (a *Authority) Sign(subject Subject, key crypto.PublicKey) ([]byte, error) {
	if subject.Lifetime == 0 {
		subject.Lifetime = defaultLifetime
	}
	now := time.Now()
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: subject.Name, Organization: subject.Groups},
		DNSNames:              subject.DNS,
		NotBefore:             now.Add(-clockSkew),
		NotAfter:              now.Add(subject.Lifetime),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		BasicConstraintsValid: true,
	}
	if subject.Stored {
		template.NotBefore = now.Add(-backdating)
	}
	if subject.Only != x509.ExtKeyUsageAny {
		template.ExtKeyUsage = []x509.ExtKeyUsage{subject.Only}
	}
	for _, ip := range subject.IPs {
		template.IPAddresses = append(template.IPAddresses, ip.AsSlice())
	}
	if subject.URI != nil {
		template.URIs = []*url.URL{subject.URI}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.pair.Leaf, key, a.pair.PrivateKey)
	if err != nil {
		return nil, fmt.Errorf("sign certificate for %q: %w", subject.Name, err)
	}
	return der, nil
}
