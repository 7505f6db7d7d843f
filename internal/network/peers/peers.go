// Package peers gives a node its own pods, and apart from them those of the whole cluster.
//
// Following all costs the servers an event for each node and each change, and only
// NetworkPolicies and gateways look at them. So an agent begins when one of those asks.
package peers

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/podstate"
)

// NodeInformers returns a factory whose pods are those of one node.
func NodeInformers(client kubernetes.Interface, node string) informers.SharedInformerFactory {
	factory := informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithTransform(func(object any) (any, error) {
		if object, ok := object.(metav1.Object); ok {
			object.SetManagedFields(nil)
		}
		return object, nil
	}))
	factory.InformerFor(&corev1.Pod{}, func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer {
		return selected(client, "spec.nodeName="+node)
	})
	return factory
}

func selected(client kubernetes.Interface, selector string) cache.SharedIndexInformer {
	return coreinformers.NewFilteredPodInformer(client, metav1.NamespaceAll, 0, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc},
		func(options *metav1.ListOptions) { options.FieldSelector = selector })
}

// Pods holds at least the outline of each pod that has an address.
type Pods struct {
	// Informer is for handlers. It may stay silent until Need.
	Informer cache.SharedIndexInformer
	need     func()
}

// Shared returns the pods that a factory follows anyway.
func Shared(factory informers.SharedInformerFactory) Pods {
	return Pods{factory.Core().V1().Pods().Informer(), func() {}}
}

// OnDemand returns pods that run follows from the first Need on.
func OnDemand(client kubernetes.Interface) (pods Pods, run func(context.Context) error, err error) {
	informer := selected(client, "status.podIP!=")
	err = informer.SetTransform(func(object any) (any, error) {
		if pod, ok := object.(*corev1.Pod); ok {
			pod.ManagedFields = nil
			podstate.Outline(pod)
		}
		return object, nil
	})
	needed := make(chan struct{})
	return Pods{informer, sync.OnceFunc(func() { close(needed) })}, func(ctx context.Context) error {
		select {
		case <-needed:
			informer.RunWithContext(ctx)
		case <-ctx.Done():
		}
		return nil
	}, err
}

// Need has the pods followed from now on, and returns those that are known so far.
func (p Pods) Need() corelisters.PodLister {
	p.need()
	return corelisters.NewPodLister(p.Informer.GetIndexer())
}

// Await is Need for a caller who wants them all. It returns false if ctx ends first.
func (p Pods) Await(ctx context.Context) bool {
	p.need()
	return cache.WaitFor(ctx, "", p.Informer.HasSyncedChecker())
}
