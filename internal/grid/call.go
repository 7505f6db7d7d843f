package grid

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"net"
)

// A Method is a single call, with the types of its request and response. They
// travel as JSON, so either may gain fields.
type Method[Request, Response any] struct {
	ID       HandlerID
	Subroute string
}

// Handle adds the method's handler. Its context has the caller's deadline, and
// ends if the caller gives up.
func (m Method[Request, Response]) Handle(r *Routes, handle func(context.Context, Request) (Response, error)) {
	if r.calls == nil {
		r.calls = map[route]func(context.Context, []byte) ([]byte, error){}
	}
	r.calls[route{m.ID, m.Subroute}] = func(ctx context.Context, payload []byte) ([]byte, error) {
		var request Request
		if err := json.Unmarshal(payload, &request); err != nil {
			return nil, &Error{Invalid, "read the request: " + err.Error()}
		}
		response, err := handle(ctx, request)
		if err != nil {
			return nil, err
		}
		return encode(response)
	}
}

// Call calls the peer, and waits for its response.
func (m Method[Request, Response]) Call(ctx context.Context, c *Conn, request Request) (response Response, err error) {
	payload, err := encode(request)
	if err == nil {
		payload, _, err = c.ask(ctx, opCall, route{m.ID, m.Subroute}, payload)
	}
	if err == nil {
		err = json.Unmarshal(payload, &response)
	}
	return response, err
}

func encode[Message any](message Message) ([]byte, error) {
	payload, err := json.Marshal(message)
	if len(payload) > MaxMessage {
		return nil, &Error{Invalid, fmt.Sprintf("a message of %d bytes is over the limit of %d", len(payload), MaxMessage)}
	}
	return payload, err
}

// Open returns a stream once the peer's handler has accepted it. The stream lasts
// until it is closed or ctx ends, and the handler has the same deadline.
func (c *Conn) Open(ctx context.Context, id HandlerID, subroute string) (*Stream, error) {
	_, s, err := c.ask(ctx, opOpen, route{id, subroute}, nil)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unbind = context.AfterFunc(ctx, func() { s.closeWith(ctx.Err()) })
	return s, nil
}

// Dial is Open for a stream that outlives ctx, as a dialled connection does.
func (c *Conn) Dial(ctx context.Context, id HandlerID, subroute string) (net.Conn, error) {
	opening, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, cancel)()
	s, err := c.Open(opening, id, subroute)
	if err != nil {
		return nil, err
	}
	return s, nil
}

type answer struct {
	payload []byte
	err     error
}

func (c *Conn) ask(ctx context.Context, what op, to route, request []byte) (response []byte, s *Stream, err error) {
	if len(to.subroute) > math.MaxUint8 {
		return nil, nil, &Error{Invalid, fmt.Sprintf("a subroute of %d bytes is over the limit of %d", len(to.subroute), math.MaxUint8)}
	}
	if err := c.awaitRoom(ctx); err != nil {
		return nil, nil, err
	}
	answered := make(chan answer, 1)
	c.mu.Lock()
	id := c.nextID
	c.nextID += 2
	if c.waiting[id] = answered; what == opOpen {
		s = newStream(c, id, to.subroute)
		c.streams[id] = s
	}
	c.mu.Unlock()
	c.out.post(what, id, encodeHead(ctx, to), request)

	select {
	case a := <-answered:
		return a.payload, s, a.err
	case <-ctx.Done():
		err = ctx.Err()
		c.out.post(opFail, id, encodeError(err))
	case <-c.life.Done():
		if err = c.Err(); len(answered) > 0 { // It came just before the end.
			a := <-answered
			return a.payload, s, a.err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.waiting, id)
	delete(c.streams, id)
	return nil, nil, err
}

// awaitRoom keeps the outbox bounded while the peer does not read.
func (c *Conn) awaitRoom(ctx context.Context) error {
	for full := c.out.full(); full != nil; full = c.out.full() {
		select {
		case <-full:
		case <-ctx.Done():
			return ctx.Err()
		case <-c.life.Done():
			return c.Err()
		}
	}
	return nil
}
