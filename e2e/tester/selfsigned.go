package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"os"
	"time"
)

// printSelfSigned prints a certificate for a host, and then its key.
func printSelfSigned(host string) error {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	template := &x509.Certificate{Subject: pkix.Name{CommonName: host}, DNSNames: []string{host}, NotAfter: time.Now().Add(time.Hour)}
	certificate, certificateErr := x509.CreateCertificate(rand.Reader, template, template, public, private)
	key, keyErr := x509.MarshalPKCS8PrivateKey(private)
	return errors.Join(certificateErr, keyErr,
		pem.Encode(os.Stdout, &pem.Block{Type: "CERTIFICATE", Bytes: certificate}), pem.Encode(os.Stdout, &pem.Block{Type: "PRIVATE KEY", Bytes: key}))
}
