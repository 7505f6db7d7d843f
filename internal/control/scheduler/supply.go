package scheduler

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cluster.local/proa/internal/control/loop"
)

// A Supplier arranges what a pod needs beside room on a node: volumes, or devices.
// All its methods are called by the plan, and so never side by side.
type Supplier interface {
	// Serves tells, from the pod alone and cheaply, whether it may need anything.
	Serves(*corev1.Pod) bool
	// Watches is called once, for the first waiting pod that is served. It makes
	// the informers. changed has the served pods tried again, and returns the keys for that.
	Watches(changed func() []loop.Key) ([]loop.Watch, error)
	// Open begins one plan's bookkeeping, from caches that show the last plan's writes.
	Open(ctx context.Context, now time.Time) Stock
}

// A Stock remembers what the orders of one plan have taken.
type Stock interface {
	// Order returns nil if the pod needs nothing after all.
	Order(*corev1.Pod) Order
}

// An Order is what one pod needs of one supplier.
type Order interface {
	// Refusal says why the pod cannot be supplied on a node, if it cannot.
	Refusal(*corev1.Node) string
	// Take sets the supplies aside on a node that was not refused. Until a plan finds
	// the order ready, with no steps left, the pod keeps its room and is not bound.
	Take(*corev1.Node) (steps []loop.Action, ready bool)
	// Unplaced returns what to undo, now that no node accepts the pod.
	Unplaced() []loop.Action
}

// A Substitute is an Order that can stand in for an extended resource that a node does not have.
type Substitute interface {
	Covers(corev1.ResourceName) bool
}

// A supply is a supplier, and whether its watches run.
type supply struct {
	Supplier
	followed bool
}

func (s *scheduler) served(pod *corev1.Pod) bool {
	return slices.ContainsFunc(s.supplies, func(one *supply) bool { return one.Serves(pod) })
}

// orders starts the watches that the queue needs, and returns what places a pod's orders.
func (s *scheduler) orders(ctx context.Context, pass loop.Pass, queue []*corev1.Pod) (func(*corev1.Pod) []Order, error) {
	for _, one := range s.supplies {
		if one.followed || !slices.ContainsFunc(queue, one.Serves) {
			continue
		}
		watches, err := one.Watches(func() []loop.Key { return s.note("", news{supplies: 1}) })
		if err != nil {
			return nil, err
		}
		s.shared.Start(ctx.Done())
		if err := pass.Follow(ctx, watches...); err != nil {
			return nil, err
		}
		one.followed = true
	}
	stocks := make([]Stock, len(s.supplies))
	return func(pod *corev1.Pod) (orders []Order) {
		for i, one := range s.supplies {
			if !one.Serves(pod) {
				continue
			}
			if stocks[i] == nil {
				stocks[i] = one.Open(ctx, pass.Now)
			}
			if order := stocks[i].Order(pod); order != nil {
				orders = append(orders, order)
			}
		}
		return orders
	}, nil
}

// best returns the highest rated host that can supply the pod. Asking is dear, so
// it asks no more than it must. Those that cannot are added to refused.
func (c *candidate) best(hosts []*host, refused map[string][]string) *host {
	scores := c.scores(hosts)
	if len(c.orders) == 0 {
		return hosts[slices.Index(scores, slices.Max(scores))]
	}
	ranks := make([]int, len(hosts))
	for i := range ranks {
		ranks[i] = i
	}
	slices.SortFunc(ranks, func(a, b int) int { return cmp.Or(cmp.Compare(scores[b], scores[a]), cmp.Compare(a, b)) })
	for _, i := range ranks {
		reason := c.unsupplied(hosts[i])
		if reason == "" {
			return hosts[i]
		}
		refused[reason] = append(refused[reason], hosts[i].Name)
	}
	return nil
}

func (c *candidate) unsupplied(h *host) string {
	for _, order := range c.orders {
		if reason := order.Refusal(h.Node); reason != "" {
			return reason
		}
	}
	return ""
}

func (c *candidate) covered(h *host, name corev1.ResourceName) bool {
	return h.total[name] == 0 && slices.ContainsFunc(c.orders, func(order Order) bool {
		substitute, ok := order.(Substitute)
		return ok && substitute.Covers(name)
	})
}

func (c *candidate) take(h *host) (steps []loop.Action, ready bool) {
	ready = true
	for _, order := range c.orders {
		more, done := order.Take(h.Node)
		steps, ready = append(steps, more...), ready && done && len(more) == 0
	}
	return steps, ready
}

func (c *candidate) unplaced() (steps []loop.Action) {
	for _, order := range c.orders {
		steps = append(steps, order.Unplaced()...)
	}
	return steps
}
