package l4

import (
	"context"
	"errors"
	"net"
	"net/http"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/doorman"
	"cluster.local/proa/internal/mesh/authz"
	"cluster.local/proa/internal/mesh/hbone"
	"cluster.local/proa/internal/mesh/metrics"
	"cluster.local/proa/internal/mesh/route"
)

// count takes note of a flow once, when it is connected or has failed to be.
func (p *proxy) count(f *flow, failure error) {
	if f.counters != nil {
		return
	}
	labels := f.labels()
	switch {
	case errors.Is(failure, authz.ErrDenied), errors.Is(failure, hbone.Refusal(http.StatusUnauthorized)):
		labels.Flags = "DENY"
	case failure != nil:
		labels.Flags = "CONNECT"
	case f.opened != nil:
		f.opened()
	}
	f.counters = p.metrics.TCP(labels)
	f.counters.Opened()
}

func (f *flow) labels() metrics.Labels {
	labels := metrics.Labels{
		Reporter: "source", Source: f.source.labels(), Destination: f.destination.labels(), MutualTLS: f.identified,
		Service: route.Service{Host: f.service.GetHostname(), Name: f.service.GetName(), Namespace: f.service.GetNamespace()},
	}
	if f.direction == inbound {
		labels.Reporter = "destination"
	}
	return labels
}

func (p party) labels() route.Workload {
	w := p.workload
	return route.Workload{Name: w.GetWorkloadName(), Namespace: w.GetNamespace(), Principal: p.identity.String(), App: w.GetCanonicalName(), Version: w.GetCanonicalRevision()}
}

// serveMetrics answers Prometheus until stop is called. Traffic does not depend on it.
func (p *proxy) serveMetrics(ctx context.Context, address string) (stop func()) {
	// The node has the address only while it has a pod.
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		return withFD(raw, func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_FREEBIND, 1) })
	}}
	listener, err := config.Listen(ctx, "tcp", address)
	if err != nil {
		p.log.Warn("metrics are not served", "err", err)
		return func() {}
	}
	paths := http.NewServeMux()
	paths.Handle("GET /stats/prometheus", &p.metrics)
	paths.Handle("GET /metrics", &p.metrics)
	server := &http.Server{Handler: paths, ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute}
	go func() { _ = server.Serve(doorman.Guard(listener, doorman.Few)) }() // ends when stop is called
	return func() { listener.Close(); server.Close() }
}
