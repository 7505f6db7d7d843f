package grid

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"

	"cluster.local/proa/internal/panics"
)

// Whatever a peer sends, the connection ends when it hangs up, and so does every handler.
func FuzzFrames(f *testing.F) {
	seed := outbox{}
	seed.post(opCall, 1, encodeHead(context.Background(), route{handler: 1}), []byte(`"a"`))
	seed.post(opOpen, 3, encodeHead(context.Background(), route{2, "sub"}))
	seed.post(opData, 3, []byte("data"))
	seed.post(opCredit, 3, []byte{0, 0, 1, 0})
	for _, what := range []op{opPing, opEnd, opReply, opFail, opClose} {
		seed.post(what, 3)
	}
	f.Add(*seed.pending)
	var routes Routes
	Method[string, string]{ID: 1}.Handle(&routes, func(_ context.Context, q string) (string, error) { return q, nil })
	routes.HandleStream(2, "", echo)
	f.Fuzz(func(t *testing.T, frames []byte) {
		synctest.Test(t, func(t *testing.T) { // which fails if a goroutine is left
			near, far := net.Pipe()
			go func() { _, _ = io.Copy(io.Discard, near) }()
			go func() {
				_, _ = near.Write(frames)
				synctest.Wait()
				near.Close()
			}()
			if err := New(far, Acceptor, &routes).Run(t.Context()); !errors.Is(err, Unavailable) || strings.Contains(err.Error(), panics.ErrFault.Error()) {
				t.Fatal(err)
			}
		})
	})
}
