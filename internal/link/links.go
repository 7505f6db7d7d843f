package link

import (
	"context"
	"sync"
	"time"

	"cluster.local/proa/internal/grid"
)

// links are the live connections to some peers, by name.
type links struct {
	mu      sync.Mutex
	byName  map[string]*grid.Conn
	changed chan struct{} // if anyone waits, closed at the next arrival
}

// keep lists a connection, in the place of any other to the peer, until release is called.
func (l *links) keep(name string, conn *grid.Conn) (release func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byName == nil {
		l.byName = map[string]*grid.Conn{}
	}
	if l.byName[name] = conn; l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.byName[name] == conn {
			delete(l.byName, name)
		}
	}
}

// anyPeer is no peer's name.
const anyPeer = ""

// find returns the link to a peer, or else a channel that closes when there may be one.
func (l *links) find(name string) (*grid.Conn, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	conn := l.byName[name]
	if name == anyPeer {
		for _, conn = range l.byName {
			break
		}
	}
	if conn != nil && conn.Err() == nil {
		return conn, nil
	}
	if l.changed == nil {
		l.changed = make(chan struct{})
	}
	return nil, l.changed
}

// linkWait covers a peer that is about to dial again.
const linkWait = 3 * time.Second

// await returns the link to a peer, or nil if none comes soon.
func (l *links) await(ctx context.Context, name string) *grid.Conn {
	for late := time.After(linkWait); ; {
		conn, changed := l.find(name)
		if conn != nil {
			return conn
		}
		select {
		case <-changed:
		case <-late:
			return nil
		case <-ctx.Done():
			return nil
		}
	}
}
