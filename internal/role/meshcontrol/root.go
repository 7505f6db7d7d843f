package meshcontrol

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"cluster.local/proa/internal/mesh/reach"
	"cluster.local/proa/internal/mesh/wire"
	"cluster.local/proa/internal/pki"
)

// loadOrCreateRoot returns the authority that the first replica made, or that Istio left.
func loadOrCreateRoot(ctx context.Context, client kubernetes.Interface) (*pki.Authority, error) {
	secrets := client.CoreV1().Secrets(wire.RootNamespace)
	secret, err := secrets.Get(ctx, reach.RootSecret, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		secret = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: reach.RootSecret, Labels: ownLabels()}, Data: map[string][]byte{}}
		if secret.Data[reach.RootCertificate], secret.Data[reach.RootKey], err = pki.NewAuthority("mesh-ca"); err == nil {
			secret, err = secrets.Create(ctx, secret, metav1.CreateOptions{})
		}
		if apierrors.IsAlreadyExists(err) {
			secret, err = secrets.Get(ctx, reach.RootSecret, metav1.GetOptions{})
		}
	}
	var root *pki.Authority
	if err == nil {
		root, err = pki.ParseAuthority(secret.Data[reach.RootCertificate], secret.Data[reach.RootKey])
	}
	if err != nil {
		return nil, fmt.Errorf("the Secret %s/%s: %w", wire.RootNamespace, reach.RootSecret, err)
	}
	return root, nil
}
