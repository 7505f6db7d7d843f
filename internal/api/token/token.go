// Package token issues and verifies service account tokens.
//
// A token is an ES256 JWT with Kubernetes' claims. It is good only for its
// audiences, until it expires, and while its service account and the object it
// is bound to still exist under the same UID.
package token

import (
	"context"
	"crypto/ecdsa"
	"fmt"
	"time"

	"github.com/golang-jwt/jwt/v5"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
)

// Issuer names the cluster in its tokens. It is also the API's own audience.
const Issuer = "https://kubernetes.default.svc.cluster.local"

// leeway allows for clocks that differ, and for the last requests of a pod
// that is being deleted.
const leeway = time.Minute

// A Ref names one incarnation of an object.
type Ref struct {
	Name string    `json:"name"`
	UID  types.UID `json:"uid,omitempty"`
}

// A Binding is whom a token speaks for, and what it dies with. Beside a pod,
// the node is only information.
type Binding struct {
	Namespace      string `json:"namespace"`
	ServiceAccount Ref    `json:"serviceaccount"`
	Pod            Ref    `json:"pod,omitzero"`
	Secret         Ref    `json:"secret,omitzero"`
	Node           Ref    `json:"node,omitzero"`
}

type claims struct {
	jwt.RegisteredClaims
	Binding Binding `json:"kubernetes.io"`
}

// An Authority signs tokens and authenticates their bearers.
type Authority struct {
	Key *ecdsa.PrivateKey
	// Find returns an object of the core group as it is now.
	Find func(ctx context.Context, resource, namespace, name string) (metav1.Object, error)
	// Others, if set, is given the tokens of other issuers.
	Others authenticator.Token
}

// Issue returns a signed token.
func (a Authority) Issue(binding Binding, audiences []string, now, expiry time.Time) (string, error) {
	return a.sign(claims{
		Binding: binding,
		RegisteredClaims: jwt.RegisteredClaims{
			Issuer:    Issuer,
			Subject:   serviceaccount.MakeUsername(binding.Namespace, binding.ServiceAccount.Name),
			Audience:  audiences,
			ID:        string(uuid.NewUUID()),
			IssuedAt:  jwt.NewNumericDate(now),
			NotBefore: jwt.NewNumericDate(now),
			ExpiresAt: jwt.NewNumericDate(expiry),
		},
	})
}

func (a Authority) sign(c jwt.Claims) (string, error) {
	token := jwt.NewWithClaims(jwt.SigningMethodES256, c)
	token.Header["kid"] = a.keyID()
	return token.SignedString(a.Key)
}

func (a Authority) verify(token string, into jwt.Claims, options ...jwt.ParserOption) error {
	options = append(options, jwt.WithValidMethods([]string{jwt.SigningMethodES256.Alg()}), jwt.WithLeeway(leeway))
	_, err := jwt.ParseWithClaims(token, into, func(*jwt.Token) (any, error) { return a.Key.Public(), nil }, options...)
	return err
}

// AuthenticateToken implements authenticator.Token.
func (a Authority) AuthenticateToken(ctx context.Context, token string) (response *authenticator.Response, ok bool, err error) {
	var unverified jwt.RegisteredClaims
	_, _, _ = jwt.NewParser().ParseUnverified(token, &unverified) // What is no JWT has no issuer.
	switch {
	case unverified.Issuer == Issuer:
		response, err = a.authenticateBound(ctx, token)
	case unverified.Issuer == legacyIssuer:
		response, err = a.authenticateLegacy(ctx, token)
	case a.Others != nil:
		return a.Others.AuthenticateToken(ctx, token)
	}
	return response, response != nil, err
}

// usableFor returns those of a token's audiences that the caller is.
func usableFor(ctx context.Context, audiences []string) (authenticator.Audiences, error) {
	wanted, ok := authenticator.AudiencesFrom(ctx)
	if !ok {
		wanted = authenticator.Audiences{Issuer}
	}
	both := wanted.Intersect(audiences)
	if len(both) == 0 {
		return nil, fmt.Errorf("token audiences %q is invalid for the target audiences %q", audiences, wanted)
	}
	return both, nil
}

func (a Authority) authenticateBound(ctx context.Context, token string) (*authenticator.Response, error) {
	var c claims
	if err := a.verify(token, &c, jwt.WithExpirationRequired()); err != nil {
		return nil, err
	}
	audiences, err := usableFor(ctx, c.Audience)
	if err != nil {
		return nil, err
	}
	b := c.Binding
	if err := a.checkBinding(ctx, b); err != nil {
		return nil, err
	}
	info := serviceaccount.ServiceAccountInfo{
		Namespace: b.Namespace, Name: b.ServiceAccount.Name, UID: string(b.ServiceAccount.UID),
		PodName: b.Pod.Name, PodUID: string(b.Pod.UID), NodeName: b.Node.Name, NodeUID: string(b.Node.UID),
		CredentialID: "JTI=" + c.ID,
	}
	return &authenticator.Response{User: info.UserInfo(), Audiences: audiences}, nil
}

func (a Authority) checkBinding(ctx context.Context, b Binding) error {
	if err := a.checkAlive(ctx, "serviceaccounts", b.Namespace, b.ServiceAccount); err != nil {
		return err
	}
	switch {
	case b.Pod.Name != "":
		return a.checkAlive(ctx, "pods", b.Namespace, b.Pod)
	case b.Secret.Name != "":
		return a.checkAlive(ctx, "secrets", b.Namespace, b.Secret)
	case b.Node.Name != "":
		return a.checkAlive(ctx, "nodes", "", b.Node)
	}
	return nil
}

func (a Authority) checkAlive(ctx context.Context, resource, namespace string, ref Ref) error {
	obj, err := a.Find(ctx, resource, namespace, ref.Name)
	if err != nil {
		return fmt.Errorf("service account token has been invalidated: %w", err)
	}
	deleted := obj.GetDeletionTimestamp()
	if obj.GetUID() != ref.UID || deleted != nil && time.Since(deleted.Time) > leeway {
		return fmt.Errorf("service account token has been invalidated: %s %q was deleted", resource, ref.Name)
	}
	return nil
}
