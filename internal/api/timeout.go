package api

import (
	"errors"
	"io"
	"net/http"
	"os"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/endpoints/request"
	genericserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/filters"

	"cluster.local/proa/internal/api/inprocess"
)

// withTimeout cuts off a network client at the deadline. Upstream's filter takes a
// goroutine for that, whose stack must grow anew for each request. A caller in this
// process is spared it, as it cannot stall a read or a write. So is a write, whose
// handler answers by itself at the deadline.
func withTimeout(handler http.Handler, c *genericserver.Config) http.Handler {
	timed := filters.WithTimeoutForNonLongRunningRequests(handler, c.LongRunningFunc)
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		info, _ := request.RequestInfoFrom(req.Context())
		deadline, limited := req.Context().Deadline()
		switch {
		case inprocess.Carried(req):
			handler.ServeHTTP(w, req)
		case limited && slices.Contains([]string{"create", "update", "patch"}, info.Verb) && !c.LongRunningFunc(req, info):
			defer hangUpAt(deadline, w)()
			req.Body = timedBody{req.Body}
			handler.ServeHTTP(w, req)
		default:
			timed.ServeHTTP(w, req)
		}
	})
}

// lastWords is the time that a handler has, after the deadline, to say that it has passed.
const lastWords = time.Second

// hangUpAt ends a request's reads at the deadline and its writes soon after, unless it is stopped first.
func hangUpAt(deadline time.Time, w http.ResponseWriter) (stop func()) {
	done := make(chan struct{})
	timer := time.AfterFunc(time.Until(deadline), func() {
		defer close(done)
		stream := http.NewResponseController(w)
		_, _ = stream.SetReadDeadline(deadline), stream.SetWriteDeadline(time.Now().Add(lastWords)) // They fail only if it is closed.
	})
	return func() {
		if !timer.Stop() {
			<-done
		}
	}
}

// A timedBody fails at the deadline with the status that clients know.
type timedBody struct{ io.ReadCloser }

func (b timedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = apierrors.NewTimeoutError("the request's body did not arrive within the allotted timeout", 0)
	}
	return n, err
}
