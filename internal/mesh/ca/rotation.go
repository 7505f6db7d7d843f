package ca

import (
	"crypto/x509"
	"slices"
	"sync"
	"time"

	"cluster.local/proa/internal/mesh/spiffe"
	"cluster.local/proa/internal/mesh/wire/securitypb"
)

const (
	// reissueDelay lets every node hear of a new root before any shows a certificate from it.
	reissueDelay = 2 * time.Second
	// rootGrace is how long a root is believed after its removal, while nodes replace their certificates.
	rootGrace = 5 * time.Minute
)

// rotation follows the mesh's roots and issuer.
type rotation struct {
	mu      sync.Mutex
	current *securitypb.Trust
	retired map[string]time.Time // bundles of roots, and until when they count
	former  map[string]time.Time // trust domains, likewise
	pool    *x509.CertPool
	until   time.Time     // when the pool must be made again, if ever
	stale   chan struct{} // closed and replaced when certificates must be
}

// Trust takes in the control plane's word on roots. If the issuer has changed,
// all certificates are soon replaced.
func (k *Keyring) Trust(next *securitypb.Trust) {
	r := &k.rotation
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.current != nil && r.current.Roots != next.Roots {
		r.retired[r.current.Roots] = time.Now().Add(rootGrace)
	}
	if before := r.current.GetDomains(); len(before) > 0 && !slices.Contains(next.Domains, before[0]) {
		r.former[before[0]] = time.Now().Add(rootGrace)
	}
	if r.current != nil && r.current.Issuer != next.Issuer {
		time.AfterFunc(reissueDelay, r.reissue)
	}
	r.current, r.pool = next, nil
}

// reissue has every certificate replaced.
func (r *rotation) reissue() {
	r.mu.Lock()
	defer r.mu.Unlock()
	close(r.stale)
	r.stale = make(chan struct{})
}

func (r *rotation) next() <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.stale
}

// roots returns those to believe now, or nil if the control plane has not said.
func (r *rotation) roots() *x509.CertPool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.current == nil || r.pool != nil && (r.until.IsZero() || time.Now().Before(r.until)) {
		return r.pool
	}
	r.pool, r.until = x509.NewCertPool(), time.Time{}
	r.pool.AppendCertsFromPEM([]byte(r.current.Roots))
	for roots, until := range r.retired {
		if !time.Now().Before(until) {
			delete(r.retired, roots)
			continue
		}
		if r.pool.AppendCertsFromPEM([]byte(roots)); r.until.IsZero() || until.Before(r.until) {
			r.until = until
		}
	}
	return r.pool
}

// localize returns an identity under the name that the trust domain has now.
func (r *rotation) localize(id spiffe.ID) spiffe.ID {
	r.mu.Lock()
	defer r.mu.Unlock()
	if domains := r.current.GetDomains(); len(domains) > 0 {
		return id.In(domains[0])
	}
	return id
}

// knows reports whether a peer's trust domain is ours by any of its names.
// Until the control plane has listed them, only own is.
func (r *rotation) knows(domain, own string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.current.GetDomains()) == 0 {
		return domain == own
	}
	return slices.Contains(r.current.Domains, domain) || time.Now().Before(r.former[domain])
}
