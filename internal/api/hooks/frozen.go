package hooks

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

// A frozen informer watches nothing and is always in sync. The plugins take
// their configuration only from informers, and real ones would lag.
type frozen struct {
	cache.SharedIndexInformer
	content cache.Indexer
}

func newIndexer() cache.Indexer {
	return cache.NewIndexer(cache.MetaNamespaceKeyFunc, cache.Indexers{})
}

// freeze makes the factory's informer of one type hold just the given objects.
func freeze(factory informers.SharedInformerFactory, objects []runtime.Object) error {
	content := newIndexer()
	for _, obj := range objects {
		if err := content.Add(obj); err != nil {
			return err
		}
	}
	install(factory, objects[0], content)
	return nil
}

func install(factory informers.SharedInformerFactory, example runtime.Object, content cache.Indexer) {
	factory.InformerFor(example, func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer {
		return &frozen{SharedIndexInformer: cache.NewSharedIndexInformer(&cache.ListWatch{}, example, 0, nil), content: content}
	})
}

func (f *frozen) GetIndexer() cache.Indexer { return f.content }

func (*frozen) HasSynced() bool { return true }

func (*frozen) Run(<-chan struct{}) {}

func (*frozen) RunWithContext(context.Context) {}

func (f *frozen) AddEventHandler(cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	return f, nil
}

func (*frozen) RemoveEventHandler(cache.ResourceEventHandlerRegistration) error { return nil }

// namespaces is an indexer that reads the store, so that a selector sees a label
// which was set a moment ago.
type namespaces struct {
	cache.Indexer
	ctx    context.Context
	client kubernetes.Interface
	get    func(ctx context.Context, name string) (*corev1.Namespace, error)
}

func (n namespaces) GetByKey(name string) (any, bool, error) {
	namespace, err := n.get(n.ctx, name)
	if apierrors.IsNotFound(err) {
		return nil, false, nil
	}
	return namespace, err == nil, err
}

// List serves the policies whose parameters are namespaces. It has no way to
// report a failure, which is therefore the same as finding none.
func (n namespaces) List() (all []any) {
	if list, err := n.client.CoreV1().Namespaces().List(n.ctx, metav1.ListOptions{}); err == nil {
		for i := range list.Items {
			all = append(all, &list.Items[i])
		}
	}
	return all
}
