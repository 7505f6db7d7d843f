// Package gate serves a node's endpoints on the network, to those who may use them.
//
// A caller shows a certificate from the cluster's CA, or a token that the API
// vouches for. The API then decides on a subresource of the Node, as it does for
// the kubelet. Nobody is anonymous, and what cannot be checked is refused.
package gate

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/kubernetes"

	"cluster.local/proa/internal/doorman"
)

// A permission is remembered this long, so that a scrape seldom costs the API anything.
const remembered = time.Minute

// A Gate guards one node's endpoints.
type Gate struct {
	NodeName    string
	Endpoints   http.Handler
	Listener    net.Listener
	Certificate func(*tls.ClientHelloInfo) (*tls.Certificate, error)
	ClientCAs   *x509.CertPool
	Client      kubernetes.Interface
	Log         *slog.Logger

	allowed *cache.LRUExpireCache
}

// Run serves until ctx is cancelled.
func (g *Gate) Run(ctx context.Context) error {
	g.allowed = cache.NewLRUExpireCache(256)
	server := &http.Server{
		Handler:           http.HandlerFunc(g.serve),
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ErrorLog:          slog.NewLogLogger(g.Log.Handler(), slog.LevelDebug),
		MaxHeaderBytes:    256 << 10,
		ReadHeaderTimeout: 30 * time.Second,
		IdleTimeout:       5 * time.Minute,
		TLSConfig: &tls.Config{
			GetCertificate: g.Certificate,
			ClientCAs:      g.ClientCAs, ClientAuth: tls.VerifyClientCertIfGiven, MinVersion: tls.VersionTLS12,
		},
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.ServeTLS(doorman.Guard(g.Listener, doorman.Some), "", ""); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (g *Gate) serve(w http.ResponseWriter, r *http.Request) {
	verb, subresources := needs(r)
	credential := "token " + r.Header.Get("Authorization")
	if len(r.TLS.PeerCertificates) > 0 {
		credential = "certificate " + string(r.TLS.PeerCertificates[0].Raw)
	}
	key := sha256.Sum256([]byte(verb + " " + subresources[0] + " " + credential))
	if _, ok := g.allowed.Get(key); !ok {
		if code, err := g.check(r, verb, subresources); err != nil {
			http.Error(w, err.Error(), code)
			return
		}
		g.allowed.Add(key, true, remembered)
	}
	g.Endpoints.ServeHTTP(w, r)
}

// needs returns the verb that a request needs, on any one of the subresources.
// It cleans the path as the endpoints' mux does, to which an escaped slash is no separator.
func needs(r *http.Request) (verb string, subresources []string) {
	first, _, _ := strings.Cut(strings.TrimPrefix(path.Clean(r.URL.EscapedPath()), "/"), "/")
	verb = "create"
	// A WebSocket opens with GET, but whoever may only read must not get a shell.
	if reads := []string{"metrics", "stats", "pods", "healthz", "containerLogs"}; slices.Contains(reads, first) && (r.Method == http.MethodGet || r.Method == http.MethodHead) {
		verb = "get"
	}
	switch first {
	case "metrics", "stats":
		return verb, []string{first}
	case "pods", "healthz":
		return verb, []string{first, "proxy"}
	}
	return verb, []string{"proxy"}
}

func (g *Gate) check(r *http.Request, verb string, subresources []string) (code int, err error) {
	ctx, cancel := context.WithTimeout(r.Context(), 10*time.Second)
	defer cancel()
	user, err := g.identify(ctx, r)
	switch {
	case err != nil:
		return http.StatusServiceUnavailable, fmt.Errorf("the API cannot check the token: %w", err)
	case user.Username == "":
		return http.StatusUnauthorized, errors.New("unauthorized: show a client certificate or a valid bearer token")
	case slices.Contains(user.Groups, "system:masters"):
		return 0, nil
	}
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: user.Username, UID: user.UID, Groups: user.Groups, Extra: map[string]authorizationv1.ExtraValue{},
	}}
	for key, values := range user.Extra {
		review.Spec.Extra[key] = authorizationv1.ExtraValue(values)
	}
	for _, subresource := range subresources {
		review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{Verb: verb, Version: "v1", Resource: "nodes", Subresource: subresource, Name: g.NodeName}
		answer, err := g.Client.AuthorizationV1().SubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
		if err != nil {
			return http.StatusServiceUnavailable, fmt.Errorf("the API cannot check the permission: %w", err)
		} else if answer.Status.Allowed {
			return 0, nil
		}
	}
	return http.StatusForbidden, fmt.Errorf("forbidden: user %q may not %s nodes/%s", user.Username, verb, subresources[0])
}

// identify returns a user with no name if the caller is unknown.
func (g *Gate) identify(ctx context.Context, r *http.Request) (user authenticationv1.UserInfo, err error) {
	if shown := r.TLS.PeerCertificates; len(shown) > 0 { // and verified in the handshake
		subject := shown[0].Subject
		return authenticationv1.UserInfo{Username: subject.CommonName, Groups: append(slices.Clone(subject.Organization), "system:authenticated")}, nil
	}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if token = strings.TrimSpace(token); !strings.EqualFold(scheme, "bearer") || token == "" {
		return user, nil
	}
	review, err := g.Client.AuthenticationV1().TokenReviews().Create(ctx, &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}, metav1.CreateOptions{})
	if err != nil || !review.Status.Authenticated {
		return user, err
	}
	return review.Status.User, nil
}
