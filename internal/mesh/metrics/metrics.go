// Package metrics keeps Istio's standard metrics, and serves them to Prometheus.
//
// It stands in for client_golang, whose initialisation and label lookups a
// proxy would pay for at each start and each request. Recording takes no
// allocation. A registry holds a bounded number of series: when it is full,
// those unused since it was last full make room.
package metrics

import (
	"sync"
	"sync/atomic"
	"time"

	"cluster.local/proa/internal/mesh/route"
)

const maxSeries = 10_000

// Labels identify a series.
type Labels struct {
	Reporter            string
	Source, Destination route.Workload
	Service             route.Service
	MutualTLS           bool
	// Flags are Envoy's response flags, such as UH.
	Flags string
	// Code and GRPCStatus are a request's. GRPC says that it was a gRPC call.
	Code       int
	GRPC       bool
	GRPCStatus string
	// Omit, if set, replaces the registry's for this series.
	Omit *Omissions
}

// Omissions are the metrics, and the labels of each, that are not shown.
type Omissions struct {
	Metrics []string
	Labels  map[string][]string
}

// Registry is a set of series. The zero value is ready for use.
type Registry struct {
	tcp      family[Connections]
	requests family[requests]
	omit     atomic.Pointer[Omissions]
}

// Configure sets the metrics and labels to leave out.
func (r *Registry) Configure(t route.Telemetry) {
	r.omit.Store(&Omissions{t.DisabledMetrics, t.DroppedLabels})
}

// Connections counts TCP connections.
type Connections struct{ opened, closed, sent, received atomic.Int64 }

// TCP returns the counters with those labels.
func (r *Registry) TCP(labels Labels) *Connections { return r.tcp.get(&labels) }

// Opened counts a new connection.
func (c *Connections) Opened() { c.opened.Add(1) }

// Closed counts a connection's end, and the bytes sent to its client and received from it.
func (c *Connections) Closed(sent, received int64) {
	c.closed.Add(1)
	c.sent.Add(sent)
	c.received.Add(received)
}

type requests struct{ duration, received, sent histogram }

// Request counts a finished request.
func (r *Registry) Request(labels *Labels, took time.Duration, received, sent int64) {
	series := r.requests.get(labels)
	series.duration.observe(float64(took) / float64(time.Millisecond))
	series.received.observe(float64(received))
	series.sent.observe(float64(sent))
}

// bounds are Envoy's default buckets, which Istio's dashboards are drawn from.
var bounds = [...]float64{0.5, 1, 5, 10, 25, 50, 100, 250, 500, 1e3, 2500, 5e3, 1e4, 3e4, 6e4, 3e5, 6e5, 18e5, 36e5}

type histogram struct {
	counts      [len(bounds) + 1]atomic.Int64
	thousandths atomic.Int64
}

func (h *histogram) observe(value float64) {
	i := 0
	for i < len(bounds) && value > bounds[i] {
		i++
	}
	h.counts[i].Add(1)
	h.thousandths.Add(int64(value * 1000))
}

type family[T Connections | requests] struct {
	// last spares a run of like requests the hashing of their labels.
	last   atomic.Pointer[series[T]]
	mu     sync.Mutex
	series map[Labels]*series[T]
}

type series[T Connections | requests] struct {
	labels Labels
	used   bool
	value  T
}

func (f *family[T]) get(labels *Labels) *T {
	if last := f.last.Load(); last != nil && last.labels == *labels {
		return &last.value
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	s := f.series[*labels]
	if s == nil {
		f.makeRoom()
		s = &series[T]{labels: *labels}
		f.series[*labels] = s
	}
	s.used = true
	f.last.Store(s)
	return &s.value
}

func (f *family[T]) makeRoom() {
	if f.series == nil {
		f.series = map[Labels]*series[T]{}
	}
	for len(f.series) >= maxSeries {
		for labels, s := range f.series {
			if !s.used {
				delete(f.series, labels)
			}
			s.used = false
		}
	}
}

func (f *family[T]) all() []*series[T] {
	f.mu.Lock()
	defer f.mu.Unlock()
	all := make([]*series[T], 0, len(f.series))
	for _, s := range f.series {
		all = append(all, s)
	}
	return all
}
