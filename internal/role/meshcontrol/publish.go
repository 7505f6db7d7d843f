package meshcontrol

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/mesh/gateway"
	"cluster.local/proa/internal/mesh/install/layout"
	"cluster.local/proa/internal/mesh/kinds"
	"cluster.local/proa/internal/mesh/wire"
)

// rootPublisher keeps the root where node proxies, istioctl and the API look for it.
func rootPublisher(root []byte, shared informers.SharedInformerFactory, client *loop.Client, log *slog.Logger) *loop.Loop {
	configMaps, admission := shared.Core().V1().ConfigMaps(), shared.Admissionregistration().V1()
	mutating, validating := admission.MutatingWebhookConfigurations(), admission.ValidatingWebhookConfigurations()
	watch := func(informer cache.SharedIndexInformer, namespace, name string) loop.Watch {
		return loop.On(informer, func(object loop.Object) []loop.Key {
			if object.GetNamespace() != namespace || object.GetName() != name {
				return nil
			}
			return []loop.Key{{}}
		})
	}
	publisher := loop.New(loop.Controller{
		Name: "root",
		Watches: []loop.Watch{
			watch(configMaps.Informer(), wire.RootNamespace, layout.RootConfigMap),
			watch(mutating.Informer(), "", layout.Injector), watch(validating.Informer(), "", layout.Validator),
		},
		Plan: func(context.Context, loop.Pass) ([]loop.Action, error) {
			// What is not found is nil.
			published, _ := configMaps.Lister().ConfigMaps(wire.RootNamespace).Get(layout.RootConfigMap)
			injector, _ := mutating.Lister().Get(layout.Injector)
			validator, _ := validating.Lister().Get(layout.Validator)
			return planRoot(root, published.DeepCopy(), injector.DeepCopy(), validator.DeepCopy()), nil
		},
	}, client, log)
	publisher.Wake(loop.Key{})
	return publisher
}

// planRoot changes the copies that it is given.
func planRoot(root []byte, published *corev1.ConfigMap, injector *admissionregistrationv1.MutatingWebhookConfiguration,
	validator *admissionregistrationv1.ValidatingWebhookConfiguration,
) (actions []loop.Action) {
	data := map[string]string{layout.RootKey: string(root)}
	if published == nil {
		meta := metav1.ObjectMeta{Namespace: wire.RootNamespace, Name: layout.RootConfigMap, Labels: ownLabels()}
		actions = append(actions, loop.Create(&corev1.ConfigMap{ObjectMeta: meta, Data: data}))
	} else if published.Data[layout.RootKey] != string(root) {
		published.Data = data
		actions = append(actions, loop.Update(published))
	}
	stale := map[loop.Object]bool{}
	trust := func(object loop.Object, client *admissionregistrationv1.WebhookClientConfig) {
		if !bytes.Equal(client.CABundle, root) {
			client.CABundle, stale[object] = root, true
		}
	}
	for i := 0; injector != nil && i < len(injector.Webhooks); i++ {
		trust(injector, &injector.Webhooks[i].ClientConfig)
	}
	for i := 0; validator != nil && i < len(validator.Webhooks); i++ {
		trust(validator, &validator.Webhooks[i].ClientConfig)
	}
	for object := range stale {
		actions = append(actions, loop.Update(object))
	}
	return actions
}

// createClasses makes those that are missing. The IngressClass is not the default: the cluster may have its own.
func createClasses(ctx context.Context, client dynamic.Interface) (failures error) {
	for _, class := range gateway.Classes() {
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(class)
		object, resource := &unstructured.Unstructured{Object: fields}, kinds.GatewayClasses
		if _, ok := class.(*networkingv1.IngressClass); ok && err == nil {
			resource = networkingv1.SchemeGroupVersion.WithResource("ingressclasses")
			object.SetGroupVersionKind(networkingv1.SchemeGroupVersion.WithKind("IngressClass"))
			object.SetAnnotations(nil)
		}
		if err == nil {
			object.SetLabels(ownLabels())
			_, err = client.Resource(resource).Create(ctx, object, metav1.CreateOptions{})
		}
		if err != nil && !apierrors.IsAlreadyExists(err) {
			failures = errors.Join(failures, fmt.Errorf("create the %s %s: %w", object.GetKind(), object.GetName(), err))
		}
	}
	return failures
}
