package grid

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/nettest"
)

// connect runs a connection over two ends, and returns the dialer's with a way to end the acceptor's.
func connect(t testing.TB, near, far net.Conn, routes *Routes) (c *Conn, hangUp func()) {
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	theirs, hangUp := context.WithCancel(t.Context())
	c = New(near, Dialer, &Routes{})
	running.Go(func() { _ = c.Run(t.Context()) })
	running.Go(func() { _ = New(far, Acceptor, routes).Run(theirs) })
	return c, hangUp
}

func inMemory(t testing.TB, routes *Routes) (*Conn, func()) {
	near, far := net.Pipe()
	return connect(t, near, far, routes)
}

func open(t testing.TB, c *Conn, id HandlerID) *Stream {
	s, err := c.Open(t.Context(), id, "")
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func echo(_ context.Context, s *Stream) error {
	s.Accept()
	_, err := io.Copy(s, s)
	return err
}

func TestCallsFindTheirHandlerAndKeepTheirErrors(t *testing.T) {
	var routes Routes
	type method = Method[string, string]
	method{ID: 1}.Handle(&routes, func(_ context.Context, q string) (string, error) { return "any " + q, nil })
	method{1, "own"}.Handle(&routes, func(_ context.Context, q string) (string, error) { return "own " + q, nil })
	method{ID: 2}.Handle(&routes, func(context.Context, string) (string, error) { return "", fmt.Errorf("not yours: %w", Denied) })
	Method[int, int]{ID: 3}.Handle(&routes, func(_ context.Context, q int) (int, error) { return q, nil })
	c, _ := inMemory(t, &routes)
	for _, test := range []struct {
		method        method
		request, want string
		code          error
	}{
		{method{ID: 1}, "a", "any a", nil},
		{method{1, "own"}, "a", "own a", nil},
		{method{1, "other"}, "a", "any a", nil},
		{method{ID: 2}, "a", "", Denied},
		{method{ID: 3}, "a", "", Invalid},
		{method{ID: 4}, "a", "", NoHandler},
		{method{ID: 1}, strings.Repeat("a", MaxMessage), "", Invalid},
		{method{1, strings.Repeat("a", 256)}, "a", "", Invalid},
	} {
		if got, err := test.method.Call(t.Context(), c, test.request); got != test.want || !errors.Is(err, test.code) {
			t.Errorf("%.40v: got %q, %v; want %q, %v", test.method, got, err, test.want, test.code)
		}
	}
}

func TestDeadlinesAndCancellationReachTheHandler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var routes Routes
		left, hang, ended := Method[int, time.Duration]{ID: 1}, Method[int, int]{ID: 2}, make(chan error, 2)
		left.Handle(&routes, func(ctx context.Context, _ int) (time.Duration, error) {
			deadline, _ := ctx.Deadline()
			return time.Until(deadline).Round(time.Second), nil
		})
		hang.Handle(&routes, func(ctx context.Context, _ int) (int, error) {
			<-ctx.Done()
			ended <- ctx.Err()
			return 0, nil
		})
		routes.HandleStream(3, "", func(ctx context.Context, s *Stream) error { ended <- echo(ctx, s); return nil })
		c, _ := inMemory(t, &routes)
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		if got, err := left.Call(ctx, c, 0); got != time.Hour {
			t.Errorf("the handler had %s, %v", got, err)
		}
		if _, err := c.Open(ctx, 3, ""); err != nil {
			t.Fatal(err)
		}
		time.AfterFunc(time.Minute, cancel) // longer than a silent peer is waited for
		_, err := hang.Call(ctx, c, 0)
		for _, err := range []error{err, <-ended, <-ended} {
			if !errors.Is(err, context.Canceled) {
				t.Errorf("got %v, want cancellation", err)
			}
		}
	})
}

func TestAStalledStreamBlocksNoOtherAndNoEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var routes Routes
		routes.HandleStream(1, "", func(ctx context.Context, s *Stream) error { s.Accept(); <-ctx.Done(); return ctx.Err() })
		routes.HandleStream(2, "", echo)
		c, hangUp := inMemory(t, &routes)
		stalled, written := open(t, c, 1), make(chan int)
		go func() { n, _ := stalled.Write(make([]byte, 3*window)); written <- n }()
		synctest.Wait()
		lively := open(t, c, 2)
		go func() { _, _ = lively.Write(make([]byte, 3*window)); _ = lively.CloseWrite() }()
		if n, err := io.Copy(io.Discard, lively); n != 3*window || err != nil {
			t.Errorf("the other stream carried %d bytes, %v", n, err)
		}
		if hangUp(); <-written != window {
			t.Error("the stalled stream did not take exactly its window")
		}
	})
}

func TestLastBytesComeBeforeTheEnd(t *testing.T) {
	for name, want := range map[string]error{"close": nil, "error": Denied, "hang up": Unavailable} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var routes Routes
				var hangUp func()
				sent := bytes.Repeat([]byte("last words "), window/12)
				routes.HandleStream(1, "", func(_ context.Context, s *Stream) error {
					s.Accept()
					time.Sleep(time.Second)
					if _, _ = s.Write(sent); name == "hang up" {
						hangUp()
						time.Sleep(time.Second)
					}
					return want
				})
				c, hangUp := inMemory(t, &routes)
				s := open(t, c, 1)
				time.Sleep(time.Minute)
				if got, err := io.ReadAll(s); !bytes.Equal(got, sent) || !errors.Is(err, want) {
					t.Errorf("got %d of %d bytes and %v, want %v", len(got), len(sent), err, want)
				}
			})
		})
	}
}

func TestASilentPeerIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, _ := net.Pipe()
		began := time.Now()
		if err := New(near, Dialer, &Routes{}).Run(t.Context()); !errors.Is(err, Unavailable) || time.Since(began) > 30*time.Second {
			t.Errorf("got %v after %s", err, time.Since(began))
		}
	})
}

func TestStreamsKeepTheirBytesApart(t *testing.T) {
	var routes Routes
	routes.HandleStream(1, "", echo)
	c, _ := inMemory(t, &routes)
	var all sync.WaitGroup
	for seed := range byte(16) {
		s, source := open(t, c, 1), rand.NewChaCha8([32]byte{seed})
		random := rand.New(source)
		sent := make([]byte, random.IntN(2*window))
		_, _ = source.Read(sent)
		all.Go(func() {
			for rest := sent; len(rest) > 0; {
				n, err := s.Write(rest[:min(len(rest), 1+random.IntN(2*chunkSize))])
				if rest = rest[n:]; err != nil {
					break
				}
			}
			_ = s.CloseWrite()
		})
		all.Go(func() {
			if got, err := io.ReadAll(s); !bytes.Equal(got, sent) || err != nil {
				t.Errorf("stream %d: got %d bytes of %d, %v", seed, len(got), len(sent), err)
			}
		})
	}
	all.Wait()
}

func TestAStreamIsANetConn(t *testing.T) {
	nettest.TestConn(t, func() (near, far net.Conn, stop func(), err error) {
		var routes Routes
		accepted := make(chan *Stream)
		routes.HandleStream(1, "", func(ctx context.Context, s *Stream) error { s.Accept(); accepted <- s; <-ctx.Done(); return nil })
		c, hangUp := inMemory(t, &routes)
		return open(t, c, 1), <-accepted, hangUp, nil
	})
}

func TestMalformedFramesEndTheConnection(t *testing.T) {
	frame := func(what op, id uint64, payload []byte) []byte {
		var o outbox
		o.post(what, id, payload)
		return *o.pending
	}
	opening := frame(opOpen, 1, encodeHead(t.Context(), route{handler: 1}))
	for name, sent := range map[string][]byte{
		"too long":        frame(opReply, 1, make([]byte, maxPayload+1)),
		"no head":         frame(opCall, 1, []byte{1}),
		"our own ID":      frame(opCall, 2, encodeHead(t.Context(), route{})),
		"an ID twice":     bytes.Repeat(opening, 2),
		"over its window": append(bytes.Clone(opening), bytes.Repeat(frame(opData, 1, make([]byte, chunkSize)), window/chunkSize+1)...),
	} {
		var routes Routes
		routes.HandleStream(1, "", func(ctx context.Context, _ *Stream) error { <-ctx.Done(); return nil })
		near, far := net.Pipe()
		go func() { _, _ = near.Write(sent) }()
		if err := New(far, Acceptor, &routes).Run(t.Context()); !strings.Contains(err.Error(), errProtocol.Error()) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
