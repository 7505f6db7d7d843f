package dashboard

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	connectionsMetric = "istio_tcp_connections_opened_total"
	sentMetric        = "istio_tcp_sent_bytes_total"
	receivedMetric    = "istio_tcp_received_bytes_total"
	requestsMetric    = "istio_requests_total"
	durationMetric    = "istio_request_duration_milliseconds_sum"

	// window is the time over which a rate is taken.
	window = 30 * time.Second
)

// A party is a workload, or a Service where no workload was reached. The zero one is unknown to the mesh.
type party struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Service   bool   `json:"service,omitempty"`
}

// A tally counts traffic, in all or for each second.
type tally struct {
	Requests    float64 `json:"requests"`
	Connections float64 `json:"connections"`
	Bytes       float64 `json:"bytes"`
	Denied      float64 `json:"denied"`
	Failed      float64 `json:"failed"`
	// Mutual and Plain count what was carried with and without mesh identities.
	Mutual       float64 `json:"mutual"`
	Plain        float64 `json:"plain"`
	Milliseconds float64 `json:"milliseconds"`
}

func (a tally) with(b tally, f func(a, b float64) float64) tally {
	return tally{
		f(a.Requests, b.Requests), f(a.Connections, b.Connections), f(a.Bytes, b.Bytes), f(a.Denied, b.Denied),
		f(a.Failed, b.Failed), f(a.Mutual, b.Mutual), f(a.Plain, b.Plain), f(a.Milliseconds, b.Milliseconds),
	}
}

func sum(a, b float64) float64     { return a + b }
func greater(a, b float64) float64 { return max(a, b) }

// A view is one side's report of the traffic between two parties.
type view struct {
	from, to, service party
	reporter          string
	tcp               bool
}

func (s sample) count() (v view, t tally) {
	l := s.labels
	v = view{
		from: party{Namespace: l["source_workload_namespace"], Name: l["source_workload"]}, to: party{Namespace: l["destination_workload_namespace"], Name: l["destination_workload"]},
		service: party{l["destination_service_namespace"], l["destination_service_name"], true}, reporter: l["reporter"], tcp: strings.HasPrefix(s.metric, "istio_tcp_"),
	}
	switch s.metric {
	case sentMetric, receivedMetric:
		return v, tally{Bytes: s.value}
	case durationMetric:
		return v, tally{Milliseconds: s.value}
	case connectionsMetric:
		t.Connections = s.value
	default:
		t.Requests = s.value
	}
	switch code := l["response_code"]; {
	case l["response_flags"] == "DENY", code == "401", code == "403":
		t.Denied = s.value
	case l["response_flags"] == "CONNECT", strings.HasPrefix(code, "5"):
		t.Failed = s.value
	}
	if l["connection_security_policy"] == "mutual_tls" {
		t.Mutual = s.value
	} else if v.tcp || v.reporter != "source" { // A gateway's node proxy encrypts without its knowledge.
		t.Plain = s.value
	}
	return v, t
}

// A reading is one proxy's counters at one time.
type reading struct {
	at     time.Time
	counts map[view]tally
}

// A meter keeps the readings of the last window, and the one before.
type meter struct {
	mu      sync.Mutex
	history map[proxy][]reading
}

// An edge is the traffic from one party to another.
type edge struct {
	From     party `json:"from"`
	To       party `json:"to"`
	Waypoint bool  `json:"waypoint"`
	Total    tally `json:"total"`
	Rate     tally `json:"rate"`
}

type traffic struct {
	Edges   []edge   `json:"edges"`
	Proxies int      `json:"proxies"`
	Missing []string `json:"missing"`
}

func (s *server) traffic(r *http.Request) (traffic, error) {
	pods, err := s.client.CoreV1().Pods(s.Namespace).List(r.Context(), cached())
	if err != nil {
		return traffic{}, err
	}
	proxies := proxiesOf(pods.Items)
	samples, missing := s.scrapeAll(r.Context(), proxies)
	edges := slices.DeleteFunc(s.meter.take(samples, time.Now()), func(e edge) bool {
		return s.Namespace != "" && e.From.Namespace != s.Namespace && e.To.Namespace != s.Namespace
	})
	return traffic{edges, len(proxies), append([]string{}, missing...)}, nil
}

// take adds a reading of each proxy, forgets those that are gone, and returns the map.
func (m *meter) take(samples map[proxy][]sample, now time.Time) []edge {
	m.mu.Lock()
	defer m.mu.Unlock()
	history := map[proxy][]reading{}
	for p, all := range samples {
		counts := map[view]tally{}
		for _, s := range all {
			v, t := s.count()
			counts[v] = counts[v].with(t, sum)
		}
		earlier := m.history[p]
		for len(earlier) > 1 && now.Sub(earlier[0].at) > window {
			earlier = earlier[1:]
		}
		history[p] = append(earlier, reading{now, counts})
	}
	m.history = history
	return edgesOf(history)
}

// A chart knows what is needed to place a view on the map.
type chart struct {
	waypoints map[party]bool
	// backing has a Service's workload, or the Service itself if it has several.
	backing map[party]party
}

func newChart(history map[proxy][]reading) chart {
	c := chart{map[party]bool{}, map[party]party{}}
	for p := range history {
		c.waypoints[p.self] = p.waypoint
	}
	for _, readings := range history {
		for v := range readings[len(readings)-1].counts {
			if v.to.Name == "" || c.waypoints[v.to] {
				continue
			}
			if known, ok := c.backing[v.service]; ok && known != v.to {
				v.to = v.service
			}
			c.backing[v.service] = v.to
		}
	}
	return c
}

// place draws a request that passes a waypoint from its client to its server. Of the connections to and from the waypoint, it keeps those that fail.
func (c chart) place(p proxy, v view, t tally) (view, tally) {
	if c.waypoints[v.from] || c.waypoints[v.to] {
		t = tally{Denied: t.Denied, Failed: t.Failed, Connections: t.Denied + t.Failed}
	}
	if v.to.Name == "" && v.service.Name != "" {
		v.to = cmp.Or(c.backing[v.service], v.service)
	} else if v.to.Name == "" {
		v.to = p.self
	}
	v.service = party{}
	return v, t
}

func edgesOf(history map[proxy][]reading) []edge {
	c, totals, rates := newChart(history), map[view]tally{}, map[view]tally{}
	for p, readings := range history {
		first, last := readings[0], readings[len(readings)-1]
		seconds := max(last.at.Sub(first.at).Seconds(), 1)
		for v, t := range last.counts {
			// A counter that has fallen is that of a new process.
			at, rate := c.place(p, v, t.with(first.counts[v], func(now, then float64) float64 { return max(now-then, 0) / seconds }))
			_, total := c.place(p, v, t)
			totals[at], rates[at] = totals[at].with(total, sum), rates[at].with(rate, sum)
		}
	}
	// Both ends may report the same traffic, so an edge has the greatest of its views.
	found := map[[2]party]edge{}
	for v, total := range totals {
		if e := found[[2]party{v.from, v.to}]; total != (tally{}) && v.from != v.to {
			found[[2]party{v.from, v.to}] = edge{v.from, v.to, e.Waypoint || v.reporter == "waypoint", e.Total.with(total, greater), e.Rate.with(rates[v], greater)}
		}
	}
	edges := slices.AppendSeq([]edge{}, maps.Values(found))
	slices.SortFunc(edges, func(a, b edge) int {
		return slices.Compare([]string{a.From.Namespace, a.From.Name, a.To.Namespace, a.To.Name}, []string{b.From.Namespace, b.From.Name, b.To.Namespace, b.To.Name})
	})
	return edges
}
