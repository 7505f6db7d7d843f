package l7

import (
	"cmp"
	"io"
	"sync/atomic"
	"time"
)

// bodyTimeout is how long a client may send nothing of a body that it owes.
const bodyTimeout = 5 * time.Minute

// watchedBody gives up on a client that has stalled. Only the time spent
// waiting for the client counts, so a slow server is not held against it.
type watchedBody struct {
	io.Reader
	patience  time.Duration
	interrupt func()
	alarm     *time.Timer
	stalled   atomic.Bool
}

// watchBody returns a body whose reads are ended by interrupt if they take too long.
func (c *connection) watchBody(body io.Reader, interrupt func()) *watchedBody {
	return &watchedBody{Reader: body, patience: cmp.Or(c.listener.proxy.BodyTimeout, bodyTimeout), interrupt: interrupt}
}

func (b *watchedBody) Read(p []byte) (int, error) {
	if b.alarm == nil {
		b.alarm = time.AfterFunc(b.patience, func() {
			b.stalled.Store(true)
			b.interrupt()
		})
	} else {
		b.alarm.Reset(b.patience)
	}
	defer b.alarm.Stop()
	return b.Reader.Read(p)
}

func (r *request) stalled() bool {
	body, watched := r.body.(*watchedBody)
	return watched && body.stalled.Load()
}
