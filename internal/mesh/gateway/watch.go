package gateway

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/tools/cache"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/mesh/kinds"
	"cluster.local/proa/internal/mesh/model"
	"cluster.local/proa/internal/mesh/waypoint"
)

var gatewayTypes = map[schema.GroupVersionResource]reflect.Type{
	kinds.GatewayClasses:     reflect.TypeFor[*gatewayv1.GatewayClass](),
	kinds.APIGateways:        reflect.TypeFor[*gatewayv1.Gateway](),
	kinds.ListenerSets:       reflect.TypeFor[*gatewayv1.ListenerSet](),
	kinds.HTTPRoutes:         reflect.TypeFor[*gatewayv1.HTTPRoute](),
	kinds.GRPCRoutes:         reflect.TypeFor[*gatewayv1.GRPCRoute](),
	kinds.TLSRoutes:          reflect.TypeFor[*gatewayv1.TLSRoute](),
	kinds.TCPRoutes:          reflect.TypeFor[*gatewayv1.TCPRoute](),
	kinds.ReferenceGrants:    reflect.TypeFor[*gatewayv1.ReferenceGrant](),
	kinds.BackendTLSPolicies: reflect.TypeFor[*gatewayv1.BackendTLSPolicy](),
}

// watch returns once the world has loaded, or ctx has ended. Its informers have
// ended when stopped returns.
func (c *Control) watch(ctx context.Context, changed chan<- struct{}) (w world, stopped func(), err error) {
	core, networking := c.shared.Core().V1(), c.shared.Networking().V1()
	typed := map[reflect.Type]cache.SharedIndexInformer{
		reflect.TypeFor[*corev1.Namespace]():          core.Namespaces().Informer(),
		reflect.TypeFor[*corev1.Pod]():                core.Pods().Informer(),
		reflect.TypeFor[*corev1.Service]():            core.Services().Informer(),
		reflect.TypeFor[*corev1.ServiceAccount]():     core.ServiceAccounts().Informer(),
		reflect.TypeFor[*corev1.Secret]():             core.Secrets().Informer(),
		reflect.TypeFor[*corev1.ConfigMap]():          core.ConfigMaps().Informer(),
		reflect.TypeFor[*appsv1.Deployment]():         c.shared.Apps().V1().Deployments().Informer(),
		reflect.TypeFor[*discoveryv1.EndpointSlice](): c.shared.Discovery().V1().EndpointSlices().Informer(),
		reflect.TypeFor[*networkingv1.Ingress]():      networking.Ingresses().Informer(),
		reflect.TypeFor[*networkingv1.IngressClass](): networking.IngressClasses().Informer(),
	}
	c.shared.Start(ctx.Done())
	w = world{typed: map[reflect.Type]cache.Store{}, istio: map[schema.GroupVersionResource]cache.Store{}, specs: &specs{}}
	var running sync.WaitGroup
	var all []cache.SharedIndexInformer
	ctx, stop := context.WithCancel(ctx)
	stopped = func() { stop(); running.Wait() }
	for _, resource := range slices.Concat(slices.Collect(maps.Keys(gatewayTypes)), istioResources) {
		informer := dynamicinformer.NewFilteredDynamicInformer(c.custom, resource, metav1.NamespaceAll, 0, nil, nil).Informer()
		if t, ok := gatewayTypes[resource]; ok {
			typed[t], err = informer, errors.Join(err, informer.SetTransform(decodeAs(t)))
		} else {
			w.istio[resource], all = informer.GetStore(), append(all, informer)
		}
		running.Go(func() { informer.RunWithContext(ctx) })
	}
	for t, informer := range typed {
		w.typed[t], all = informer.GetStore(), append(all, informer)
	}
	for _, informer := range all {
		registration, addErr := informer.AddEventHandler(loop.Handler(func(before, after loop.Object) {
			if matters(before, after) {
				select {
				case changed <- struct{}{}:
				default:
				}
			}
		}))
		if err = errors.Join(err, addErr); err != nil || !cache.WaitFor(ctx, "", registration.HasSyncedChecker()) {
			break
		}
	}
	return w, stopped, err
}

// decodeAs gives a store Go types. What does not fit one has been let in by another
// schema than ours, and keeps only its metadata.
func decodeAs(t reflect.Type) cache.TransformFunc {
	return func(object any) (any, error) {
		raw, ok := object.(*unstructured.Unstructured)
		if !ok {
			return object, nil
		}
		decoded := reflect.New(t.Elem()).Interface()
		if runtime.DefaultUnstructuredConverter.FromUnstructured(raw.Object, decoded) == nil {
			return decoded, nil
		}
		delete(raw.Object, "spec")
		delete(raw.Object, "status")
		decoded = reflect.New(t.Elem()).Interface()
		return decoded, runtime.DefaultUnstructuredConverter.FromUnstructured(raw.Object, decoded)
	}
}

// matters passes over the commonest changes that can alter no outcome.
func matters(before, after loop.Object) bool {
	if before == nil || after == nil {
		return true
	}
	switch after := after.(type) {
	case *corev1.Pod:
		return !maps.Equal(before.GetLabels(), after.Labels) || !slices.Equal(before.(*corev1.Pod).Status.PodIPs, after.Status.PodIPs) ||
			model.Serving(before.(*corev1.Pod)) != model.Serving(after)
	case *appsv1.Deployment:
		return before.GetLabels()[waypoint.ManagedLabel] != "" || after.Labels[waypoint.ManagedLabel] != ""
	}
	return true
}
