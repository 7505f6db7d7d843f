package grid

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"
	"testing/synctest"
)

func TestAPanicFailsOnlyItsCall(t *testing.T) {
	var routes Routes
	divide := Method[int, int]{ID: 1}
	divide.Handle(&routes, func(_ context.Context, by int) (int, error) { return 6 / by, nil })
	routes.HandleStream(2, "", func(context.Context, *Stream) error { panic("bug") })
	c, _ := inMemory(t, &routes)
	_, callErr := divide.Call(t.Context(), c, 0)
	_, openErr := c.Open(t.Context(), 2, "")
	got, err := divide.Call(t.Context(), c, 2)
	if !errors.Is(callErr, Failed) || !errors.Is(openErr, Failed) || got != 3 {
		t.Errorf("got %v and %v, and then %d, %v", callErr, openErr, got, err)
	}
}

func TestAPeerThatAsksAndNeverReadsIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var routes Routes
		refusal := errors.New(strings.Repeat("no", maxErrorText))
		Method[int, int]{ID: 1}.Handle(&routes, func(context.Context, int) (int, error) { return 0, refusal })
		near, far := net.Pipe()
		c := New(far, Acceptor, &routes)
		go func() { _ = c.Run(t.Context()) }()
		defer near.Close()
		for id := uint64(1); c.Err() == nil && id < 8*maxUnread/maxErrorText; id += 2 {
			var call outbox
			call.post(opCall, id, encodeHead(t.Context(), route{handler: 1}), []byte("0"))
			_, _ = near.Write(*call.pending)
			synctest.Wait()
		}
		if err := c.Err(); err == nil || !strings.Contains(err.Error(), "does not read the answers") {
			t.Errorf("with %d bytes waiting, the connection has %v", c.out.size(), err)
		}
	})
}
