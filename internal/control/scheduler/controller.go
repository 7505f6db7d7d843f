// Package scheduler gives each waiting pod a node.
//
// One plan places many pods, and the loop sees its bindings before it plans
// again, so a node's resources are never promised twice. Between plans only the
// nodes that changed are added up anew, and a pod that fitted nowhere is left
// alone until something happens that could help it.
package scheduler

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/control/bynode"
	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/podstate"
	"cluster.local/proa/internal/semantic"
)

type scheduler struct {
	client     kubernetes.Interface
	shared     informers.SharedInformerFactory
	supplies   []*supply
	pods       cache.SharedIndexInformer
	nodes      corelisters.NodeLister
	namespaces corelisters.NamespaceLister

	// These belong to the plan; there is one key, so one runs at a time.
	hosts    []*host // by name
	stuck    map[types.UID]attempt
	awaiting map[types.UID]bool

	mu    sync.Mutex
	dirty map[string]bool // nodes to add up anew
	news  news
}

// news counts the events that could help a pod: room helps any, an arrival helps
// those whose place depends on other pods, and supplies help those that a supplier serves.
type news struct{ room, arrivals, supplies uint64 }

// An attempt is the state of things when a pod last fitted nowhere.
type attempt struct {
	generation int64
	news
}

// New returns the scheduler.
func New(shared informers.SharedInformerFactory, client kubernetes.Interface, suppliers ...Supplier) (loop.Controller, error) {
	core := shared.Core().V1()
	s := &scheduler{
		client: client, pods: core.Pods().Informer(), nodes: core.Nodes().Lister(), namespaces: core.Namespaces().Lister(),
		shared: shared, dirty: map[string]bool{}, awaiting: map[types.UID]bool{},
	}
	for _, supplier := range suppliers {
		s.supplies = append(s.supplies, &supply{Supplier: supplier})
	}
	return loop.Controller{
		Name: corev1.DefaultSchedulerName,
		Watches: []loop.Watch{
			loop.OnEach(s.pods, s.podChanged), loop.OnEach(core.Nodes().Informer(), s.nodeChanged),
			loop.On(core.Namespaces().Informer(), func(*corev1.Namespace) []loop.Key { return s.note("", news{arrivals: 1}) }),
		},
		Plan: s.plan,
	}, bynode.Index(s.pods)
}

func (s *scheduler) note(node string, more news) []loop.Key {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dirty[node] = true
	s.news = news{s.news.room + more.room, s.news.arrivals + more.arrivals, s.news.supplies + more.supplies}
	return []loop.Key{{Name: "pods"}}
}

func (s *scheduler) podChanged(before, after *corev1.Pod) []loop.Key {
	holds := func(pod *corev1.Pod) bool { return pod != nil && podstate.Placed(pod) }
	switch {
	case !holds(before) && holds(after):
		return s.note(after.Spec.NodeName, news{arrivals: 1})
	case !holds(before) && before != nil && before.Status.NominatedNodeName != "" && after == nil:
		return s.note("", news{room: 1})
	case !holds(before):
		return s.note("", news{})
	case !holds(after) || before.UID != after.UID || before.Generation != after.Generation || !maps.Equal(before.Labels, after.Labels),
		after.Generation > 1 && !maps.Equal(newResident(before).requests, newResident(after).requests): // a resize has gone ahead, or never will
		s.note(cmp.Or(after, before).Spec.NodeName, news{})
		return s.note(before.Spec.NodeName, news{room: 1})
	}
	s.note(after.Spec.NodeName, news{}) // only so that a write to it has the right version
	return nil
}

func (s *scheduler) nodeChanged(before, after *corev1.Node) []loop.Key {
	if before != nil && after != nil && podstate.NodeReady(before) == podstate.NodeReady(after) && maps.Equal(before.Labels, after.Labels) &&
		semantic.Equal(before.Spec, after.Spec) && semantic.Equal(before.Status.Allocatable, after.Status.Allocatable) {
		return nil
	}
	return s.note(cmp.Or(after, before).Name, news{room: 1})
}

func (s *scheduler) plan(ctx context.Context, pass loop.Pass) ([]loop.Action, error) {
	queue := slices.DeleteFunc(bynode.Pods(s.pods, ""), func(pod *corev1.Pod) bool { return !waiting(pod) })
	s.forgetGone(queue)
	if len(queue) == 0 {
		s.stuck = nil
		return nil, nil
	}
	orders, err := s.orders(ctx, pass, queue)
	if err != nil {
		return nil, err
	}
	latest := s.refresh()
	var budgetsErr error
	p := planner{
		hosts: s.hosts, now: pass.Now, namespace: s.labelsOf, orders: orders, awaiting: s.awaiting,
		budgets: sync.OnceValue(func() []policyv1.PodDisruptionBudget {
			list, err := s.client.PolicyV1().PodDisruptionBudgets("").List(ctx, metav1.ListOptions{})
			if budgetsErr = err; err != nil {
				return nil
			}
			return list.Items
		}),
		hopeless: func(pod *corev1.Pod) bool {
			last, ok := s.stuck[pod.UID]
			return ok && last.generation == pod.Generation && last.room == latest.room &&
				(last.arrivals == latest.arrivals || !sociable(pod)) && (last.supplies == latest.supplies || !s.served(pod))
		},
	}
	actions, stuck := p.plan(queue)
	attempts := map[types.UID]attempt{}
	for _, pod := range stuck {
		if len(actions) == 0 || p.hopeless(pod) { // what stood in its way may yet fail to be bound
			attempts[pod.UID] = attempt{pod.Generation, latest}
		}
	}
	s.stuck = attempts
	for _, h := range s.hosts {
		if h.altered { // what was planned is replaced by what came of it
			s.note(h.Name, news{})
		}
	}
	return actions, budgetsErr
}

// forgetGone frees the room of the pods that were deleted while they waited for supplies.
func (s *scheduler) forgetGone(queue []*corev1.Pod) {
	if len(s.awaiting) == 0 {
		return
	}
	still := map[types.UID]bool{}
	for _, pod := range queue {
		if s.awaiting[pod.UID] {
			still[pod.UID] = true
		}
	}
	if len(still) < len(s.awaiting) {
		s.note("", news{room: 1})
	}
	s.awaiting = still
}

// refresh adds up the nodes that have changed.
func (s *scheduler) refresh() news {
	s.mu.Lock()
	dirty, latest := s.dirty, s.news
	s.dirty = map[string]bool{}
	s.mu.Unlock()
	for name := range dirty {
		i, known := slices.BinarySearchFunc(s.hosts, name, func(h *host, name string) int { return cmp.Compare(h.Name, name) })
		switch node, err := s.nodes.Get(name); {
		case err == nil && known:
			s.hosts[i] = newHost(node, bynode.Pods(s.pods, name), s.hosts[i].residents)
		case err == nil:
			s.hosts = slices.Insert(s.hosts, i, newHost(node, bynode.Pods(s.pods, name), nil))
		case known:
			s.hosts = slices.Delete(s.hosts, i, i+1)
		}
	}
	return latest
}

func (s *scheduler) labelsOf(namespace string) labels.Set {
	if found, err := s.namespaces.Get(namespace); err == nil {
		return found.Labels
	}
	return nil
}

func waiting(pod *corev1.Pod) bool {
	return pod.Spec.NodeName == "" && pod.DeletionTimestamp == nil && !podstate.Finished(pod) &&
		pod.Spec.SchedulerName == corev1.DefaultSchedulerName && len(pod.Spec.SchedulingGates) == 0 && !lacksClaim(pod)
}

// lacksClaim tells that a resource claim is still to be made from a template. That
// takes a moment, and is not worth a status; a failure gets an event from its controller.
func lacksClaim(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.ResourceClaims, func(c corev1.PodResourceClaim) bool {
		return c.ResourceClaimTemplateName != nil && !slices.ContainsFunc(pod.Status.ResourceClaimStatuses, func(s corev1.PodResourceClaimStatus) bool { return s.Name == c.Name })
	})
}
