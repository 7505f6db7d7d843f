package grid

import (
	"context"
	"errors"
	"fmt"

	"cluster.local/proa/internal/panics"
)

// A HandlerID names a handler. One that has been released is never given another meaning.
type HandlerID uint16

type route struct {
	handler  HandlerID
	subroute string
}

// Routes are the handlers of a connection's end. Add them all before it runs.
//
// A request goes to the handler of its subroute, or else to the one that was
// added with an empty subroute.
type Routes struct {
	calls   map[route]func(context.Context, []byte) ([]byte, error)
	streams map[route]func(context.Context, *Stream) error
}

// HandleStream adds a handler of streams. It calls Accept, or returns why not.
// When it returns, the stream is closed, and its error goes to the peer after its bytes.
func (r *Routes) HandleStream(id HandlerID, subroute string, handle func(context.Context, *Stream) error) {
	if r.streams == nil {
		r.streams = map[route]func(context.Context, *Stream) error{}
	}
	r.streams[route{id, subroute}] = handle
}

func find[H any](handlers map[route]H, to route) (H, error) {
	handler, ok := handlers[to]
	if !ok {
		handler, ok = handlers[route{handler: to.handler}]
	}
	if !ok {
		return handler, &Error{NoHandler, fmt.Sprintf("the peer has no handler %d for %q; it may run an older proa", to.handler, to.subroute)}
	}
	return handler, nil
}

// serve starts the handler of the peer's call or stream.
func (c *Conn) serve(ctx context.Context, what op, id uint64, payload []byte) error {
	to, request, ok := decodeHead(payload)
	if !ok {
		return errors.New("a request without a head")
	}
	if c.out.size() > maxUnread {
		return errors.New("it asks, and does not read the answers")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if id%2 == uint64(c.side)%2 || c.served[id] != nil {
		return fmt.Errorf("the ID %d is not free", id)
	}
	if len(c.served) >= maxServed {
		c.out.post(opFail, id, encodeError(&Error{Unavailable, fmt.Sprintf("the peer is serving %d requests already", maxServed)}))
		return nil
	}
	if to.timeout > 0 {
		ctx, c.served[id] = context.WithTimeout(ctx, to.timeout)
	} else {
		ctx, c.served[id] = context.WithCancel(ctx)
	}
	if what == opCall {
		go c.serveCall(ctx, id, to.route, request)
	} else {
		c.streams[id] = newStream(c, id, to.subroute)
		go c.serveStream(ctx, c.streams[id], to.route)
	}
	return nil
}

func (c *Conn) serveCall(ctx context.Context, id uint64, to route, request []byte) {
	defer c.release(id)
	var response []byte
	handle, err := find(c.routes.calls, to)
	if err == nil {
		err = panics.Catch(func() (err error) {
			response, err = handle(ctx, request)
			return err
		})
	}
	if err == nil {
		err = c.awaitRoom(ctx)
	}
	if err != nil {
		c.out.post(opFail, id, encodeError(err))
	} else {
		c.out.post(opReply, id, response)
	}
}

func (c *Conn) serveStream(ctx context.Context, s *Stream, to route) {
	defer c.release(s.id)
	defer context.AfterFunc(ctx, func() { s.finish(ctx.Err(), ctx.Err()) })()
	handle, err := find(c.routes.streams, to)
	if err == nil {
		err = panics.Catch(func() error { return handle(ctx, s) })
	}
	if err == nil {
		s.Accept()
	}
	s.closeWith(err)
}

func (c *Conn) release(id uint64) {
	c.mu.Lock()
	cancel := c.served[id]
	delete(c.served, id)
	c.mu.Unlock()
	cancel()
}
