// Package parts runs the long-lived components of one process together.
package parts

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"golang.org/x/sync/errgroup"

	"cluster.local/proa/internal/await"
	"cluster.local/proa/internal/panics"
)

// ErrRestart is for a part to return when the process must begin afresh. Containers outlive that.
var ErrRestart = errors.New("a restart is needed")

// A Set is filled by the wiring, and then run. It is not safe for concurrent use.
type Set struct {
	Log *slog.Logger

	parts []part
	ready []<-chan struct{}
}

type part struct {
	name string
	run  func(context.Context) error
}

// Add adds a part. If it fails, all stop. If it panics, the process restarts.
func (s *Set) Add(name string, run func(context.Context) error) {
	s.parts = append(s.parts, part{name, run})
}

// Await holds the process's readiness back until the channels are closed.
func (s *Set) Await(ready ...<-chan struct{}) { s.ready = append(s.ready, ready...) }

// LogFor returns a component's logger.
func (s *Set) LogFor(component string) *slog.Logger { return s.Log.With("component", component) }

// Run runs every part until ctx is cancelled or one fails. It calls ready once
// all that was awaited has come.
func (s *Set) Run(ctx context.Context, ready func()) error {
	g, ctx := errgroup.WithContext(ctx)
	for _, p := range s.parts {
		g.Go(func() error {
			if err := panics.Catch(func() error { return p.run(ctx) }); errors.Is(err, panics.ErrFault) {
				await.Pause(ctx, time.Second) // It may happen again at once.
				return fmt.Errorf("%s: %w: %w", p.name, err, ErrRestart)
			} else if err != nil {
				return fmt.Errorf("%s: %w", p.name, err)
			}
			return nil
		})
	}
	if await.AllClosed(ctx, s.ready...) {
		ready()
	}
	return g.Wait()
}
