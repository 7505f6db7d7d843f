// Package loop runs every controller: it owns the watches, the queue, retries
// and events, so that a controller is only a plan.
//
// A key is planned by one worker at a time. Every write to an existing object
// is conditional on the version that the plan saw, and a key is not planned
// again until the caches show the writes of its last plan.
package loop

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"cluster.local/proa/internal/panics"
	"cluster.local/proa/internal/wallclock"
)

const (
	workers    = 4
	firstRetry = 5 * time.Millisecond
	lastRetry  = time.Minute
	// A worker that one key has held this long, as a dead webhook can, gets a relief.
	stuckAfter  = time.Second
	mostReliefs = 60
)

// A Key names one unit of a controller's work, usually an object.
type Key = cache.ObjectName

// A Pass is one call of a controller's Plan.
type Pass struct {
	Key Key
	Now time.Time
	// Failure is why the previous plan for this key could not be applied, if it could not.
	Failure error
	// Follow adds watches to the controller's, and returns once their informers, which the caller starts, are full.
	Follow func(context.Context, ...Watch) error
}

// A Controller is what a loop runs.
type Controller struct {
	// Name appears in logs, and as the source of events.
	Name    string
	Watches []Watch
	// Plan reads what it needs and returns what to do about it. It writes nothing.
	Plan func(context.Context, Pass) ([]Action, error)
}

// A Loop runs one controller.
type Loop struct {
	controller Controller
	client     *Client
	queue      workqueue.TypedRateLimitingInterface[Key]
	log        *slog.Logger

	running sync.WaitGroup
	stuck   atomic.Int32 // workers that have been relieved

	mu       sync.Mutex
	asleep   map[Key]bool // until some time of day
	failures map[Key]error
	watches  []Watch // only ever appended to
}

// New returns a loop that applies the controller's plans through client.
func New(controller Controller, client *Client, log *slog.Logger) *Loop {
	return &Loop{
		controller: controller,
		client:     client,
		queue:      workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[Key](firstRetry, lastRetry)),
		log:        log.With("controller", controller.Name),
		failures:   map[Key]error{},
		asleep:     map[Key]bool{},
	}
}

// Wake has key planned soon. It serves sources of work that are not informers.
func (l *Loop) Wake(key Key) { l.queue.Add(key) }

// Run plans and applies until ctx is cancelled.
func (l *Loop) Run(ctx context.Context) error {
	defer l.queue.ShutDown()
	if err := l.follow(ctx, l.controller.Watches...); ctx.Err() != nil {
		return nil
	} else if err != nil {
		return err
	}
	defer wallclock.OnJump(l.wakeSleepers)()
	for range workers {
		l.running.Go(func() { l.work(ctx) })
	}
	<-ctx.Done()
	l.queue.ShutDown()
	l.running.Wait()
	return nil
}

func (l *Loop) wakeAt(key Key, at time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.asleep[key] = true
	l.queue.AddAfter(key, time.Until(at))
}

func (l *Loop) wakeSleepers() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for key := range l.asleep {
		l.queue.Add(key)
	}
}

func (l *Loop) follow(ctx context.Context, watches ...Watch) error {
	for _, watch := range watches {
		registration, err := watch.informer.AddEventHandler(watch.handler(l.Wake))
		if err != nil {
			return fmt.Errorf("controller %s: %w", l.controller.Name, err)
		}
		if !cache.WaitFor(ctx, "", registration.HasSyncedChecker()) {
			return ctx.Err()
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.watches = append(l.watches, watches...)
	return nil
}

// work serves keys until the loop ends, or another worker has taken its place.
func (l *Loop) work(ctx context.Context) {
	relieved := make(chan bool, 1)
	watchdog := time.AfterFunc(math.MaxInt64, func() { relieved <- l.relieve(ctx) })
	defer watchdog.Stop()
	for {
		key, closed := l.queue.Get()
		if closed || ctx.Err() != nil {
			return
		}
		watchdog.Reset(stuckAfter)
		l.serve(ctx, key)
		if !watchdog.Stop() && <-relieved {
			l.stuck.Add(-1)
			return
		}
	}
}

func (l *Loop) relieve(ctx context.Context) bool {
	if l.stuck.Add(1) > mostReliefs {
		l.stuck.Add(-1)
		return false
	}
	l.running.Go(func() { l.work(ctx) })
	return true
}

// serve makes one pass. A panic fails only its key.
func (l *Loop) serve(ctx context.Context, key Key) {
	l.mu.Lock()
	pass := Pass{Key: key, Now: time.Now(), Failure: l.failures[key], Follow: l.follow}
	delete(l.asleep, key)
	l.mu.Unlock()
	var actions []Action
	err := panics.Catch(func() (err error) {
		if actions, err = l.controller.Plan(ctx, pass); err != nil {
			return err
		}
		return l.apply(ctx, key, actions)
	})
	if ctx.Err() == nil {
		l.settle(pass, err)
	}
	l.release(pass, actions)
}

// release lets a key be planned again, after any rest that it is due. The
// changes that arrive meanwhile share one plan.
func (l *Loop) release(pass Pass, actions []Action) {
	var rest time.Duration
	if onlyReports(pass.Key, actions) {
		rest = restAfter(time.Since(pass.Now))
	}
	for _, action := range actions {
		if action.Verb == VerbRest {
			rest = max(rest, time.Until(action.At))
		}
	}
	if rest > 0 {
		time.AfterFunc(rest, func() { l.queue.Done(pass.Key) })
	} else {
		l.queue.Done(pass.Key)
	}
}

// settle remembers how a pass ended, and arranges the next one if one is due.
func (l *Loop) settle(pass Pass, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case err == nil:
		l.queue.Forget(pass.Key)
		if pass.Failure != nil {
			delete(l.failures, pass.Key)
			l.queue.Add(pass.Key) // so that a status that reports the failure is cleared
		}
	case stale(err):
		l.queue.AddRateLimited(pass.Key)
	default:
		l.log.Warn("plan failed", "key", pass.Key.String(), "error", err)
		l.failures[pass.Key] = err
		l.queue.AddRateLimited(pass.Key)
	}
}

// stale tells whether err only means that the plan saw an outdated world.
func stale(err error) bool {
	return errors.Is(err, ErrStale) || apierrors.IsConflict(err) || apierrors.IsNotFound(err) ||
		apierrors.IsAlreadyExists(err) || apierrors.HasStatusCause(err, namespaceTerminating)
}
