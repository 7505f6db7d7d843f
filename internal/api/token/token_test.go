package token

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestOnlyLiveTokensOfOurOwnAuthenticate(t *testing.T) {
	now := time.Now()
	ago := func(d time.Duration) *metav1.Time { return new(metav1.NewTime(now.Add(-d))) }
	authority := func(account *metav1.ObjectMeta) Authority {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		if err != nil {
			t.Fatal(err)
		}
		return Authority{Key: key, Find: func(context.Context, string, string, string) (metav1.Object, error) { return account, nil }}
	}
	for name, c := range map[string]struct {
		account       metav1.ObjectMeta
		age           time.Duration
		foreign, want bool
	}{
		"fresh":                {account: metav1.ObjectMeta{UID: "1"}, want: true},
		"expired":              {account: metav1.ObjectMeta{UID: "1"}, age: 2 * time.Hour},
		"not yet valid":        {account: metav1.ObjectMeta{UID: "1"}, age: -time.Hour},
		"another key":          {account: metav1.ObjectMeta{UID: "1"}, foreign: true},
		"account recreated":    {account: metav1.ObjectMeta{UID: "2"}},
		"account just deleted": {account: metav1.ObjectMeta{UID: "1", DeletionTimestamp: ago(0)}, want: true},
		"account long deleted": {account: metav1.ObjectMeta{UID: "1", DeletionTimestamp: ago(time.Hour)}},
	} {
		verifier := authority(&c.account)
		signer := verifier
		if c.foreign {
			signer = authority(nil)
		}
		issued := now.Add(-c.age)
		token, err := signer.Issue(Binding{Namespace: "ns", ServiceAccount: Ref{Name: "sa", UID: "1"}}, []string{Issuer}, issued, issued.Add(time.Hour))
		if err != nil {
			t.Fatal(err)
		}
		if _, ok, err := verifier.AuthenticateToken(t.Context(), token); ok != c.want {
			t.Errorf("%s: got %v (%v), want %v", name, ok, err, c.want)
		}
	}
}
