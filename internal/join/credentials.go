package join

import (
	"context"
	"crypto/ecdsa"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"cluster.local/proa/internal/pki"
)

// Credentials are an agent's key and its certificate.
type Credentials struct {
	Authority *x509.CertPool

	state   *State
	key     *ecdsa.PrivateKey
	current atomic.Pointer[tls.Certificate]

	renewing sync.Mutex
	tried    time.Time
}

// LoadCredentials returns those of a state. The certificate may have lapsed.
func LoadCredentials(state *State) (*Credentials, error) {
	path := filepath.Join(state.dir, KeyFile)
	if _, err := os.Stat(path); err != nil {
		return nil, fmt.Errorf("the node's key is gone; run `proa node rm %s` on a server and `proa down --purge` here, and join anew: %w", state.Name, err)
	}
	key, err := pki.LoadOrCreateKey(path)
	if err != nil {
		return nil, err
	}
	c := &Credentials{Authority: x509.NewCertPool(), state: state, key: key}
	if err := c.use(state.Certificate); err != nil || !c.Authority.AppendCertsFromPEM([]byte(state.Authority)) {
		return nil, fmt.Errorf("the certificates in %s are damaged; restore it from a backup", filepath.Join(state.dir, StateFile))
	}
	return c, nil
}

func (c *Credentials) use(der []byte) error {
	leaf, err := x509.ParseCertificate(der)
	if err == nil {
		c.current.Store(&tls.Certificate{Certificate: [][]byte{der}, PrivateKey: c.key, Leaf: leaf})
	}
	return err
}

// Current is a pki.Source.
func (c *Credentials) Current() (*tls.Certificate, error) { return c.current.Load(), nil }

// Renew gets a new certificate if the present one is half spent, or in any case
// if a server has just turned it away. While that fails it tries once a second at most.
func (c *Credentials) Renew(ctx context.Context, servers []string, turnedAway bool) error {
	due := func() bool { return turnedAway || pki.HalfSpent(c.current.Load().Leaf) }
	if !due() {
		return nil
	}
	c.renewing.Lock()
	defer c.renewing.Unlock()
	if !due() || time.Since(c.tried) < time.Second {
		return nil
	}
	defer func() { c.tried = time.Now() }()
	grant, err := ask(ctx, servers, c.Authority, c.key, Request{Name: c.state.Name})
	if err == nil {
		err = c.use(grant.Certificate)
	}
	if err != nil {
		return err
	}
	return c.state.Update(func() { c.state.Certificate = grant.Certificate })
}
