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
