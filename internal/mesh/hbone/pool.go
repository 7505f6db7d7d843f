package hbone

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"

	"cluster.local/proa/internal/mesh/spiffe"
)

// maxDials bounds the new sessions that one connection tries.
const maxDials = 16

// A Peer is a workload to tunnel to.
type Peer struct {
	Address  netip.Addr
	Identity spiffe.ID
}

// A Pool holds the sessions of one client identity. It is safe for concurrent use.
type Pool struct {
	dial func(Peer) (*Session, error)

	mu       sync.Mutex
	sessions map[Peer][]*Session
	dialing  map[Peer]*attempt
}

// An attempt is a dial that all who need it wait for.
type attempt struct {
	done    chan struct{}
	session *Session
	err     error
}

// NewPool returns a pool that makes sessions with dial, as they are needed.
func NewPool(dial func(Peer) (*Session, error)) *Pool {
	return &Pool{dial: dial, sessions: map[Peer][]*Session{}, dialing: map[Peer]*attempt{}}
}

// Connect opens a stream to the peer itself, or to what it is the waypoint of.
func (p *Pool) Connect(ctx context.Context, peer Peer, to netip.AddrPort) (*Stream, error) {
	authority := to.String()
	p.mu.Lock()
	tried := slices.Clone(p.sessions[peer])
	p.mu.Unlock()
	for _, session := range tried {
		// A session may turn out to have ended before the peer saw the request.
		stream, err := session.Connect(ctx, authority)
		if err == nil || !errors.Is(err, errFull) && !session.ended() {
			return stream, err
		}
	}
	for range maxDials {
		a := p.join(peer, tried)
		select {
		case <-a.done:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		if a.err != nil {
			return nil, a.err
		}
		if stream, err := a.session.Connect(ctx, authority); !errors.Is(err, errFull) {
			return stream, err
		}
		tried = append(tried, a.session) // others who waited for it have filled it
	}
	return nil, errFull
}

// join returns an attempt that yields a session other than those tried.
func (p *Pool) join(peer Peer, tried []*Session) *attempt {
	p.mu.Lock()
	defer p.mu.Unlock()
	if a := p.dialing[peer]; a != nil {
		return a
	}
	a := &attempt{done: make(chan struct{})}
	for _, a.session = range p.sessions[peer] {
		if !slices.Contains(tried, a.session) {
			close(a.done)
			return a
		}
	}
	p.dialing[peer] = a
	go func() {
		defer close(a.done)
		a.session, a.err = p.dial(peer)
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.dialing, peer)
		if p.prune(); a.err == nil {
			p.sessions[peer] = append(p.sessions[peer], a.session)
		}
	}()
	return a
}

// prune needs the lock.
func (p *Pool) prune() {
	for peer, sessions := range p.sessions {
		if p.sessions[peer] = slices.DeleteFunc(sessions, (*Session).ended); len(p.sessions[peer]) == 0 {
			delete(p.sessions, peer)
		}
	}
}
