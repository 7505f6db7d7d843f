package join

import (
	"context"
	"crypto/ecdsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"cluster.local/proa/internal/atomicfile"
	"cluster.local/proa/internal/pki"
)

// Enter joins the cluster of the servers, and stores what it is granted in dir.
// If it is cut short it can be run again.
func Enter(ctx context.Context, dir string, servers []string, token Token, request Request, log *slog.Logger) (*State, error) {
	key, err := pki.LoadOrCreateKey(filepath.Join(dir, KeyFile))
	if err != nil {
		return nil, err
	}
	request.Token = token.Text()
	var authority *x509.Certificate
	var grant Grant
	err = Persist(ctx, log, func() (err error) {
		if authority, err = fetchAuthority(ctx, servers, token); err == nil {
			grant, err = ask(ctx, servers, poolOf(authority), key, request)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(grant.Files)) {
		if err := place(dir, name, grant.Files[name]); err != nil {
			return nil, err
		}
	}
	s := NewState(dir, request.Name)
	return s, s.Update(func() {
		s.Joined, s.Ranges, s.PodCIDRs, s.Servers = true, grant.Ranges, grant.PodCIDRs, servers
		s.Authority = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: authority.Raw}))
		switch {
		case request.External:
			s.Store = External
		case request.Server:
			s.Store = Embedded
		default:
			s.Certificate = grant.Certificate
		}
	})
}

func place(dir, name string, data []byte) error {
	if !filepath.IsLocal(name) {
		return fmt.Errorf("the server sent the file %q: %w", name, fs.ErrInvalid)
	}
	path := filepath.Join(dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return atomicfile.Write(path, data, 0o600)
}

func poolOf(authority *x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(authority)
	return pool
}

func ask(ctx context.Context, servers []string, authority *x509.CertPool, key *ecdsa.PrivateKey, request Request) (Grant, error) {
	proof := func() (*tls.Certificate, error) { return pki.SelfSigned(key) }
	return Call[Grant](ctx, Caller{TLS(authority, proof), servers}, JoinPath, request)
}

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
