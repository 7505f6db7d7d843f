// Package token issues and verifies service account tokens.
//
// A token is an ES256 JWT with Kubernetes' claims. It is good only for its
// audiences, until it expires, and while its service account and the object it
// is bound to still exist under the same UID.
package token

import (
	"context"
	"crypto/ecdsa"
	"errors"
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
}

// Issue returns a signed token.
func (a Authority) Issue(binding Binding, audiences []string, now, expiry time.Time) (string, error) {
	return jwt.NewWithClaims(jwt.SigningMethodES256, claims{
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
	}).SignedString(a.Key)
}

// AuthenticateToken implements authenticator.Token.
func (a Authority) AuthenticateToken(ctx context.Context, token string) (*authenticator.Response, bool, error) {
	var c claims
	_, err := jwt.ParseWithClaims(token, &c, func(*jwt.Token) (any, error) { return a.Key.Public(), nil },
		jwt.WithValidMethods([]string{jwt.SigningMethodES256.Alg()}), jwt.WithIssuer(Issuer), jwt.WithExpirationRequired(), jwt.WithLeeway(leeway))
	if errors.Is(err, jwt.ErrTokenMalformed) {
		return nil, false, nil
	} else if err != nil {
		return nil, false, err
	}
	wanted, ok := authenticator.AudiencesFrom(ctx)
	if !ok {
		wanted = authenticator.Audiences{Issuer}
	}
	audiences := authenticator.Audiences(c.Audience).Intersect(wanted)
	if len(audiences) == 0 {
		return nil, false, fmt.Errorf("token audiences %q is invalid for the target audiences %q", c.Audience, wanted)
	}
	b := c.Binding
	if err := a.checkBinding(ctx, b); err != nil {
		return nil, false, err
	}
	info := serviceaccount.ServiceAccountInfo{
		Namespace: b.Namespace, Name: b.ServiceAccount.Name, UID: string(b.ServiceAccount.UID),
		PodName: b.Pod.Name, PodUID: string(b.Pod.UID), NodeName: b.Node.Name, NodeUID: string(b.Node.UID),
		CredentialID: "JTI=" + c.ID,
	}
	return &authenticator.Response{User: info.UserInfo(), Audiences: audiences}, true, nil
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
