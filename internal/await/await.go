// Package await waits for things, unless a context ends first.
package await

import (
	"context"
	"time"
)

// Pause reports whether the time passed.
func Pause(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}
