package api

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"cluster.local/proa/internal/api/token"
	"cluster.local/proa/internal/pki"
)

// whoIs returns the user name and groups that the server sees, or its refusal.
func whoIs(t *testing.T, config *rest.Config) string {
	review, err := kubernetes.NewForConfigOrDie(config).AuthenticationV1().SelfSubjectReviews().Create(t.Context(), &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err != nil {
		return string(apierrors.ReasonForError(err))
	}
	return fmt.Sprint(review.Status.UserInfo.Username, " ", review.Status.UserInfo.Groups)
}

func TestWhoMaySpeakForAnother(t *testing.T) {
	proxies := must(pki.LoadOrCreateAuthority(shared.config.DataDir, "front-proxy-ca"))(t)
	proxying := func(config *rest.Config) *rest.Config {
		config.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return transport.NewAuthProxyRoundTripper("alice", "", []string{"staff"}, nil, next)
		})
		return config
	}
	impersonating := func(config *rest.Config) *rest.Config {
		config.Impersonate = rest.ImpersonationConfig{UserName: "alice", Groups: []string{"staff"}}
		return config
	}
	const alice = "alice [staff system:authenticated]"
	for name, c := range map[string]struct {
		config *rest.Config
		want   string
	}{
		"the front proxy":           {proxying(shared.certified(proxies, "front-proxy-client")), alice},
		"another name under its CA": {proxying(shared.certified(proxies, "other")), "Unauthorized"},
		"its name under another CA": {proxying(shared.certified(shared.config.CA, "front-proxy-client")), "front-proxy-client [system:authenticated]"},
		"headers alone":             {proxying(shared.anonymous()), "Forbidden"},
		"an administrator":          {impersonating(shared.adminConfig()), alice},
		"a user":                    {impersonating(shared.certified(shared.config.CA, "bob")), "Forbidden"},
	} {
		if got := whoIs(t, c.config); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestLegacyTokenLivesAsLongAsItsAccount(t *testing.T) {
	ns, ctx, core := newNamespace(t), t.Context(), shared.admin.CoreV1()
	secret := must(core.Secrets(ns).Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "robot", Annotations: map[string]string{corev1.ServiceAccountNameKey: "robot"}}, Type: corev1.SecretTypeServiceAccountToken,
	}, metav1.CreateOptions{}))(t)
	must(core.ServiceAccounts(ns).Create(ctx, &corev1.ServiceAccount{ObjectMeta: named("robot")}, metav1.CreateOptions{}))(t)
	eventually(t, func() error {
		secret = must(core.Secrets(ns).Get(ctx, "robot", metav1.GetOptions{}))(t)
		return holds(len(secret.Data) == 3, "the Secret is not filled in")
	})
	bearer := withToken(string(secret.Data["token"]))
	bearer.CAData = secret.Data["ca.crt"]
	if got, want := whoIs(t, bearer), fmt.Sprintf("system:serviceaccount:%s:robot [system:serviceaccounts system:serviceaccounts:%[1]s system:authenticated]", ns); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	succeed(t, core.ServiceAccounts(ns).Delete(ctx, "robot", metav1.DeleteOptions{}))
	if got := whoIs(t, bearer); got != "Unauthorized" {
		t.Errorf("without its account, got %s", got)
	}
	eventually(t, func() error {
		_, err := core.Secrets(ns).Get(ctx, "robot", metav1.GetOptions{})
		return holds(apierrors.IsNotFound(err), "the Secret is left")
	})
}

func TestTokensDieWithTheirSecretOrNode(t *testing.T) {
	ns, ctx, core := newNamespace(t), t.Context(), shared.admin.CoreV1()
	must(core.Secrets(ns).Create(ctx, &corev1.Secret{ObjectMeta: named(ns)}, metav1.CreateOptions{}))(t)
	must(core.Nodes().Create(ctx, &corev1.Node{ObjectMeta: named(ns)}, metav1.CreateOptions{}))(t)
	for kind, remove := range map[string]func() error{
		"Secret": func() error { return core.Secrets(ns).Delete(ctx, ns, metav1.DeleteOptions{}) },
		"Node":   func() error { return core.Nodes().Delete(ctx, ns, metav1.DeleteOptions{}) },
	} {
		request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: kind, Name: ns}}}
		bearer := withToken(must(core.ServiceAccounts(ns).CreateToken(ctx, "default", request, metav1.CreateOptions{}))(t).Status.Token)
		before := statusOf(t, bearer, "/apis")
		succeed(t, remove())
		if after := statusOf(t, bearer, "/apis"); before != http.StatusOK || after != http.StatusUnauthorized {
			t.Errorf("bound to a %s, got %d and then %d", kind, before, after)
		}
	}
}

func TestPublishedKeyVerifiesTokens(t *testing.T) {
	ns, ctx := newNamespace(t), t.Context()
	issued := must(shared.admin.CoreV1().ServiceAccounts(ns).CreateToken(ctx, "default", &authenticationv1.TokenRequest{}, metav1.CreateOptions{}))(t).Status.Token
	var published struct {
		Issuer string
		Keys   []struct{ Kid, X, Y string }
	}
	for _, path := range []string{"/.well-known/openid-configuration", "/openid/v1/jwks"} {
		succeed(t, json.Unmarshal(must(kubernetes.NewForConfigOrDie(withToken(issued)).RESTClient().Get().AbsPath(path).DoRaw(ctx))(t), &published))
	}
	key, decode := published.Keys[0], base64.RawURLEncoding.DecodeString
	public := must(ecdsa.ParseUncompressedPublicKey(elliptic.P256(), slices.Concat([]byte{4}, must(decode(key.X))(t), must(decode(key.Y))(t))))(t)
	parsed := must(jwt.Parse(issued, func(*jwt.Token) (any, error) { return public, nil }, jwt.WithIssuer(token.Issuer)))(t)
	if published.Issuer != token.Issuer || parsed.Header["kid"] != key.Kid {
		t.Errorf("published %+v for a token with the header %v", published, parsed.Header)
	}
}

func TestOIDCUsersAreMappedAndChecked(t *testing.T) {
	newKey := func() *ecdsa.PrivateKey { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t) }
	key := newKey()
	point, encode := must(key.PublicKey.Bytes())(t), base64.RawURLEncoding.EncodeToString
	issuer := newBackend(t, "", http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		// One document does for both paths.
		fmt.Fprintf(w, `{"issuer":"https://%s","jwks_uri":"https://%[1]s/keys","keys":[{"kty":"EC","crv":"P-256","x":%q,"y":%q}]}`, req.Host, encode(point[1:33]), encode(point[33:]))
	}))
	s := ownServer(t, t.TempDir(), func(c *Config) {
		c.AuthenticationConfig = savedOnWindows(t, fmt.Sprintf(`
apiVersion: apiserver.config.k8s.io/v1
kind: AuthenticationConfiguration
anonymous: {enabled: true, conditions: [{path: /livez}]}
jwt:
- issuer: {url: %q, audiences: [kubectl], certificateAuthority: %q}
  claimValidationRules: [{expression: "claims.sub != 'banned'"}]
  claimMappings: {username: {claim: sub, prefix: "oidc:"}, groups: {expression: "[claims.team]"}}`, issuer.URL, shared.config.CA.CertPEM()))
	})
	bearer := func(key *ecdsa.PrivateKey, subject, audience string, life time.Duration) *rest.Config {
		config := s.anonymous()
		claims := jwt.MapClaims{"iss": issuer.URL, "sub": subject, "aud": audience, "team": "blue", "exp": time.Now().Add(life).Unix()}
		config.BearerToken = must(jwt.NewWithClaims(jwt.SigningMethodES256, claims).SignedString(key))(t)
		return config
	}
	good := bearer(key, "alice", "kubectl", time.Hour)
	eventually(t, func() error {
		got := whoIs(t, good)
		return holds(got == "oidc:alice [blue system:authenticated]", got)
	})
	review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: good.BearerToken}}
	if status := must(s.admin.AuthenticationV1().TokenReviews().Create(t.Context(), review, metav1.CreateOptions{}))(t).Status; status.User.Username != "oidc:alice" {
		t.Errorf("a review says %+v", status)
	}
	for name, config := range map[string]*rest.Config{
		"forged": bearer(newKey(), "alice", "kubectl", time.Hour), "for another": bearer(key, "alice", "shop", time.Hour),
		"expired": bearer(key, "alice", "kubectl", -time.Hour), "banned": bearer(key, "banned", "kubectl", time.Hour), "missing": s.anonymous(),
	} {
		if got := whoIs(t, config); got != "Unauthorized" {
			t.Errorf("with a token that is %s, got %s", name, got)
		}
	}
	if got := statusOf(t, s.anonymous(), "/livez"); got != http.StatusOK {
		t.Errorf("the path left open to all gave %d", got)
	}
}
