package pki

import (
	"crypto"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base32"
	"encoding/pem"
	"errors"
	"strings"
	"sync"
	"time"
)

// KeyID names the key that a certificate is for, in 52 letters and digits.
func KeyID(certificate *x509.Certificate) string {
	sum := sha256.Sum256(certificate.RawSubjectPublicKeyInfo)
	return strings.ToLower(base32.StdEncoding.WithPadding(base32.NoPadding).EncodeToString(sum[:]))
}

// KeyID names the authority's key.
func (a *Authority) KeyID() string { return KeyID(a.pair.Leaf) }

// ParseCertificate reads the first certificate in PEM text.
func ParseCertificate(text []byte) (*x509.Certificate, error) {
	block, _ := pem.Decode(text)
	if block == nil {
		return nil, errors.New("found no PEM certificate")
	}
	return x509.ParseCertificate(block.Bytes)
}

// SelfSigned returns a certificate that says nothing, with which a TLS client
// proves only that it has the key.
func SelfSigned(key crypto.Signer) (*tls.Certificate, error) {
	template := &x509.Certificate{NotAfter: time.Now()}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, err
}

// HalfSpent tells whether a certificate is due for renewal. It goes by the wall
// clock, which also runs while a machine sleeps.
func HalfSpent(certificate *x509.Certificate) bool {
	issued := certificate.NotBefore.Add(clockSkew)
	return time.Since(issued) > certificate.NotAfter.Sub(issued)/2
}

// A Source returns the certificate to use now.
type Source func() (*tls.Certificate, error)

// Source returns one that issues the subject a certificate whenever the last is
// half spent, or the clock has gone back to before it.
func (a *Authority) Source(subject Subject) Source {
	var mu sync.Mutex
	var current *tls.Certificate
	return func() (*tls.Certificate, error) {
		mu.Lock()
		defer mu.Unlock()
		if current == nil || HalfSpent(current.Leaf) || time.Now().Before(current.Leaf.NotBefore) {
			issued, err := a.Issue(subject)
			if err != nil {
				return nil, err
			}
			current = &issued
		}
		return current, nil
	}
}

// ForServer is a tls.Config's GetCertificate.
func (s Source) ForServer(*tls.ClientHelloInfo) (*tls.Certificate, error) { return s() }

// ForClient is a tls.Config's GetClientCertificate.
func (s Source) ForClient(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return s() }
