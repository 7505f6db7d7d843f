package access

import (
	"context"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rsa"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/big"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"cluster.local/proa/internal/textfile"
)

const (
	keysFresh = 20 * time.Minute
	// keysRetry spaces the fetches that a failure or an unknown key ID asks for.
	keysRetry   = 5 * time.Second
	maxDocument = 1 << 20
)

var errNoKeys = errors.New("the key set could not be fetched")

type key struct {
	id, algorithm string
	value         jwt.VerificationKey
}

type webKey struct{ Kty, Kid, Alg, Use, Crv, N, E, X, Y, K string }

// CheckKeys says why a JWKS is of no use, or returns nil.
func CheckKeys(jwks string) error {
	_, err := parseKeys([]byte(jwks))
	return err
}

func parseKeys(jwks []byte) (keys []key, err error) {
	var set struct{ Keys []webKey }
	if err := json.Unmarshal(textfile.Clean(jwks), &set); err != nil {
		return nil, fmt.Errorf("read the key set: %w", err)
	}
	for _, k := range set.Keys {
		if value := k.decode(); value != nil && k.Use != "enc" {
			keys = append(keys, key{k.Kid, k.Alg, value})
		}
	}
	if len(keys) == 0 {
		return nil, errors.New("the key set has no usable RSA, EC, OKP or oct key")
	}
	return keys, nil
}

func (k webKey) decode() jwt.VerificationKey {
	raw := func(text string) []byte {
		b, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(text, "="))
		if err != nil {
			return nil
		}
		return b
	}
	curve := map[string]elliptic.Curve{"P-256": elliptic.P256(), "P-384": elliptic.P384(), "P-521": elliptic.P521()}[k.Crv]
	switch {
	case k.Kty == "RSA" && len(raw(k.N)) > 0:
		return &rsa.PublicKey{N: new(big.Int).SetBytes(raw(k.N)), E: int(new(big.Int).SetBytes(raw(k.E)).Int64())}
	case k.Kty == "EC" && curve != nil:
		if public, err := ecdsa.ParseUncompressedPublicKey(curve, slices.Concat([]byte{4}, raw(k.X), raw(k.Y))); err == nil {
			return public
		}
	case k.Kty == "OKP" && len(raw(k.X)) == ed25519.PublicKeySize:
		return ed25519.PublicKey(raw(k.X))
	case k.Kty == "oct" && len(raw(k.K)) > 0:
		return raw(k.K)
	}
	return nil
}

type keySource struct {
	issuer, uri string
	timeout     time.Duration
}

// remoteKeys is a key set that is fetched when first needed. While its server
// is away, the last keys stay in use.
type remoteKeys struct {
	source keySource
	client *http.Client

	mu       sync.Mutex
	keys     []key
	tried    time.Time
	err      error
	fetching chan struct{}
}

func (s *Services) remote(source keySource) *remoteKeys {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.keys[source] == nil {
		s.keys[source] = &remoteKeys{source: source, client: &http.Client{Transport: s.client.Transport, Timeout: source.timeout}}
	}
	return s.keys[source]
}

// get waits for a fetch only if it has no key with that ID.
func (k *remoteKeys) get(ctx context.Context, id string) ([]key, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	known := slices.ContainsFunc(k.keys, func(c key) bool { return id == "" || c.id == "" || c.id == id })
	if age := time.Since(k.tried); k.fetching == nil && (age > keysFresh || age > keysRetry && (!known || k.err != nil)) {
		k.fetching = make(chan struct{})
		go k.refresh()
	}
	if done := k.fetching; done != nil && !known {
		k.mu.Unlock()
		select {
		case <-done:
		case <-ctx.Done():
		}
		k.mu.Lock()
	}
	if len(k.keys) == 0 {
		return nil, errors.Join(errNoKeys, k.err)
	}
	return k.keys, nil
}

func (k *remoteKeys) refresh() {
	keys, err := k.fetch()
	k.mu.Lock()
	defer k.mu.Unlock()
	if err == nil {
		k.keys = keys
	}
	close(k.fetching)
	k.tried, k.err, k.fetching = time.Now(), err, nil
}

func (k *remoteKeys) fetch() ([]key, error) {
	discovered := struct {
		URI string `json:"jwks_uri"`
	}{k.source.uri}
	if discovered.URI == "" {
		document, err := k.download(strings.TrimSuffix(k.source.issuer, "/") + "/.well-known/openid-configuration")
		if err == nil {
			err = json.Unmarshal(document, &discovered)
		}
		if err != nil {
			return nil, err
		}
	}
	document, err := k.download(discovered.URI)
	if err != nil {
		return nil, err
	}
	return parseKeys(document)
}

func (k *remoteKeys) download(uri string) ([]byte, error) {
	response, err := k.client.Get(uri)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("get %s: %s", uri, response.Status)
	}
	return io.ReadAll(io.LimitReader(response.Body, maxDocument))
}
