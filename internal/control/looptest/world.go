// Package looptest tests controllers without an API: it has fixtures for table
// tests of plans, and a simulated world for property tests.
//
// The world promises a controller only what the loop does: conditional writes,
// caches that never go back, and a cache that shows a plan's writes before the
// next plan. All else is left to a seeded chance. Caches lag and miss events,
// pods fail, and the process restarts between any two writes. A key is planned
// only when a watch or a timer asks, so a missing wake-up fails a test too.
package looptest

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/informers"

	"cluster.local/proa/internal/control/loop"
)

const (
	seeds = 40
	// patience is the number of steps after which a world is taken never to settle.
	patience = 20_000
)

// A World is one namespace with some controllers.
type World struct {
	Rand *rand.Rand
	Now  time.Time
	// Harmful lets Churn fail and delete pods. It is set in every other world.
	Harmful bool
	// Scheduled leaves the binding of pods to a controller.
	Scheduled bool
	// OnWrite, if set, is called after each write. before is nil for a new object.
	OnWrite func(before, after loop.Object)

	t           *testing.T
	builders    []Builder
	shared      informers.SharedInformerFactory
	version     int
	shelves     []*shelf
	byType      map[reflect.Type]*shelf
	controllers []*loop.Controller
	queue       []work
	timers      []timer
}

type work struct {
	controller *loop.Controller
	key        loop.Key
}

type timer struct {
	work
	at time.Time
}

// A Builder makes a controller, as each package's New does.
type Builder = func(informers.SharedInformerFactory) (loop.Controller, error)

// Explore runs a test in many worlds, each a subtest named for its seed.
func Explore(t *testing.T, test func(*testing.T, *World), builders ...Builder) {
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			w := &World{
				Rand: rand.New(rand.NewPCG(seed, 0)), Now: Now, Harmful: seed%2 == 1,
				t: t, builders: builders, byType: map[reflect.Type]*shelf{},
			}
			w.boot()
			test(t, w)
		})
	}
}

// boot starts the controllers with nothing but the store.
func (w *World) boot() {
	w.shared, w.controllers, w.queue, w.timers = informers.NewSharedInformerFactory(nil, 0), nil, nil, nil
	for _, build := range w.builders {
		controller, err := build(w.shared)
		w.must(err)
		w.controllers = append(w.controllers, &controller)
	}
	for _, s := range w.shelves {
		s.informer, s.pending = w.informerOf(s.resource), nil
		for _, name := range slices.Sorted(maps.Keys(s.stored)) {
			s.pending = append(s.pending, event{obj: clone(s.stored[name])})
		}
	}
	for _, s := range w.shelves {
		w.deliver(s, len(s.pending))
	}
}

// Churn takes some steps, with faults among them.
func (w *World) Churn(steps int) {
	for range steps {
		switch chance := w.Rand.IntN(100); {
		case chance < 2:
			w.crash()
		case chance < 5:
			w.relist(pick(w, w.shelves))
		case chance < 10:
			w.Sleep(time.Second)
		case chance < 13 && w.Harmful:
			if pods := List[*corev1.Pod](w); len(pods) > 0 {
				w.harm(pick(w, pods))
			}
		default:
			w.step()
		}
	}
}

// Settle takes steps without faults until nothing is left to do for the given time.
func (w *World) Settle(quiet time.Duration) {
	w.t.Helper()
	for range patience {
		if w.step() {
			continue
		}
		if len(w.timers) == 0 || w.timers[0].at.Sub(w.Now) > quiet {
			w.checkCaches()
			return
		}
		w.Sleep(w.timers[0].at.Sub(w.Now))
	}
	w.t.Fatal("the controllers never came to rest")
}

// Sleep moves the clock on.
func (w *World) Sleep(d time.Duration) {
	w.Now = w.Now.Add(max(d, 0))
	for ; len(w.timers) > 0 && !w.timers[0].at.After(w.Now); w.timers = w.timers[1:] {
		w.enqueue(w.timers[0].work)
	}
}

// step does one of the things that are waiting, and tells whether there was any.
func (w *World) step() bool {
	var choices []func()
	for _, s := range w.shelves {
		if len(s.pending) > 0 {
			choices = append(choices, func() { w.deliver(s, 1) })
		}
	}
	if len(w.queue) > 0 {
		choices = append(choices, func() { w.pass(pick(w, w.queue), false) })
	}
	if pods := w.moving(); len(pods) > 0 {
		choices = append(choices, func() { Edit(w, pick(w, pods), w.advance) })
	}
	if len(choices) > 0 {
		pick(w, choices)()
	}
	return len(choices) > 0
}

// pass plans a key and applies the plan, or some first part of it.
func (w *World) pass(next work, cutShort bool) {
	w.queue = slices.DeleteFunc(w.queue, func(other work) bool { return other == next })
	actions, err := next.controller.Plan(w.t.Context(), loop.Pass{Key: next.key, Now: w.Now})
	w.must(err)
	if cutShort {
		actions = actions[:w.Rand.IntN(len(actions)+1)]
	}
	for _, action := range actions {
		switch {
		case action.Verb == loop.VerbWake:
			w.timers = append(slices.DeleteFunc(w.timers, func(t timer) bool { return t.work == next && t.at.Equal(action.At) }), timer{next, action.At})
			slices.SortStableFunc(w.timers, func(a, b timer) int { return a.at.Compare(b.at) })
		case action.Object == nil:
		case !w.write(action):
			w.enqueue(next)
			return
		default:
			s := w.shelfOf(action.Object)
			if slices.ContainsFunc(next.controller.Watches, s.feeds) {
				w.deliver(s, len(s.pending))
			}
		}
	}
}

// crash ends the process in mid-plan, and starts it again.
func (w *World) crash() {
	if len(w.queue) > 0 {
		w.pass(pick(w, w.queue), true)
	}
	w.boot()
}

func (w *World) enqueue(next work) {
	if !slices.Contains(w.queue, next) {
		w.queue = append(w.queue, next)
	}
}

func (w *World) checkCaches() {
	for _, s := range w.shelves {
		for name, stored := range s.stored {
			if cached, _, _ := s.informer.GetStore().Get(stored); !equality.Semantic.DeepEqual(cached, stored) {
				w.t.Fatalf("a plan changed the cached %T %s", stored, name)
			}
		}
	}
}

func (w *World) must(err error) {
	if err != nil {
		w.t.Fatal(err)
	}
}

func pick[T any](w *World, among []T) T { return among[w.Rand.IntN(len(among))] }
