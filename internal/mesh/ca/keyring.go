package ca

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/structpb"
	istioca "istio.io/api/security/v1alpha1"

	"cluster.local/proa/internal/mesh/spiffe"
	"cluster.local/proa/internal/wallclock"
)

// renewalRetry is the pause after a renewal that failed.
const renewalRetry = 10 * time.Second

// A Keyring holds one credential for each identity in use.
type Keyring struct {
	client   istioca.IstioCertificateServiceClient
	log      *slog.Logger
	rotation rotation

	mu   sync.Mutex
	held map[spiffe.ID]*Credential
}

// NewKeyring returns an empty keyring.
func NewKeyring(client istioca.IstioCertificateServiceClient, log *slog.Logger) *Keyring {
	k := &Keyring{client: client, log: log, held: map[spiffe.ID]*Credential{}, rotation: rotation{retired: map[string]time.Time{}, former: map[string]time.Time{}, stale: make(chan struct{})}}
	wallclock.OnJump(k.rotation.reissue) // A keyring lasts as long as its process.
	return k
}

// Acquire returns the credential of an identity, which is renewed at half its
// life until every holder has released it.
func (k *Keyring) Acquire(ctx context.Context, id spiffe.ID) (*Credential, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	c := k.held[id]
	if c == nil {
		stale := k.rotation.next()
		issued, err := k.request(ctx, id)
		if err != nil {
			return nil, fmt.Errorf("get a certificate for %s: %w", id, err)
		}
		renewing, stop := context.WithCancel(context.WithoutCancel(ctx))
		c = &Credential{ID: id, rotation: &k.rotation, stop: stop}
		c.current.Store(issued)
		k.held[id] = c
		go k.renew(renewing, c, stale)
	}
	c.holders++
	return c, nil
}

// Release undoes one Acquire.
func (k *Keyring) Release(c *Credential) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if c.holders--; c.holders == 0 {
		c.stop()
		delete(k.held, c.ID)
	}
}

func (k *Keyring) renew(ctx context.Context, c *Credential, stale <-chan struct{}) {
	for due := c.current.Load().renewAt; ; {
		select {
		case <-ctx.Done():
			return
		case <-stale:
		case <-time.After(max(time.Until(due), renewalRetry)):
		}
		stale, due = k.rotation.next(), time.Time{}
		if issued, err := k.request(ctx, c.ID); err == nil {
			c.current.Store(issued)
			due = issued.renewAt
		} else if ctx.Err() == nil {
			k.log.Warn("certificate not renewed", "identity", c.ID, "err", err)
		}
	}
}

func (k *Keyring) request(ctx context.Context, id spiffe.ID) (*issued, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	csr, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key)
	if err != nil {
		return nil, err
	}
	response, err := k.client.CreateCertificate(ctx, &istioca.IstioCertificateRequest{
		Csr:      string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: csr})),
		Metadata: &structpb.Struct{Fields: map[string]*structpb.Value{identityKey: structpb.NewStringValue(k.rotation.localize(id).String())}},
	})
	if err != nil {
		return nil, err
	}
	chain := response.CertChain
	result := &issued{pair: tls.Certificate{PrivateKey: key}, roots: x509.NewCertPool()}
	if len(chain) < 2 || !result.roots.AppendCertsFromPEM([]byte(chain[len(chain)-1])) {
		return nil, errors.New("the authority's answer has no root")
	}
	for _, text := range chain[:len(chain)-1] {
		block, _ := pem.Decode([]byte(text))
		if block == nil {
			return nil, errors.New("the authority's answer is not PEM")
		}
		result.pair.Certificate = append(result.pair.Certificate, block.Bytes)
	}
	if result.pair.Leaf, err = x509.ParseCertificate(result.pair.Certificate[0]); err != nil {
		return nil, err
	}
	result.renewAt = time.Now().Add(time.Until(result.pair.Leaf.NotAfter) / 2)
	return result, nil
}

// A Credential proves one identity, and judges those of peers.
type Credential struct {
	// ID is as it was asked for. The certificate names the trust domain of the day.
	ID       spiffe.ID
	current  atomic.Pointer[issued]
	rotation *rotation

	holders int // guarded by the keyring's lock
	stop    context.CancelFunc
}

type issued struct {
	pair    tls.Certificate
	roots   *x509.CertPool
	renewAt time.Time
}
