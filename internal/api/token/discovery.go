package token

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/golang-jwt/jwt/v5"
)

const (
	configurationPath = "/.well-known/openid-configuration"
	keysPath          = "/openid/v1/jwks"
)

type providerMetadata struct {
	Issuer        string   `json:"issuer"`
	Keys          string   `json:"jwks_uri"`
	ResponseTypes []string `json:"response_types_supported"`
	SubjectTypes  []string `json:"subject_types_supported"`
	Algorithms    []string `json:"id_token_signing_alg_values_supported"`
}

type webKey struct {
	Use       string `json:"use"`
	Type      string `json:"kty"`
	ID        string `json:"kid"`
	Curve     string `json:"crv"`
	Algorithm string `json:"alg"`
	X         string `json:"x"`
	Y         string `json:"y"`
}

// Discovery returns, by path, the documents with which others can verify tokens.
// address is the host and port at which they reach this server.
func (a Authority) Discovery(address string) (map[string]http.Handler, error) {
	point, err := a.Key.PublicKey.Bytes() // a format byte, then X and Y
	if err != nil {
		return nil, fmt.Errorf("publish the key for service account tokens: %w", err)
	}
	encode, algorithm, half := base64.RawURLEncoding.EncodeToString, jwt.SigningMethodES256.Alg(), 1+len(point)/2
	return map[string]http.Handler{
		configurationPath: document("application/json", providerMetadata{
			Issuer: Issuer, Keys: "https://" + address + keysPath,
			ResponseTypes: []string{"id_token"}, SubjectTypes: []string{"public"}, Algorithms: []string{algorithm},
		}),
		keysPath: document("application/jwk-set+json", map[string][]webKey{"keys": {{
			Use: "sig", Type: "EC", ID: a.keyID(), Curve: a.Key.Params().Name, Algorithm: algorithm, X: encode(point[1:half]), Y: encode(point[half:]),
		}}}),
	}, nil
}

func document[T any](contentType string, content T) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", contentType)
		w.Header().Set("Cache-Control", "public, max-age=3600")
		_ = json.NewEncoder(w).Encode(content) // It fails only if the client has gone.
	}
}

func (a Authority) keyID() string {
	der, _ := x509.MarshalPKIXPublicKey(a.Key.Public()) // It fails only for a key that could not sign either.
	sum := sha256.Sum256(der)
	return base64.RawURLEncoding.EncodeToString(sum[:])
}
