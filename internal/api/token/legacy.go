package token

import (
	"context"
	"crypto/subtle"
	"errors"
	"fmt"

	"github.com/golang-jwt/jwt/v5"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
)

// legacyIssuer marks a token that never expires, and is good for as long as its
// Secret holds it.
const legacyIssuer = "kubernetes/serviceaccount"

type legacyClaims struct {
	jwt.RegisteredClaims
	Namespace  string    `json:"kubernetes.io/serviceaccount/namespace"`
	Secret     string    `json:"kubernetes.io/serviceaccount/secret.name"`
	Account    string    `json:"kubernetes.io/serviceaccount/service-account.name"`
	AccountUID types.UID `json:"kubernetes.io/serviceaccount/service-account.uid"`
}

func (a Authority) issueLegacy(account *corev1.ServiceAccount, secret string) (string, error) {
	return a.sign(legacyClaims{
		RegisteredClaims: jwt.RegisteredClaims{Issuer: legacyIssuer, Subject: serviceaccount.MakeUsername(account.Namespace, account.Name)},
		Namespace:        account.Namespace, Secret: secret, Account: account.Name, AccountUID: account.UID,
	})
}

func (a Authority) authenticateLegacy(ctx context.Context, token string) (*authenticator.Response, error) {
	var c legacyClaims
	if err := a.verify(token, &c); err != nil {
		return nil, err
	}
	audiences, err := usableFor(ctx, []string{Issuer})
	if err != nil {
		return nil, err
	}
	found, err := a.Find(ctx, "secrets", c.Namespace, c.Secret)
	if err != nil {
		return nil, fmt.Errorf("service account token has been invalidated: %w", err)
	}
	secret := found.(*corev1.Secret)
	if secret.DeletionTimestamp != nil || subtle.ConstantTimeCompare(secret.Data[corev1.ServiceAccountTokenKey], []byte(token)) != 1 {
		return nil, errors.New("service account token has been invalidated: its Secret no longer holds it")
	}
	if err := a.checkAlive(ctx, "serviceaccounts", c.Namespace, Ref{c.Account, c.AccountUID}); err != nil {
		return nil, err
	}
	return &authenticator.Response{User: serviceaccount.UserInfo(c.Namespace, c.Account, string(c.AccountUID)), Audiences: audiences}, nil
}
