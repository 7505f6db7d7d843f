package metrics

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"cluster.local/proa/internal/mesh/route"
)

// ServeHTTP writes every series in Prometheus's text format.
func (r *Registry) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	out := bufio.NewWriter(w)
	defer out.Flush()
	tcp, calls := r.tcp.all(), r.requests.all()
	counter(out, "istio_tcp_connections_opened_total", r, tcp, func(c *Connections) int64 { return c.opened.Load() })
	counter(out, "istio_tcp_connections_closed_total", r, tcp, func(c *Connections) int64 { return c.closed.Load() })
	counter(out, "istio_tcp_sent_bytes_total", r, tcp, func(c *Connections) int64 { return c.sent.Load() })
	counter(out, "istio_tcp_received_bytes_total", r, tcp, func(c *Connections) int64 { return c.received.Load() })
	counter(out, "istio_requests_total", r, calls, func(s *requests) (total int64) {
		for i := range s.duration.counts {
			total += s.duration.counts[i].Load()
		}
		return total
	})
	distribution(out, "istio_request_duration_milliseconds", r, calls, func(s *requests) *histogram { return &s.duration })
	distribution(out, "istio_request_bytes", r, calls, func(s *requests) *histogram { return &s.received })
	distribution(out, "istio_response_bytes", r, calls, func(s *requests) *histogram { return &s.sent })
}

// group gathers the series that look alike once the metric's dropped labels are gone.
func group[T Connections | requests](out io.Writer, name, kind string, r *Registry, all []*series[T]) ([]string, map[string][]*T) {
	groups := map[string][]*T{}
	for _, s := range all {
		if omit := cmp.Or(s.labels.Omit, r.omit.Load(), &Omissions{}); !slices.Contains(omit.Metrics, name) {
			text := s.labels.text(strings.HasPrefix(name, "istio_tcp_"), omit.Labels[name])
			groups[text] = append(groups[text], &s.value)
		}
	}
	if len(groups) > 0 {
		fmt.Fprintf(out, "# TYPE %s %s\n", name, kind)
	}
	return slices.Sorted(maps.Keys(groups)), groups
}

func counter[T Connections | requests](out io.Writer, name string, r *Registry, all []*series[T], read func(*T) int64) {
	order, groups := group(out, name, "counter", r, all)
	for _, labels := range order {
		var total int64
		for _, s := range groups[labels] {
			total += read(s)
		}
		fmt.Fprintf(out, "%s{%s} %d\n", name, labels, total)
	}
}

func distribution(out io.Writer, name string, r *Registry, all []*series[requests], read func(*requests) *histogram) {
	order, groups := group(out, name, "histogram", r, all)
	for _, labels := range order {
		var count, thousandths int64
		for i := range len(bounds) + 1 {
			for _, s := range groups[labels] {
				count += read(s).counts[i].Load()
			}
			bound := "+Inf"
			if i < len(bounds) {
				bound = strconv.FormatFloat(bounds[i], 'f', -1, 64)
			}
			fmt.Fprintf(out, "%s_bucket{%sle=%q} %d\n", name, strings.TrimPrefix(labels+",", ","), bound, count)
		}
		for _, s := range groups[labels] {
			thousandths += read(s).thousandths.Load()
		}
		fmt.Fprintf(out, "%s_sum{%s} %g\n%s_count{%s} %d\n", name, labels, float64(thousandths)/1000, name, labels, count)
	}
}

var escape = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

func (l *Labels) text(tcp bool, dropped []string) string {
	var pairs []string
	add := func(name, value string) {
		if !slices.Contains(dropped, name) {
			pairs = append(pairs, name+`="`+escape.Replace(cmp.Or(value, "unknown"))+`"`)
		}
	}
	party := func(side string, w route.Workload) {
		add(side+"_workload", w.Name)
		add(side+"_canonical_service", cmp.Or(w.App, w.Name))
		add(side+"_canonical_revision", cmp.Or(w.Version, "latest"))
		add(side+"_workload_namespace", w.Namespace)
		add(side+"_principal", w.Principal)
		add(side+"_app", w.App)
		add(side+"_version", w.Version)
		add(side+"_cluster", "Kubernetes")
	}
	add("reporter", l.Reporter)
	party("source", l.Source)
	add("destination_service", l.Service.Host)
	add("destination_service_name", l.Service.Name)
	add("destination_service_namespace", l.Service.Namespace)
	party("destination", l.Destination)
	switch {
	case tcp:
		add("request_protocol", "tcp")
	case l.GRPC:
		add("request_protocol", "grpc")
		add("grpc_response_status", l.GRPCStatus)
	default:
		add("request_protocol", "http")
	}
	if !tcp {
		add("response_code", strconv.Itoa(l.Code))
	}
	add("response_flags", cmp.Or(l.Flags, "-"))
	switch {
	case l.MutualTLS:
		add("connection_security_policy", "mutual_tls")
	case l.Reporter == "source":
		add("connection_security_policy", "unknown")
	default:
		add("connection_security_policy", "none")
	}
	return strings.Join(pairs, ",")
}
