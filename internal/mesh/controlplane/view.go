package controlplane

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/mesh/kinds"
	"cluster.local/proa/internal/mesh/model"
	"cluster.local/proa/internal/mesh/xds"
	"cluster.local/proa/internal/network/changes"
	"cluster.local/proa/internal/network/endpoint"
)

const byAddress = "mesh.address"

// An input is something that resources are derived from. Only one field is set,
// and none for the policies, which are compiled together.
type input struct {
	pod, service cache.ObjectName
	address      string
}

// view keeps the store equal to what the caches imply.
type view struct {
	client          kubernetes.Interface
	pods, services  cache.SharedIndexInformer
	slices          endpoint.Slices
	authorizations  *policyKind
	authentications *policyKind
	informing       sync.WaitGroup
	changed         *changes.Set[input]
	store           *xds.Store

	mu       sync.Mutex
	derived  derived
	advanced chan struct{} // closed and replaced when a change has been taken in
}

func newView(domain string, client kubernetes.Interface, istio dynamic.Interface, factory informers.SharedInformerFactory) *view {
	return &view{
		client:          client,
		pods:            factory.Core().V1().Pods().Informer(),
		services:        factory.Core().V1().Services().Informer(),
		slices:          endpoint.NewSlices(factory),
		authorizations:  &policyKind{client: istio, resource: kinds.AuthorizationPolicies},
		authentications: &policyKind{client: istio, resource: kinds.PeerAuthentications},
		changed:         changes.NewSet[input](),
		store:           xds.NewStore(),
		derived:         newDerived(domain),
		advanced:        make(chan struct{}),
	}
}

// watch starts taking note of changes.
func (v *view) watch(ctx context.Context) {
	// This fails only if the index is there already or the informer has stopped.
	_ = v.pods.AddIndexers(cache.Indexers{byAddress: func(object any) ([]string, error) {
		if pod := object.(*corev1.Pod); model.IsWorkload(pod) && pod.Status.PodIP != "" {
			return []string{pod.Status.PodIP}, nil
		}
		return nil, nil
	}})
	changes.Watch(v.pods, func(pod *corev1.Pod) {
		v.changed.Add(input{pod: cache.MetaObjectToName(pod)})
		if pod.Status.PodIP != "" {
			v.changed.Add(input{address: pod.Status.PodIP})
		}
	})
	changes.Watch(v.services, func(s *corev1.Service) { v.changed.Add(input{service: cache.MetaObjectToName(s)}) })
	changes.Watch(v.slices.Informer, func(s *discoveryv1.EndpointSlice) { v.changed.Add(input{service: endpoint.ServiceOf(s)}) })
	for _, kind := range []*policyKind{v.authorizations, v.authentications} {
		byNamespace := cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc}
		kind.informer = dynamicinformer.NewFilteredDynamicInformer(kind.client, kind.resource, corev1.NamespaceAll, 0, byNamespace, nil).Informer()
		changes.Watch(kind.informer, func(*unstructured.Unstructured) { v.changed.Add(input{}) })
		v.informing.Go(func() { kind.informer.RunWithContext(ctx) })
	}
}

// load fills the store.
func (v *view) load(ctx context.Context) error {
	if !cache.WaitFor(ctx, "", v.pods.HasSyncedChecker(), v.services.HasSyncedChecker(), v.slices.Informer.HasSyncedChecker(),
		v.authorizations.informer.HasSyncedChecker(), v.authentications.informer.HasSyncedChecker()) {
		return ctx.Err()
	}
	for _, service := range v.services.GetStore().List() {
		v.changed.Add(input{service: cache.MetaObjectToName(service.(*corev1.Service))})
	}
	return v.refresh(input{}) // new policies bring in every pod
}

// follow applies changes until ctx ends.
func (v *view) follow(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-v.changed.Wake():
			if err := v.refresh(); err != nil {
				return err
			}
		}
	}
}

// refresh derives anew what depends on the noted changes and on the given inputs.
func (v *view) refresh(also ...input) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	close(v.advanced)
	v.advanced = make(chan struct{})
	return v.store.Apply(v.derive(append(v.changed.Take(), also...)))
}

// nextRefresh returns a channel that the next refresh closes.
func (v *view) nextRefresh() <-chan struct{} {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.advanced
}

func cached[T any](informer cache.SharedInformer, name cache.ObjectName) (T, bool) {
	object, _, _ := informer.GetStore().GetByKey(name.String()) // a cache cannot fail
	typed, ok := object.(T)
	return typed, ok
}

func indexed[T any](informer cache.SharedIndexInformer, index, value string) []T {
	objects, _ := informer.GetIndexer().ByIndex(index, value) // the index exists
	return typed[T](objects)
}

func typed[T any](objects []any) []T {
	list := make([]T, len(objects))
	for i, object := range objects {
		list[i] = object.(T)
	}
	return list
}
