// Package upkeep lets the API server's own parts follow stored objects without
// informers: nothing is read, and no timer runs, until an object changes.
package upkeep

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"cluster.local/proa/internal/api/store"
)

const (
	firstRetry = 10 * time.Millisecond
	lastRetry  = time.Minute
)

// A Pass brings everything in its care up to date. It returns how soon it wants
// to run again if nothing changes, or zero for never.
type Pass func(context.Context) (again time.Duration, err error)

// Run calls pass after each change, and again after a failure, until ctx ends.
func Run(ctx context.Context, changed <-chan struct{}, log *slog.Logger, pass Pass) {
	var due <-chan time.Time
	retry := firstRetry
	for {
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-due:
		}
		again, err := pass(ctx)
		if err == nil {
			retry = firstRetry
		} else {
			again, retry = retry, min(2*retry, lastRetry)
			if lostRace := apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err); !lostRace && ctx.Err() == nil {
				log.Error("upkeep failed", "error", err, "retry", again)
			}
		}
		if due = nil; again > 0 {
			due = time.After(again)
		}
	}
}

// A Derived is a value made from stored objects, and made anew when it is asked
// for after they have changed.
type Derived[T any] struct {
	tally *store.Tally
	build func(context.Context) (T, error)

	building sync.Mutex
	latest   atomic.Pointer[version[T]]
}

type version[T any] struct {
	revision uint64
	value    T
}

// Derive returns a value that is T's zero until the tally's resources hold an object.
func Derive[T any](tally *store.Tally, build func(context.Context) (T, error)) *Derived[T] {
	d := &Derived[T]{tally: tally, build: build}
	d.latest.Store(&version[T]{})
	return d
}

// Get returns a value that reflects every write acknowledged before the call.
func (d *Derived[T]) Get(ctx context.Context) (T, error) {
	needed := d.tally.Revision()
	if latest := d.latest.Load(); latest.revision >= needed {
		return latest.value, nil
	}
	d.building.Lock()
	defer d.building.Unlock()
	if latest := d.latest.Load(); latest.revision >= needed {
		return latest.value, nil
	}
	revision := d.tally.Revision()
	value, err := d.build(ctx)
	if err == nil {
		d.latest.Store(&version[T]{revision, value})
	}
	return value, err
}
