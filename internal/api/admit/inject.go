package admit

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/warning"

	"cluster.local/proa/internal/api/kinds"
)

// An Injector changes new pods as a mutating webhook would, without the call.
type Injector struct {
	// Namespace holds the ConfigMaps that Inject is shown.
	Namespace string
	// Inject must change nothing but the pod. Its error refuses the pod.
	Inject func(pod *corev1.Pod, in *corev1.Namespace, settings []*corev1.ConfigMap) (changed bool, warning string, _ error)
}

// step comes before those that complete a pod's containers, so that they complete the added ones too.
func (i Injector) step(registry *kinds.Registry, namespaces *kinds.Memo[*corev1.Namespace]) mutator {
	configMaps := kinds.NewMemo[*corev1.ConfigMap](registry)
	return func(ctx context.Context, a admission.Attributes) error {
		pod, ok := a.GetObject().(*corev1.Pod)
		if !ok || a.GetOperation() != admission.Create || i.Inject == nil {
			return nil
		}
		namespace, err := namespaces.Get(ctx, "", a.GetNamespace())
		if err != nil {
			return err
		}
		settings, err := configMaps.List(ctx, i.Namespace)
		if err != nil {
			return err
		}
		changed, text, err := i.Inject(pod, namespace, settings)
		if err != nil {
			return admission.NewForbidden(a, err)
		}
		if warning.AddWarning(ctx, "", text); changed {
			registry.Scheme.Default(pod)
		}
		return nil
	}
}
