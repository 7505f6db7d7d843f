package announce

import (
	"bytes"
	"net"
	"time"
)

const (
	// beat is how often a holder speaks, if another node could take its place.
	beat = time.Second
	// silence is how long the others wait for it.
	silence = 2*beat + beat/2
	// turn is how long a holder has to answer a probe, and what parts one rank from the next.
	turn     = 100 * time.Millisecond
	mostRank = 10
	// A new holder speaks so often even with no rival, in case a frame is lost.
	openingBeats = 3
)

// A standing is this node's place among those that may hold an address.
type standing struct {
	rank   int
	rivals uint64 // a digest of who they are, or zero if there is none
}

// An election is one node's view of who holds one address on one link.
type election struct {
	standing
	state state
	due   time.Time // of the next step, if any
	beats int
}

type state int

const (
	waiting state = iota // for the holder to fall silent
	probing              // for anyone to answer
	holding
)

// A speech is what to send.
type speech int

const (
	nothing speech = iota
	probe
	claim
)

func (e *election) delay() time.Duration { return time.Duration(min(e.rank, mostRank)) * turn }

// stand takes in who may hold the address. The holder may be among those who left.
func (e *election) stand(s standing, now time.Time) {
	if s == e.standing && (e.state == holding || !e.due.IsZero()) {
		return
	}
	if e.standing = s; e.state == holding {
		e.due = now
	} else {
		e.state, e.due = waiting, now.Add(e.delay())
	}
}

// step does what is due.
func (e *election) step(now time.Time) speech {
	switch {
	case e.due.IsZero() || now.Before(e.due):
		return nothing
	case e.state == waiting:
		e.state, e.due = probing, now.Add(turn)
		return probe
	case e.state == probing:
		e.state, e.beats = holding, 0
	}
	if e.due, e.beats = now.Add(beat), e.beats+1; e.rivals == 0 && e.beats >= openingBeats {
		e.due = time.Time{}
	}
	return claim
}

// hear takes in another's claim. Of two holders, the lower hardware address stays.
func (e *election) hear(theirs, ours net.HardwareAddr, now time.Time) {
	if e.state == holding && bytes.Compare(ours, theirs) < 0 {
		// Neighbours believe whoever spoke last, so ours must follow. The pause keeps
		// a machine that defends the address from starting a storm.
		if soon := now.Add(turn); e.due.IsZero() || soon.Before(e.due) {
			e.due = soon
		}
		return
	}
	e.state, e.due = waiting, now.Add(silence+e.delay())
}
