// Package serviceaccount gives each namespace what its pods need to reach the
// API: the default ServiceAccount, and the ConfigMap with the cluster's CA.
package serviceaccount

import (
	"context"
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"

	"cluster.local/proa/internal/control/loop"
)

const (
	accountName = "default"
	rootName    = "kube-root-ca.crt"
)

// New returns the controller, which publishes rootPEM.
func New(shared informers.SharedInformerFactory, rootPEM []byte) loop.Controller {
	core := shared.Core().V1()
	namespaces, accounts, configMaps := core.Namespaces().Lister(), core.ServiceAccounts().Lister(), core.ConfigMaps().Lister()
	return loop.Controller{
		Name: "serviceaccount-controller",
		Watches: []loop.Watch{
			loop.On(core.Namespaces().Informer(), loop.Self[*corev1.Namespace]),
			loop.On(core.ServiceAccounts().Informer(), namespaceOf[*corev1.ServiceAccount](accountName)),
			loop.On(core.ConfigMaps().Informer(), namespaceOf[*corev1.ConfigMap](rootName)),
		},
		Plan: func(_ context.Context, pass loop.Pass) ([]loop.Action, error) {
			namespace, err := namespaces.Get(pass.Key.Name)
			if err != nil || namespace.DeletionTimestamp != nil {
				return nil, nil
			}
			// A lister's only error is that there is no such object.
			account, _ := accounts.ServiceAccounts(namespace.Name).Get(accountName)
			root, _ := configMaps.ConfigMaps(namespace.Name).Get(rootName)
			return plan(namespace.Name, account, root, string(rootPEM)), nil
		},
	}
}

func namespaceOf[T loop.Object](name string) func(T) []loop.Key {
	return func(obj T) []loop.Key {
		if obj.GetName() != name {
			return nil
		}
		return []loop.Key{{Name: obj.GetNamespace()}}
	}
}

func plan(namespace string, account *corev1.ServiceAccount, root *corev1.ConfigMap, rootPEM string) (actions []loop.Action) {
	data := map[string]string{corev1.ServiceAccountRootCAKey: rootPEM}
	if root == nil {
		actions = append(actions, loop.Create(&corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: rootName}, Data: data,
		}))
	} else if !maps.Equal(root.Data, data) {
		root = root.DeepCopy()
		root.Data = data
		actions = append(actions, loop.Update(root))
	}
	if account == nil {
		actions = append(actions, loop.Create(&corev1.ServiceAccount{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: accountName},
		}))
	}
	return actions
}
