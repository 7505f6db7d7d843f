package controlplane

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/control/bynode"
	"cluster.local/proa/internal/mesh/ca"
	"cluster.local/proa/internal/mesh/kinds"
	"cluster.local/proa/internal/mesh/model"
	"cluster.local/proa/internal/mesh/waypoint"
	"cluster.local/proa/internal/mesh/xds"
	"cluster.local/proa/internal/network/changes"
	"cluster.local/proa/internal/network/endpoint"
	"cluster.local/proa/internal/pki"
)

const byAddress = "mesh.address"

// An input is something that resources are derived from. Only one field is set,
// and none for the policies, which are compiled together.
type input struct {
	pod, service               cache.ObjectName
	address, node              string
	trust, entries, everything bool
}

// view keeps the store equal to what the caches imply.
type view struct {
	client                          kubernetes.Interface
	pods, services                  cache.SharedIndexInformer
	namespaces, nodes               cache.SharedIndexInformer
	slices                          endpoint.Slices
	authorizations                  *policyKind
	authentications                 *policyKind
	requests, telemetries           *policyKind
	serviceEntries, workloadEntries *policyKind
	secret, configMap               cache.SharedIndexInformer // made when the control plane wakes
	builtIn                         *ca.Signer                // likewise
	signer                          atomic.Pointer[ca.Signer]
	log                             *slog.Logger
	informing                       sync.WaitGroup
	changed                         *changes.Set[input]
	store                           *xds.Store
	compared                        comparisons

	mu       sync.Mutex
	derived  derived
	advanced chan struct{} // closed and replaced when a change has been taken in
}

func newView(domain string, client kubernetes.Interface, istio dynamic.Interface, factory informers.SharedInformerFactory, log *slog.Logger) *view {
	return &view{
		client:          client,
		pods:            factory.Core().V1().Pods().Informer(),
		services:        factory.Core().V1().Services().Informer(),
		namespaces:      factory.Core().V1().Namespaces().Informer(),
		nodes:           factory.Core().V1().Nodes().Informer(),
		slices:          endpoint.NewSlices(factory),
		authorizations:  &policyKind{client: istio, resource: kinds.AuthorizationPolicies},
		authentications: &policyKind{client: istio, resource: kinds.PeerAuthentications},
		requests:        &policyKind{client: istio, resource: kinds.RequestAuthentications},
		telemetries:     &policyKind{client: istio, resource: kinds.Telemetries},
		log:             log,
		serviceEntries:  &policyKind{client: istio, resource: kinds.ServiceEntries},
		workloadEntries: &policyKind{client: istio, resource: kinds.WorkloadEntries},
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
	_ = bynode.Index(v.pods) // only if it has stopped
	changes.Watch(v.pods, func(pod *corev1.Pod) {
		v.changed.Add(input{pod: cache.MetaObjectToName(pod)})
		if pod.Status.PodIP != "" {
			v.changed.Add(input{address: pod.Status.PodIP})
		}
	})
	changes.Watch(v.services, func(s *corev1.Service) {
		if v.changed.Add(input{service: cache.MetaObjectToName(s)}); waypoint.Is(s) {
			v.changed.Add(input{everything: true})
		}
	})
	changes.Watch(v.namespaces, func(namespace *corev1.Namespace) {
		if namespace.Labels[waypoint.UseLabel] != "" {
			v.changed.Add(input{everything: true})
		}
	})
	changes.WatchPart(v.nodes, model.LocalityOf, func(node *corev1.Node) { v.changed.Add(input{node: node.Name}) })
	changes.Watch(v.slices.Informer, func(s *discoveryv1.EndpointSlice) { v.changed.Add(input{service: endpoint.ServiceOf(s)}) })
	v.watchSettings(ctx)
	inform := func(kind *policyKind, feeds input) {
		byNamespace := cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc}
		kind.informer = dynamicinformer.NewFilteredDynamicInformer(kind.client, kind.resource, corev1.NamespaceAll, 0, byNamespace, nil).Informer()
		changes.Watch(kind.informer, func(*unstructured.Unstructured) { v.changed.Add(feeds) })
		v.informing.Go(func() { kind.informer.RunWithContext(ctx) })
	}
	for _, kind := range v.policyKinds() {
		inform(kind, input{})
	}
	inform(v.serviceEntries, input{entries: true})
	inform(v.workloadEntries, input{everything: true})
	inform(v.telemetries, input{})
}

func (v *view) policyKinds() []*policyKind {
	return []*policyKind{v.authorizations, v.authentications, v.requests}
}

// load fills the store. The root signs unless a Secret names another.
func (v *view) load(ctx context.Context, root *pki.Authority) error {
	v.builtIn = ca.SelfSigned(root)
	if !cache.WaitFor(ctx, "", v.pods.HasSyncedChecker(), v.services.HasSyncedChecker(), v.slices.Informer.HasSyncedChecker(),
		v.namespaces.HasSyncedChecker(), v.nodes.HasSyncedChecker(), v.secret.HasSyncedChecker(), v.configMap.HasSyncedChecker(), v.requests.informer.HasSyncedChecker(),
		v.serviceEntries.informer.HasSyncedChecker(), v.workloadEntries.informer.HasSyncedChecker(), v.telemetries.informer.HasSyncedChecker(),
		v.authorizations.informer.HasSyncedChecker(), v.authentications.informer.HasSyncedChecker()) {
		return ctx.Err()
	}
	return v.refresh(input{}, input{trust: true}) // new policies bring in everything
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

func (k *policyKind) all() []*unstructured.Unstructured {
	return typed[*unstructured.Unstructured](k.informer.GetStore().List())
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
