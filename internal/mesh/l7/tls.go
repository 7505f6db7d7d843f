package l7

import (
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"cluster.local/proa/internal/mesh/route"
)

// serverTLS returns a configuration even with an error. What is faulty in it fails handshakes.
func serverTLS(spec route.ServerTLS, protocol route.Protocol) (_ *tls.Config, verifyClient func(tls.ConnectionState) error, faults error) {
	config := &tls.Config{MinVersion: cmp.Or(spec.MinVersion, tls.VersionTLS12), MaxVersion: spec.MaxVersion}
	if protocol != route.TCP {
		config.NextProtos = []string{"h2", "http/1.1"}
	}
	for _, pair := range spec.Certificates {
		certificate, err := tls.X509KeyPair([]byte(pair.Certificate), []byte(pair.Key))
		if faults = errors.Join(faults, err); err == nil {
			config.Certificates = append(config.Certificates, certificate)
		}
	}
	if spec.ClientCAs == "" {
		return config, func(tls.ConnectionState) error { return nil }, faults
	}
	roots, err := certificatePool(spec.ClientCAs)
	config.ClientAuth = tls.RequestClientCert
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if spec.ClientUnverified || spec.ClientOptional && len(state.PeerCertificates) == 0 {
			return nil
		}
		return verify(state.PeerCertificates, x509.VerifyOptions{Roots: roots, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}, spec.ClientNames)
	}
	return config, config.VerifyConnection, errors.Join(faults, err)
}

// clientTLS returns the maker of a configuration for each server name.
func clientTLS(spec route.ClientTLS) (configure func(serverName string) *tls.Config, faults error) {
	var roots *x509.CertPool
	if spec.CAs != "" {
		roots, faults = certificatePool(spec.CAs)
	}
	var own tls.Certificate
	if spec.Certificate != nil {
		var err error
		own, err = tls.X509KeyPair([]byte(spec.Certificate.Certificate), []byte(spec.Certificate.Key))
		faults = errors.Join(faults, err)
	}
	return func(serverName string) *tls.Config {
		options := x509.VerifyOptions{Roots: roots}
		if len(spec.Names) == 0 {
			options.DNSName = serverName
		}
		return &tls.Config{
			ServerName:           serverName,
			GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &own, nil },
			// crypto/tls cannot match a URI, so VerifyConnection does all of the verifying.
			InsecureSkipVerify: true,
			VerifyConnection: func(state tls.ConnectionState) error {
				if spec.Unverified {
					return nil
				}
				return verify(state.PeerCertificates, options, spec.Names)
			},
		}
	}, faults
}

func certificatePool(pem string) (*x509.CertPool, error) {
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM([]byte(pem)) {
		return pool, errors.New("the CA bundle holds no certificate in PEM")
	}
	return pool, nil
}

func verify(certificates []*x509.Certificate, options x509.VerifyOptions, names []string) error {
	if len(certificates) == 0 {
		return errors.New("the peer sent no certificate")
	}
	leaf := certificates[0]
	options.Intermediates = x509.NewCertPool()
	for _, certificate := range certificates[1:] {
		options.Intermediates.AddCert(certificate)
	}
	if _, err := leaf.Verify(options); err != nil {
		return err
	}
	has := func(name string) bool {
		return leaf.VerifyHostname(name) == nil || slices.ContainsFunc(leaf.URIs, func(uri *url.URL) bool { return uri.String() == name })
	}
	if len(names) > 0 && !slices.ContainsFunc(names, has) {
		return fmt.Errorf("the peer's certificate is for none of %s", strings.Join(names, ", "))
	}
	return nil
}

// describeCertificate is the client's verified identity, as X-Forwarded-Client-Cert has it.
func (c *connection) describeCertificate() string {
	if c.Identity != "" && !c.listener.proxy.client { // a sidecar's client is its own pod
		return "URI=" + c.Identity
	}
	if c.tls == nil || len(c.tls.PeerCertificates) == 0 || c.chosen.Load().chain.TLS.ClientUnverified {
		return ""
	}
	leaf := c.tls.PeerCertificates[0]
	text := fmt.Sprintf("Hash=%x;Subject=%q", sha256.Sum256(leaf.Raw), leaf.Subject)
	add := func(key, value string) {
		if strings.ContainsAny(value, `,;="`) {
			value = fmt.Sprintf("%q", value)
		}
		text += ";" + key + "=" + value
	}
	for _, uri := range leaf.URIs {
		add("URI", uri.String())
	}
	for _, name := range leaf.DNSNames {
		add("DNS", name)
	}
	return text
}
