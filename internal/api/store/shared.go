package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"cluster.local/proa/internal/await"
)

const (
	// readTimeout outlasts an election.
	readTimeout = 8 * time.Second
	retryPause  = 50 * time.Millisecond
)

// ErrLeftBehind reports that the changes which this process missed are gone. All
// that it has derived from the store must be made anew.
var ErrLeftBehind = errors.New("the store has been compacted past what this server has seen")

// Shared tells whether other servers may write.
func (s *Store) Shared() bool { return s.shared }

// CatchUp returns once the feed has passed on every write that any server has
// acknowledged, so that tallies and all that follows them are current. It waits
// through an election. A lone member has nothing to wait for.
func (s *Store) CatchUp(ctx context.Context) error {
	if !s.shared {
		return nil
	}
	return s.reachPresent(ctx)
}

func (s *Store) reachPresent(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	for {
		found, err := s.client.KV.Get(ctx, objectRoot)
		if err == nil {
			return s.feed.reach(ctx, found.Header.Revision)
		}
		if !await.Pause(ctx, retryPause) {
			return fmt.Errorf("a majority of the store's members does not answer: %w", err)
		}
	}
}

// reach waits until every change up to a revision has been handed out.
func (f *feed) reach(ctx context.Context, revision int64) error {
	for wait := 5 * time.Millisecond; ; {
		f.mu.Lock()
		if f.revision >= revision {
			f.mu.Unlock()
			return nil
		}
		if f.moved == nil {
			f.moved = make(chan struct{})
		}
		moved := f.moved
		f.mu.Unlock()
		select {
		case <-moved:
		case <-time.After(wait): // The last write may have been to a key that is no object's.
			_ = f.client.RequestProgress(ctx) // It is tried again.
			wait *= 2
		case <-ctx.Done():
			return fmt.Errorf("catch up with the store: %w", ctx.Err())
		}
	}
}

// progress notes that the watch has brought all up to a revision, and wakes those who wait.
func (f *feed) progress(revision int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.revision = max(f.revision, revision); f.moved != nil {
		close(f.moved)
		f.moved = nil
	}
}
