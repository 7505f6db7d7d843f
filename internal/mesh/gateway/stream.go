package gateway

import (
	"bytes"
	"context"
	"net/http"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
)

// StreamPath is where every server answers proxies.
const StreamPath = "/proa/v1/gateway"

const (
	heartbeat = 20 * time.Second
	// reviewEvery bounds how long a revoked token is still sent changes.
	reviewEvery = 10 * time.Minute
	// patience is how long an account may wait to become known as a proxy's.
	patience = 5 * time.Second
)

// ServeHTTP sends a proxy its configuration, as one line of JSON each time that
// it changes. The caller's service account says which.
func (c *Control) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), reviewEvery)
	defer cancel()
	token, _ := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	review, err := c.client.AuthenticationV1().TokenReviews().Create(ctx, &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}, metav1.CreateOptions{})
	var account types.NamespacedName
	if err == nil && review.Status.Authenticated {
		account.Namespace, account.Name, _ = serviceaccount.SplitUsername(review.Status.User.Username) // Another user gets no name.
	}
	if account.Name == "" {
		http.Error(w, "this path needs the token of a service account", http.StatusUnauthorized)
		return
	}
	var sent []byte
	for timer := time.NewTimer(patience); ; {
		current := c.latest.Load()
		config := current.configs[account]
		if config == nil && sent != nil {
			return
		} else if !bytes.Equal(config, sent) {
			if sent = config; !send(w, config) {
				return
			}
			timer.Reset(heartbeat)
		}
		select {
		case <-current.superseded:
		case <-ctx.Done():
			return
		case <-timer.C:
			if sent == nil {
				http.Error(w, account.String()+" is not the service account of a gateway or a waypoint", http.StatusForbidden)
				return
			} else if !send(w, []byte("\n")) {
				return
			}
			timer.Reset(heartbeat)
		}
	}
}

func send(w http.ResponseWriter, line []byte) bool {
	_, err := w.Write(line)
	return err == nil && http.NewResponseController(w).Flush() == nil
}
