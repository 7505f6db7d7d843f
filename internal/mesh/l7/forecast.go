package l7

import (
	"context"
	"errors"
	"iter"
	"net/http"
	"slices"

	"cluster.local/proa/internal/mesh/access"
	"cluster.local/proa/internal/mesh/authz"
	"cluster.local/proa/internal/mesh/route"
)

// ErrExpectsTLS is why there is no forecast for a listener that reads a TLS handshake.
var ErrExpectsTLS = errors.New("the listener expects TLS")

// A Forecast is what a proxy would do with a request in plain HTTP/1.1. Making one sends nothing to a backend.
type Forecast struct {
	// TCP says that the request would be relayed unread.
	TCP     bool
	Verdict access.Verdict
	Policy  authz.Explanation
	// Rule is nil if the request is refused, matches none, or is not read.
	Rule     *route.Rule
	Outcomes []Outcome
}

// An Outcome is the lot of a share of such requests.
type Outcome struct {
	Share float64
	// Status and Location are of the proxy's own answer, if it gives one. Fault says that a rule injects it.
	Status   int
	Location string
	Fault    bool
	// Cluster gets the request otherwise, as filters have changed it. Nil is a guard's workload, or an invalid backend.
	Cluster *route.Cluster
	Request access.Request
}

// Forecast is that of the guard's policy.
func (g *Guard) Forecast(ctx context.Context, peer Peer, r access.Request) (Forecast, error) {
	return (&connection{listener: g.listener, application: &cluster{}}).forecast(ctx, peer, r)
}

// Forecast is that of the router's routes.
func (r *Router) Forecast(ctx context.Context, peer Peer, asked access.Request) (Forecast, error) {
	return (&connection{listener: r.listener}).forecast(ctx, peer, asked)
}

// ForecastOn is that of one of a configuration's listeners.
func ForecastOn(ctx context.Context, spec route.Listener, clusters map[string]route.Cluster, options Options, peer Peer, r access.Request) (Forecast, error) {
	c := &compiler{proxy: New(options), clusters: map[string]*cluster{}}
	for name, spec := range clusters {
		c.clusters[name] = c.cluster(name, spec, nil)
	}
	l := &listener{proxy: c.proxy}
	l.table.Store(c.table(spec, route.Telemetry{}))
	return (&connection{listener: l}).forecast(ctx, peer, r)
}

func (c *connection) forecast(ctx context.Context, peer Peer, asked access.Request) (f Forecast, err error) {
	c.Peer, c.sourceIP = peer, peer.Source.Addr().String()
	t := c.listener.table.Load()
	ch := t.choose(c.Destination, "")
	if t.wantsServerName(c.Destination) && (ch == nil || ch.TLS != nil) {
		return f, ErrExpectsTLS
	} else if ch == nil || !t.understands(c.Identity) {
		return f, errNoChain
	}
	c.chosen.Store(&choice{t, ch})
	r := &request{Request: c.subject(), conn: c, ctx: ctx}
	if f.TCP = ch.Protocol == route.TCP; f.TCP {
		f.Verdict, f.Policy = ch.policy.Judge(ctx, &r.Request), ch.policy.Explain(&r.Request)
		for b, share := range ch.backends.shares(1) {
			f.Outcomes = append(f.Outcomes, Outcome{Share: share, Cluster: b.spec(), Request: asked})
		}
		return f, nil
	}
	r.Method, r.Host, r.Path, r.Header = asked.Method, asked.Host, asked.Path, slices.Clone(asked.Header)
	refusal := c.decide(r)
	if f.Verdict, f.Policy = r.verdict, ch.policy.Explain(&r.Request); r.rule == nil {
		f.Outcomes = []Outcome{{Share: 1, Status: refusal.status}}
		return f, nil
	}
	f.Rule = &r.rule.Rule
	answer := r.filter(&r.rule.filters, func([]mirror) response {
		f.Outcomes = r.outcomes()
		return response{}
	})
	if answer.status != 0 {
		f.Outcomes = []Outcome{{Share: 1, Status: answer.status, Location: answer.header.Get("Location")}}
	}
	return f, nil
}

// outcomes lists all that toBackend draws one of.
func (r *request) outcomes() (all []Outcome) {
	rest := 1.0
	if fault := r.rule.Fault; fault != nil && fault.AbortPercent > 0 {
		aborted := min(1, fault.AbortPercent/100)
		all, rest = append(all, Outcome{Share: aborted, Status: max(fault.Status, http.StatusOK), Fault: true}), 1-aborted
	}
	for b, share := range r.rule.backends.shares(rest) {
		if b == nil {
			return append(all, Outcome{Share: share, Status: http.StatusInternalServerError})
		}
		sent := *r
		sent.Header = slices.Clone(r.Header)
		answer := sent.filter(&b.filters, func([]mirror) response {
			if r.conn.clusterOf(b) == nil {
				return response{status: http.StatusInternalServerError}
			}
			return response{}
		})
		if sent.Query != "" {
			sent.Path += "?" + sent.Query
		}
		all = append(all, Outcome{Share: share, Status: answer.status, Location: answer.header.Get("Location"), Cluster: b.spec(), Request: sent.Request})
	}
	return all
}

// shares divides a whole among the backends that have weight. If none has, nil gets it.
func (b *backends) shares(whole float64) iter.Seq2[*backend, float64] {
	return func(yield func(*backend, float64) bool) {
		if whole > 0 && b.total == 0 {
			yield(nil, whole)
			return
		}
		for i := range b.list {
			if share := whole * float64(b.list[i].weight) / float64(b.total); share > 0 && !yield(&b.list[i], share) {
				return
			}
		}
	}
}

func (b *backend) spec() *route.Cluster {
	if b == nil || b.cluster == nil {
		return nil
	}
	return &b.cluster.Cluster
}
