// Package quota keeps the usage in each ResourceQuota's status true.
//
// Admission raises the usage just before an object is stored. So a count that is
// lower than the status is believed only when the status has been still for a
// moment; otherwise what was just charged could be given out again.
package quota

import (
	"context"
	"log/slog"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	quotamath "k8s.io/apiserver/pkg/quota/v1"
	"k8s.io/client-go/informers"

	"cluster.local/proa/internal/control/census"
	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/quota"
	"cluster.local/proa/internal/semantic"
)

// chargeSettles is how long after a charge its object may take to show in the caches.
const chargeSettles = time.Second

type controller struct {
	objects *census.Census
	typed   map[schema.GroupResource]informers.GenericInformer

	mu   sync.Mutex
	seen map[loop.Key]sighting
}

// A sighting is when a version of a quota was first planned.
type sighting struct {
	version string
	at      time.Time
}

// New returns the controller's loop.
func New(shared informers.SharedInformerFactory, objects *census.Census, client *loop.Client, log *slog.Logger) (*loop.Loop, error) {
	core := shared.Core().V1()
	quotas := core.ResourceQuotas().Lister()
	quotasOf := func(namespace string) (keys []loop.Key) {
		all, _ := quotas.ResourceQuotas(namespace).List(labels.Everything())
		for _, q := range all {
			keys = append(keys, loop.Self(q)...)
		}
		return keys
	}
	c := &controller{objects: objects, typed: map[schema.GroupResource]informers.GenericInformer{}, seen: map[loop.Key]sighting{}}
	watches := []loop.Watch{loop.On(core.ResourceQuotas().Informer(), loop.Self[*corev1.ResourceQuota])}
	for _, name := range []schema.GroupResource{quota.Pods, quota.Services, quota.Claims, quota.DeviceClaims} {
		informer, err := shared.ForResource(name.WithVersion("v1"))
		if err != nil {
			return nil, err
		}
		c.typed[name] = informer
		watches = append(watches, loop.On(informer.Informer(), func(obj loop.Object) []loop.Key { return quotasOf(obj.GetNamespace()) }))
	}
	l := loop.New(loop.Controller{
		Name: "resourcequota-controller", Watches: watches,
		Plan: func(_ context.Context, pass loop.Pass) ([]loop.Action, error) {
			q, _ := quotas.ResourceQuotas(pass.Key.Namespace).Get(pass.Key.Name)
			since := c.unchangedSince(pass, q)
			if q == nil {
				return nil, nil
			}
			if !objects.Loaded(func(of schema.GroupResource) bool { return limits(q, of) }) {
				return nil, loop.ErrStale
			}
			return plan(q, c.count(q), since, pass.Now), nil
		},
	}, client, log)
	objects.Observe(func(change census.Change) {
		if namespace := change.Item().Namespace; namespace != "" && (change.Before == nil || change.After == nil) {
			for _, key := range quotasOf(namespace) {
				l.Wake(key)
			}
		}
	})
	return l, nil
}

func (c *controller) unchangedSince(pass loop.Pass, q *corev1.ResourceQuota) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	if q == nil {
		delete(c.seen, pass.Key)
	} else if c.seen[pass.Key].version != q.ResourceVersion {
		c.seen[pass.Key] = sighting{q.ResourceVersion, pass.Now}
	}
	return c.seen[pass.Key].at
}

func limits(q *corev1.ResourceQuota, of schema.GroupResource) bool {
	for name := range q.Spec.Hard {
		if quota.ResourceOf(name) == of {
			return true
		}
	}
	return false
}

// count adds up what the caches hold of each thing that the quota limits.
func (c *controller) count(q *corev1.ResourceQuota) corev1.ResourceList {
	var total corev1.ResourceList
	counted := map[schema.GroupResource]bool{}
	for name := range q.Spec.Hard {
		of := quota.ResourceOf(name)
		if counted[of] {
			continue
		}
		counted[of] = true
		objects := make([]runtime.Object, c.objects.Count(of, q.Namespace))
		if informer, ok := c.typed[of]; ok {
			objects, _ = informer.Lister().ByNamespace(q.Namespace).List(labels.Everything()) // a cache does not fail
		}
		for _, obj := range objects {
			if quota.Covers(q, obj) {
				total = quotamath.Add(total, quota.Usage(of, obj))
			}
		}
	}
	return total
}

func plan(q *corev1.ResourceQuota, counted corev1.ResourceList, unchangedSince, now time.Time) (actions []loop.Action) {
	updated := q.DeepCopy()
	updated.Status = corev1.ResourceQuotaStatus{Hard: updated.Spec.Hard, Used: corev1.ResourceList{}}
	settled := unchangedSince.Add(chargeSettles)
	for name := range q.Spec.Hard {
		used, found := counted[name]
		if !found {
			used = *resource.NewQuantity(0, resource.DecimalSI)
		}
		if charged := q.Status.Used[name]; used.Cmp(charged) < 0 && now.Before(settled) {
			used, actions = charged, []loop.Action{loop.WakeAt(settled)}
		}
		updated.Status.Used[name] = used
	}
	if !semantic.Equal(updated.Status, q.Status) {
		actions = append(actions, loop.UpdateStatus(updated))
	}
	return actions
}
