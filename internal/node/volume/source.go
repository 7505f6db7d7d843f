package volume

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

const (
	configMaps = "configmaps"
	secrets    = "secrets"
	claims     = "persistentvolumeclaims"
)

// A source is a ConfigMap or a Secret. A claim is one too, but is only watched.
type source struct{ resource, namespace, name string }

// read asks the API itself, so a pod never starts with older data than its
// creator had already stored.
func (s source) read(ctx context.Context, client kubernetes.Interface) (map[string][]byte, error) {
	if s.resource == secrets {
		secret, err := client.CoreV1().Secrets(s.namespace).Get(ctx, s.name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		return secret.Data, nil
	}
	configMap, err := client.CoreV1().ConfigMaps(s.namespace).Get(ctx, s.name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	data := map[string][]byte{}
	for key, value := range configMap.BinaryData {
		data[key] = value
	}
	for key, value := range configMap.Data {
		data[key] = []byte(value)
	}
	return data, nil
}

// sourceWatches has one watch for each source that some pod mounts. A node asks
// for no other Secret than those.
type sourceWatches struct {
	client kubernetes.Interface

	mu      sync.Mutex
	watches map[source]*sourceWatch
}

type sourceWatch struct {
	users map[*Set]bool
	stop  func()
}

// follow must be called with s.mu held.
func (s *Set) follow(src source) {
	if !s.watched[src] {
		s.watched[src] = true
		s.sources.join(src, s)
	}
}

func (w *sourceWatches) join(src source, user *Set) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.watches == nil {
		w.watches = map[source]*sourceWatch{}
	}
	if w.watches[src] == nil {
		w.watches[src] = &sourceWatch{users: map[*Set]bool{}, stop: w.start(src)}
	}
	w.watches[src].users[user] = true
}

func (w *sourceWatches) leave(src source, user *Set) {
	w.mu.Lock()
	defer w.mu.Unlock()
	watch := w.watches[src]
	if delete(watch.users, user); len(watch.users) == 0 {
		watch.stop()
		delete(w.watches, src)
	}
}

func (w *sourceWatches) start(src source) (stop func()) {
	var kind runtime.Object = &corev1.ConfigMap{}
	switch src.resource {
	case secrets:
		kind = &corev1.Secret{}
	case claims:
		kind = &corev1.PersistentVolumeClaim{}
	}
	notify := func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if watch := w.watches[src]; watch != nil {
			for user := range watch.users {
				user.changed()
			}
		}
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(w.client.CoreV1().RESTClient(), src.resource, src.namespace,
			fields.OneTermEqualSelector(metav1.ObjectNameField, src.name)),
		ObjectType: kind,
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc: func(any) { notify() }, UpdateFunc: func(_, _ any) { notify() }, DeleteFunc: func(any) { notify() },
		},
	})
	ctx, stop := context.WithCancel(context.Background())
	go informer.RunWithContext(ctx)
	return stop
}

// Close ends every watch.
func (m *Manager) Close() {
	m.sources.mu.Lock()
	defer m.sources.mu.Unlock()
	for _, watch := range m.sources.watches {
		watch.stop()
	}
}
