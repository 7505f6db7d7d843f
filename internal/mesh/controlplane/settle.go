package controlplane

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/mesh/model"
)

// settleTimeout bounds the wait for caches to catch up with the API.
const settleTimeout = 8 * time.Second

var errLagging = errors.New("the cache lags")

// settle brings the store up to date with a pod, given as NAMESPACE/NAME/UID,
// and with every policy that could apply to it. Caches give no order across
// kinds, so they are compared with live reads until they agree.
func (v *view) settle(ctx context.Context, subject string) error {
	parts := strings.Split(subject, "/")
	if len(parts) != 3 {
		return errors.New("not of the form NAMESPACE/NAME/UID")
	}
	name, uid := cache.NewObjectName(parts[0], parts[1]), parts[2]
	ctx, cancel := context.WithTimeout(ctx, settleTimeout)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	for _, namespace := range slices.Compact([]string{name.Namespace, model.RootNamespace}) {
		group.Go(func() error {
			return v.compared.unlessDone(ctx, namespace, func() error { return v.awaitPolicies(ctx, namespace) })
		})
	}
	group.Go(func() error { return v.until(ctx, func() error { return v.hasPod(ctx, name, uid) }) })
	if err := group.Wait(); err != nil {
		return err
	}
	return v.refresh(input{}, input{pod: name})
}

func (v *view) awaitPolicies(ctx context.Context, namespace string) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, kind := range v.policyKinds() {
		group.Go(func() error { return v.until(ctx, func() error { return kind.current(ctx, namespace) }) })
	}
	return group.Wait()
}

// comparisons remembers the namespaces whose cached policies were found to be
// current, for as long as no policy is written.
type comparisons struct {
	revision func(context.Context) (uint64, error) // nil if writes cannot be followed

	mu         sync.Mutex
	at         uint64
	namespaces sets.Set[string]
}

func (c *comparisons) unlessDone(ctx context.Context, namespace string, compare func() error) error {
	if c.revision == nil {
		return compare()
	}
	revision, err := c.revision(ctx)
	if err != nil {
		return err
	}
	c.mu.Lock()
	if c.namespaces == nil || revision > c.at {
		c.at, c.namespaces = revision, sets.New[string]()
	}
	done := c.namespaces.Has(namespace)
	c.mu.Unlock()
	if done {
		return nil
	} else if err := compare(); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.at == revision {
		c.namespaces.Insert(namespace)
	}
	return nil
}

// until repeats a check after each refresh, for as long as it reports lag.
func (v *view) until(ctx context.Context, check func() error) error {
	for {
		next := v.nextRefresh()
		if err := check(); !errors.Is(err, errLagging) {
			return err
		}
		select {
		case <-next:
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", errLagging, ctx.Err())
		}
	}
}

func (v *view) hasPod(ctx context.Context, name cache.ObjectName, uid string) error {
	if pod, ok := cached[*corev1.Pod](v.pods, name); ok && string(pod.UID) == uid {
		return nil
	}
	pod, err := v.client.CoreV1().Pods(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if string(pod.UID) != uid {
		return errors.New("another pod has taken its name")
	}
	return errLagging
}

// policyKind is one of Istio's kinds, live and cached.
type policyKind struct {
	client   dynamic.Interface
	resource schema.GroupVersionResource
	informer cache.SharedIndexInformer // made when the control plane wakes
}

// current returns errLagging unless the cache of a namespace is as the API has it.
func (k *policyKind) current(ctx context.Context, namespace string) error {
	live, err := k.client.Resource(k.resource).Namespace(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list the policies of %s: %w", namespace, err)
	}
	versions := map[string]string{}
	for _, object := range indexed[*unstructured.Unstructured](k.informer, cache.NamespaceIndex, namespace) {
		versions[object.GetName()] = object.GetResourceVersion()
	}
	for _, object := range live.Items {
		if version, ok := versions[object.GetName()]; !ok || version != object.GetResourceVersion() {
			return errLagging
		}
	}
	if len(versions) != len(live.Items) {
		return errLagging
	}
	return nil
}
