package l7

import (
	"cmp"
	"errors"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"time"

	"cluster.local/proa/internal/mesh/access"
	"cluster.local/proa/internal/mesh/metrics"
	"cluster.local/proa/internal/mesh/route"
	"cluster.local/proa/internal/mesh/trace"
)

type reporter struct {
	route.Telemetry
	spans *trace.Exporter
	omit  *metrics.Omissions // a guard's, whose registry serves many workloads
}

func (c *compiler) reporter(telemetry route.Telemetry) reporter {
	r := reporter{Telemetry: telemetry}
	if telemetry.Tracing != nil {
		r.spans = c.exporter(*telemetry.Tracing, telemetry.Self.Name+"."+telemetry.Self.Namespace)
	}
	return r
}

// labels names both ends. The cluster and the endpoint may be nil.
func (c *connection) labels(t *route.Telemetry, cl *cluster, e *endpoint) metrics.Labels {
	if c.ends != nil {
		return *c.ends
	}
	l := metrics.Labels{Reporter: cmp.Or(t.Reporter, "source"), Source: t.Self, MutualTLS: c.Identity != "" && !c.listener.proxy.client}
	if l.Reporter != "source" {
		// An address may have passed to another pod, but an identity is proved.
		if l.Source = t.Peers[c.Source.Addr()]; l.Source.Namespace == "" {
			_, l.Source.Namespace, _ = access.SplitIdentity(c.Identity)
		}
		l.Source.Principal = c.Identity
	}
	if cl != nil {
		l.Service = cl.Service
	}
	if e != nil {
		l.Destination = e.Workload
		l.MutualTLS = l.MutualTLS || c.listener.proxy.client && e.Workload.Principal != ""
	}
	return l
}

func (r *request) report(answer *response, sent int64) {
	if r.chain == nil {
		return
	}
	p, to := r.conn.listener.proxy, &r.chain.reporter
	took := time.Since(r.start)
	var received int64
	if r.received != nil {
		received = r.received.Load()
	}
	cl := r.cluster
	if cl == nil && len(r.chain.backends.list) > 0 { // a waypoint knows the Service of a refused request
		cl = r.chain.backends.list[0].cluster
	}
	labels := r.conn.labels(&to.Telemetry, cl, r.endpoint)
	labels.Code, labels.Flags, labels.GRPC, labels.Omit = answer.status, answer.flags, r.grpc, to.omit
	if r.grpc {
		code, err := strconv.ParseUint(cmp.Or(answer.header.Get("Grpc-Status"), answer.trailer().Get("Grpc-Status")), 10, 5)
		if labels.GRPCStatus = "2"; err == nil {
			labels.GRPCStatus = strconv.Itoa(int(code))
		}
	}
	if p.Metrics != nil {
		p.Metrics.Request(&labels, took, received, sent)
	}
	if to.AccessLog || r.verdict.Audit != "" || r.conn.application != nil && (r.verdict.Status != 0 || r.verdict.DryRun != "") {
		r.log(&labels, took, received, sent)
	}
	if r.span != nil && r.span.Sampled {
		r.export(&labels, took)
	}
}

// log leaves the query out, since it may hold a token.
func (r *request) log(l *metrics.Labels, took time.Duration, received, sent int64) {
	attrs := []slog.Attr{slog.Int("status", l.Code), slog.Duration("duration", took), slog.Int64("bytes_recv", received), slog.Int64("bytes_sent", sent)}
	add := func(key, value string) {
		if value != "" {
			attrs = append(attrs, slog.String(key, value))
		}
	}
	path, _, _ := strings.Cut(r.Path, "?")
	add("method", r.Method)
	add("host", r.Host)
	add("path", path)
	add("protocol", r.protocol())
	add("flags", l.Flags)
	add("grpc_status", l.GRPCStatus)
	add("src.addr", r.Source.String())
	add("src.identity", r.Identity)
	add("dst.service", l.Service.Host)
	if r.endpoint != nil {
		add("dst.addr", r.endpoint.Address)
	}
	if r.conn.ends != nil {
		add("dst.workload", l.Destination.Name)
		add("dst.namespace", l.Destination.Namespace)
	}
	if r.rule != nil {
		add("route", r.rule.Name)
	}
	add("request_id", r.Header.Get("X-Request-Id"))
	add("user_agent", r.Header.Get("User-Agent"))
	add("denied_by", r.verdict.Policy)
	add("audit", r.verdict.Audit)
	add("dry_run", r.verdict.DryRun)
	if r.cause != nil {
		add("error", r.cause.Error())
	}
	r.conn.listener.proxy.Log.LogAttrs(r.ctx, slog.LevelInfo, "request", attrs...)
}

func (r *request) protocol() string {
	if r.http2 {
		return "HTTP/2"
	}
	return "HTTP/1.1"
}

func (r *request) export(l *metrics.Labels, took time.Duration) {
	s, to := r.span, &r.chain.reporter
	s.Name, s.Start, s.End = cmp.Or(l.Service.Host, access.Hostname(r.Host)), r.start, r.start.Add(took)
	s.Failed = l.Code >= http.StatusInternalServerError
	s.Attributes = [][2]string{
		{"http.method", r.Method}, {"http.url", r.scheme() + "://" + r.Host + r.Path}, {"http.protocol", r.protocol()},
		{"http.status_code", strconv.Itoa(l.Code)}, {"response_flags", cmp.Or(l.Flags, "-")}, {"peer.address", r.conn.sourceIP},
		{"guid:x-request-id", r.Header.Get("X-Request-Id")}, {"istio.namespace", to.Self.Namespace},
	}
	for _, tag := range to.Tracing.Tags {
		s.Attributes = append(s.Attributes, [2]string{tag.Name, cmp.Or(r.Header.Get(tag.Header), tag.Value)})
	}
	to.spans.Export(s)
}

// reportTCP counts a connection, and returns the function that counts its end.
// A guard's connections are counted by its node proxy.
func (c *connection) reportTCP(t *tunnel, start time.Time, err error) func(sent, received int64) {
	p, ch := c.listener.proxy, c.current().chain
	if ch == nil || c.application != nil {
		return func(int64, int64) {}
	}
	if t == nil {
		t = &tunnel{endpoint: new(endpoint)}
	}
	labels := c.labels(&ch.reporter.Telemetry, t.cluster, t.endpoint)
	if errors.Is(err, ErrDenied) {
		labels.Flags = "DENY"
	} else if err != nil {
		labels.Flags = "UF"
	}
	counters := new(metrics.Connections)
	if p.Metrics != nil {
		counters = p.Metrics.TCP(labels)
	}
	counters.Opened()
	return func(sent, received int64) {
		counters.Closed(sent, received)
		if ch.reporter.AccessLog {
			p.Log.Info("connection", "src.addr", c.Source, "src.identity", c.Identity, "dst.service", labels.Service.Host,
				"dst.addr", t.endpoint.Address, "duration", time.Since(start), "bytes_recv", received, "bytes_sent", sent, "error", err)
		}
	}
}
