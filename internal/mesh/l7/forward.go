package l7

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	"golang.org/x/net/http/httpguts"

	"cluster.local/proa/internal/mesh/http1"
	"cluster.local/proa/internal/mesh/route"
)

// connectTries bounds the endpoints tried for a request that none has seen.
const connectTries = 3

// The ways in which an attempt fails.
var (
	errNoEndpoint = errors.New("no healthy upstream")
	errOverflow   = errors.New("upstream connect error or disconnect/reset before headers. reset reason: overflow")
	errConnect    = errors.New("upstream connect error")
	errTimeout    = errors.New("upstream request timeout")
	errGone       = errors.New("the client went away")
	errBody       = errors.New("the request's body is malformed or cut short")
)

// attempt is one try of a request at one endpoint.
type attempt struct {
	*request
	// content is nil if there is no body; whole says that reading it cannot block.
	content  io.Reader
	whole    bool
	deadline time.Time
}

func (r *request) forward(mirrors []mirror) response {
	if !http1.IsTarget(r.Path) || !httpguts.ValidHostHeader(r.Host) {
		return r.answer(http.StatusInternalServerError, "NC", "the rewritten host or path has a forbidden character")
	}
	var deadline time.Time
	if r.rule.Timeout > 0 {
		deadline = time.Now().Add(r.rule.Timeout)
	}
	body, err := r.record(mirrors)
	if err != nil {
		return r.failure(err)
	}
	key, cookie := r.cluster.hashKey(r)
	answer, err := r.tryEndpoints(body, key, deadline)
	if err != nil {
		return r.failure(err)
	}
	if cookie != "" {
		answer.header.Add("Set-Cookie", cookie)
	}
	return answer
}

func (r *request) tryEndpoints(body *recording, key string, deadline time.Time) (response, error) {
	retry := r.rule.Retry
	for try := 1; ; try++ {
		a := attempt{request: r, deadline: deadline}
		a.content, a.whole = body.open()
		if r.rule.TryTimeout > 0 && (deadline.IsZero() || time.Until(deadline) > r.rule.TryTimeout) {
			a.deadline = time.Now().Add(r.rule.TryTimeout)
		}
		answer, err := a.send(key)
		if !worthRetrying(retry, try, &answer, err) || !body.replayable() || expired(deadline) {
			return answer, err
		}
		answer.close()
		if retry == nil {
			continue
		}
		wait := retry.Backoff << min(try-1, 3)
		if !deadline.IsZero() && wait >= time.Until(deadline) {
			r.pause(time.Until(deadline))
			return response{}, errTimeout
		}
		if !r.pause(wait) {
			return response{}, errGone
		}
	}
}

func expired(deadline time.Time) bool { return !deadline.IsZero() && time.Until(deadline) <= 0 }

func worthRetrying(retry *route.Retry, try int, answer *response, err error) bool {
	switch {
	case retry == nil:
		return try < connectTries && errors.Is(err, errConnect)
	case try > retry.Attempts, errors.Is(err, errGone), errors.Is(err, errBody), errors.Is(err, errOverflow), errors.Is(err, errNoEndpoint):
		return false
	case err != nil:
		return retry.OnReset || errors.Is(err, errConnect)
	}
	code, err := strconv.Atoi(answer.header.Get("Grpc-Status"))
	return slices.Contains(retry.Statuses, answer.status) || err == nil && slices.Contains(retry.GRPCStatuses, code)
}

// send makes the attempt at an endpoint other than the last, if there is one.
func (a attempt) send(key string) (answer response, err error) {
	cl := a.cluster
	e := cl.specify(cl.pick(a.conn, key, a.endpoint), a.conn, a.Host)
	if e == nil {
		return answer, errNoEndpoint
	}
	a.endpoint = e
	http2 := a.upgrade == "" && (a.grpc || cl.Protocol == route.HTTP2 || cl.Protocol == route.Auto && a.http2)
	held, err := cl.admit(a, e, http2)
	if err != nil {
		return answer, err
	}
	if http2 {
		answer, err = e.send2(a, held)
	} else {
		answer, err = e.send1(a, held)
	}
	if err != nil {
		held.release()
	}
	cl.observe(e, answer.status, err)
	return answer, err
}

// bounded is the request's context, ending at the attempt's deadline.
func (a attempt) bounded() (context.Context, context.CancelFunc) {
	if a.deadline.IsZero() {
		return context.WithCancel(a.ctx)
	}
	return context.WithDeadline(a.ctx, a.deadline)
}

// explain prefers the client's or the deadline's part in a failure to its symptom.
func (a attempt) explain(err error) error {
	switch {
	case expired(a.deadline):
		return errTimeout
	case a.ctx.Err() != nil:
		return errGone
	}
	return err
}

// failure is the answer to a request that got no response. It names no address.
func (r *request) failure(err error) response {
	const clientClosed = 499
	switch {
	case r.stalled():
		return r.answer(http.StatusRequestTimeout, "SI", "the request's body has stalled")
	case errors.Is(err, errNoEndpoint):
		return r.answer(http.StatusServiceUnavailable, "UH", errNoEndpoint.Error())
	case errors.Is(err, errOverflow):
		return r.answer(http.StatusServiceUnavailable, "UO", errOverflow.Error())
	case errors.Is(err, errTimeout):
		return r.answer(http.StatusGatewayTimeout, "UT", errTimeout.Error())
	case errors.Is(err, errGone):
		return r.answer(clientClosed, "DC", "")
	case errors.Is(err, errBody):
		return r.answer(http.StatusBadRequest, "DPE", errBody.Error())
	}
	r.cause = err
	switch {
	case errors.Is(err, errConnect):
		return r.answer(http.StatusServiceUnavailable, "UF", errConnect.Error())
	case errors.Is(err, http1.ErrMalformed):
		return r.answer(http.StatusBadGateway, "UPE", "upstream protocol error")
	}
	return r.answer(http.StatusServiceUnavailable, "UC", "upstream connection ended before the response")
}
