package grid

import (
	"context"
	"math/rand/v2"
	"time"
)

const firstRedial, lastRedial = 20 * time.Millisecond, time.Second

// Redial calls connect, which makes a connection and runs it, again and again
// until ctx ends. The pause between tries grows to a second while they are short.
func Redial(ctx context.Context, connect func()) {
	for pause := firstRedial; ctx.Err() == nil; pause = min(2*pause, lastRedial) {
		began := time.Now()
		if connect(); time.Since(began) > lastRedial {
			pause = firstRedial
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause/2 + rand.N(pause/2)):
		}
	}
}
