package l7

import (
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"cluster.local/proa/internal/mesh/route"
)

// load is what a cluster's limits count.
type load struct {
	connections       chan struct{}
	pending, requests atomic.Int64
}

func newLoad(limits route.Limits) *load {
	if limits.Connections <= 0 && limits.Requests <= 0 {
		return nil
	}
	l := new(load)
	if limits.Connections > 0 {
		l.connections = make(chan struct{}, limits.Connections)
	}
	return l
}

// slot is one request's share of a cluster, held until its response has ended.
type slot struct {
	endpoint   *endpoint
	load       *load
	connection bool
}

func (s slot) release() {
	s.endpoint.active.Add(-1)
	if s.load != nil {
		s.load.requests.Add(-1)
	}
	if s.connection {
		<-s.load.connections
	}
}

func (cl *cluster) admit(a attempt, e *endpoint, http2 bool) (held slot, err error) {
	held = slot{endpoint: e, load: cl.load}
	e.active.Add(1)
	if cl.load == nil {
		return held, nil
	}
	if n := cl.load.requests.Add(1); cl.Limits.Requests > 0 && n > int64(cl.Limits.Requests) {
		err = errOverflow
	} else if !http2 && cl.load.connections != nil {
		err = cl.awaitConnection(a)
		held.connection = err == nil
	}
	if err != nil {
		held.release()
	}
	return held, err
}

func (cl *cluster) awaitConnection(a attempt) error {
	if cl.admitConnection() {
		return nil
	}
	defer cl.load.pending.Add(-1)
	if n := cl.load.pending.Add(1); cl.Limits.Pending > 0 && n > int64(cl.Limits.Pending) {
		return errOverflow
	}
	ctx, cancel := a.bounded()
	defer cancel()
	select {
	case cl.load.connections <- struct{}{}:
		return nil
	case <-ctx.Done():
		return a.explain(errGone)
	}
}

func (cl *cluster) admitConnection() bool {
	if cl.load == nil || cl.load.connections == nil {
		return true
	}
	select {
	case cl.load.connections <- struct{}{}:
		return true
	default:
		return false
	}
}

func (cl *cluster) releaseConnection() {
	if cl.load != nil && cl.load.connections != nil {
		<-cl.load.connections
	}
}

// health is an endpoint's record for outlier detection.
type health struct {
	serverErrors, gatewayErrors, ejections atomic.Int64
	ejectedUntil                           atomic.Pointer[time.Time]
}

func (e *endpoint) ejected() bool {
	until := e.ejectedUntil.Load()
	return until != nil && time.Until(*until) > 0
}

// observe records an attempt's outcome, and ejects an endpoint that keeps failing.
func (cl *cluster) observe(e *endpoint, status int, err error) {
	const maxMultiple = 10
	o := cl.Outlier
	if o == nil || errors.Is(err, errGone) || errors.Is(err, errBody) {
		return
	}
	reaches := func(streak *atomic.Int64, failed bool, limit int) bool {
		if !failed {
			streak.Store(0)
			return false
		}
		return streak.Add(1) >= int64(limit) && limit > 0
	}
	failed := err != nil || status >= http.StatusInternalServerError
	server := reaches(&e.serverErrors, failed, o.ServerErrors)
	gateway := reaches(&e.gatewayErrors, err != nil || status >= http.StatusBadGateway && status <= http.StatusGatewayTimeout, o.GatewayErrors)
	if !failed {
		e.ejections.Store(0)
	}
	if !server && !gateway {
		return
	}
	cl.mu.Lock()
	defer cl.mu.Unlock()
	ejected := 1
	for _, other := range cl.endpoints {
		if other.ejected() {
			ejected++
		}
	}
	if !e.ejected() && ejected*100 <= o.MaxPercent*len(cl.endpoints) {
		e.ejectedUntil.Store(new(time.Now().Add(o.Ejection * time.Duration(min(e.ejections.Add(1), maxMultiple)))))
		e.serverErrors.Store(0)
		e.gatewayErrors.Store(0)
	}
}
