package controlplane

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/mesh/model"
	"cluster.local/proa/internal/mesh/spiffe"
	"cluster.local/proa/internal/mesh/xds"
)

type administratorKey struct{}

// AsAdministrator marks the context of a request whose sender is known to be one.
func AsAdministrator(ctx context.Context) context.Context {
	return context.WithValue(ctx, administratorKey{}, true)
}

// authenticate believes the node that a connection was accepted for, or else a service account's token.
func (s *Server) authenticate(ctx context.Context) (xds.Caller, error) {
	if remote, ok := peer.FromContext(ctx); ok {
		if node, ok := remote.Addr.(origin); ok {
			return xds.Caller{Node: string(node)}, nil
		}
	}
	if ctx.Value(administratorKey{}) != nil {
		return xds.Caller{Administrator: true}, nil
	}
	refusal := status.Error(codes.Unauthenticated, "this call needs a service account's token, for the audience "+xds.Audience)
	token, ok := strings.CutPrefix(only(metadata.ValueFromIncomingContext(ctx, "authorization")), "Bearer ")
	if !ok {
		return xds.Caller{}, refusal
	}
	question := authenticationv1.TokenReviewSpec{Token: token, Audiences: []string{xds.Audience}}
	review, err := s.view.client.AuthenticationV1().TokenReviews().Create(ctx, &authenticationv1.TokenReview{Spec: question}, metav1.CreateOptions{})
	if err != nil {
		return xds.Caller{}, status.Errorf(codes.Unavailable, "review the token: %v", err)
	}
	user := review.Status.User
	caller := xds.Caller{Pod: only(user.Extra[serviceaccount.PodNameKey])}
	caller.Namespace, caller.ServiceAccount, err = serviceaccount.SplitUsername(user.Username)
	if err != nil || !review.Status.Authenticated || !slices.Contains(review.Status.Audiences, xds.Audience) {
		return xds.Caller{}, refusal
	}
	if caller.Namespace == model.RootNamespace && caller.ServiceAccount == s.cfg.NodeProxyAccount {
		caller.Node = only(user.Extra[serviceaccount.NodeNameKey])
	}
	return caller, nil
}

func only(values []string) string {
	if len(values) != 1 {
		return ""
	}
	return values[0]
}

// entitled admits a node to the identities of its own pods, and a pod to its own.
func (s *Server) entitled(ctx context.Context, id spiffe.ID) error {
	caller, err := s.authenticate(ctx)
	if err != nil {
		return err
	}
	s.view.mu.Lock()
	mesh := s.view.derived.mesh
	s.view.mu.Unlock()
	if caller.Node == "" {
		if caller.Pod != "" && mesh.Identity(caller.Namespace, caller.ServiceAccount) == id {
			return nil
		}
		return fmt.Errorf("%s is not a pod that runs as %s", caller.ID(), id)
	}
	for _, pod := range indexed[*corev1.Pod](s.view.pods, cache.NamespaceIndex, id.Namespace) {
		_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey] // which the node wrote itself
		if !mirror && pod.Spec.NodeName == caller.Node && model.IsWorkload(pod) && mesh.Identity(pod.Namespace, pod.Spec.ServiceAccountName) == id {
			return nil
		}
	}
	return fmt.Errorf("no pod on node %s runs as %s", caller.Node, id)
}
