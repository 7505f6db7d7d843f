package token

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/api/store"
	"cluster.local/proa/internal/api/upkeep"
)

// Secrets fills in the Secrets that ask for a legacy token, and deletes those
// whose account has gone.
type Secrets struct {
	Authority Authority
	Client    kubernetes.Interface
	RootCA    []byte
}

// Run works until ctx ends. It watches nothing before the first Secret exists.
func (s Secrets) Run(ctx context.Context, usage *store.Usage, log *slog.Logger) {
	select {
	case <-usage.Follow(corev1.Resource("secrets")).Changed():
	case <-ctx.Done():
		return
	}
	changes := usage.Follow(corev1.Resource("serviceaccounts"))
	ofType := fields.OneTermEqualSelector("type", string(corev1.SecretTypeServiceAccountToken))
	known, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(s.Client.CoreV1().RESTClient(), "secrets", "", ofType),
		ObjectType:    &corev1.Secret{},
		Handler:       cache.ResourceEventHandlerFuncs{AddFunc: func(any) { changes.Wake() }, UpdateFunc: func(_, _ any) { changes.Wake() }},
	})
	pass := func(ctx context.Context) (time.Duration, error) {
		var errs []error
		for _, secret := range known.List() {
			errs = append(errs, s.tend(ctx, secret.(*corev1.Secret)))
		}
		return 0, errors.Join(errs...)
	}
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { informer.RunWithContext(ctx) })
	upkeep.Run(ctx, changes.Changed(), log, pass)
}

func (s Secrets) tend(ctx context.Context, secret *corev1.Secret) error {
	secrets, owner := s.Client.CoreV1().Secrets(secret.Namespace), secret.Annotations[corev1.ServiceAccountUIDKey]
	found, err := s.Authority.Find(ctx, "serviceaccounts", secret.Namespace, secret.Annotations[corev1.ServiceAccountNameKey])
	switch missing := apierrors.IsNotFound(err); {
	case missing && owner == "":
		return nil // The account may be further down in the same manifest.
	case missing || err == nil && owner != "" && owner != string(found.GetUID()):
		return secrets.Delete(ctx, secret.Name, *metav1.NewRVDeletionPrecondition(secret.ResourceVersion))
	case err != nil:
		return err
	}
	data := map[string][]byte{}
	maps.Copy(data, secret.Data)
	data[corev1.ServiceAccountRootCAKey], data[corev1.ServiceAccountNamespaceKey] = s.RootCA, []byte(secret.Namespace)
	if len(data[corev1.ServiceAccountTokenKey]) == 0 {
		token, err := s.Authority.issueLegacy(found.(*corev1.ServiceAccount), secret.Name)
		if err != nil {
			return err
		}
		data[corev1.ServiceAccountTokenKey] = []byte(token)
	}
	if owner != "" && maps.EqualFunc(data, secret.Data, bytes.Equal) {
		return nil
	}
	filled := secret.DeepCopy()
	filled.Data, filled.Annotations[corev1.ServiceAccountUIDKey] = data, string(found.GetUID())
	_, err = secrets.Update(ctx, filled, metav1.UpdateOptions{})
	return err
}
