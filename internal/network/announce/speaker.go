package announce

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"
)

// A channel is one family on one link.
type channel struct {
	link string
	six  bool
}

// A post is where one address is held.
type post struct {
	link    string
	address netip.Addr
}

func (p post) channel() channel { return channel{p.link, p.address.Is6()} }

type heard struct {
	link string
	message
}

type openWire struct {
	wire
	own   net.HardwareAddr
	posts int
}

// A speaker runs a node's elections. One goroutine owns it.
type speaker struct {
	elections map[post]*election
	wires     map[channel]*openWire
	heard     chan heard
	log       *slog.Logger
}

// stand makes the node a candidate at these posts, and at no others.
func (s *speaker) stand(ctx context.Context, wanted map[post]standing, now time.Time) (err error) {
	for p := range s.elections {
		if _, ok := wanted[p]; !ok {
			s.leave(p)
		}
	}
	for p, standing := range wanted {
		if s.elections[p] == nil {
			if failed := s.enter(ctx, p); failed != nil {
				err = errors.Join(err, failed)
				continue
			}
		}
		s.elections[p].stand(standing, now)
	}
	return err
}

func (s *speaker) enter(ctx context.Context, p post) error {
	if s.wires[p.channel()] == nil {
		link, err := net.InterfaceByName(p.link)
		if err != nil {
			return err
		}
		open := openARP
		if p.address.Is6() {
			open = openNDP
		}
		w, err := open(link)
		if err != nil {
			return err
		}
		s.wires[p.channel()] = &openWire{wire: w, own: link.HardwareAddr}
		go s.listen(ctx, p.link, w)
	}
	w := s.wires[p.channel()]
	s.elections[p] = &election{}
	w.posts++
	return w.follow(p.address, true)
}

func (s *speaker) leave(p post) {
	w := s.wires[p.channel()]
	delete(s.elections, p)
	_ = w.follow(p.address, false) // at worst, questions go on arriving
	if w.posts--; w.posts == 0 {
		w.Close()
		delete(s.wires, p.channel())
	}
}

func (s *speaker) listen(ctx context.Context, link string, w wire) {
	for {
		m, err := w.receive()
		if err != nil && !errors.Is(err, syscall.ENETDOWN) { // which is reported once
			return
		}
		select {
		case s.heard <- heard{link, m}:
		case <-ctx.Done():
			return
		}
	}
}

func (s *speaker) hear(h heard, now time.Time) {
	p := post{h.link, h.address}
	e := s.elections[p]
	switch {
	case e == nil:
	case h.answer != nil && e.state == holding:
		_ = h.answer() // the asker will ask again
	case h.answer == nil && !slices.Equal(h.hardware, s.wires[p.channel()].own):
		was := e.state
		if e.hear(h.hardware, s.wires[p.channel()].own, now); was == holding && e.state != holding {
			s.log.Info("another machine answers for the address", "address", p.address, "hardware", h.hardware.String())
		}
	}
}

// step says what is due, and returns when it must be called again, if at all.
func (s *speaker) step(now time.Time) (next time.Time) {
	for p, e := range s.elections {
		if what := e.step(now); what != nothing {
			if err := s.wires[p.channel()].say(what, p.address); err != nil {
				s.log.Debug("address not announced", "address", p.address, "err", err)
			} else if what == claim && e.beats == 1 {
				s.log.Info("answering for the address", "address", p.address, "link", p.link)
			}
		}
		if !e.due.IsZero() && (next.IsZero() || e.due.Before(next)) {
			next = e.due
		}
	}
	return next
}
