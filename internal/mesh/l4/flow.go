package l4

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"net/netip"
	"time"

	"cluster.local/proa/internal/mesh/authz"
	"cluster.local/proa/internal/mesh/l7"
	"cluster.local/proa/internal/mesh/metrics"
	"cluster.local/proa/internal/mesh/pump"
	"cluster.local/proa/internal/mesh/spiffe"
	"cluster.local/proa/internal/mesh/wire/workloadpb"
	"cluster.local/proa/internal/panics"
)

// A flow is one connection of an application, and its line in the access log.
type flow struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	judged *authz.Connection // guarded by the pod's lock; nil if outbound
	guard  *l7.Guard         // if set, judges its requests

	direction           string
	source, destination party
	service             *workloadpb.Service
	onward              netip.AddrPort // what is asked of the destination, if that is a waypoint
	identified          bool           // both ends are in the mesh
	spliced             bool           // and on this node
	dryRun, audited     string

	opened             func() // if set, called once it is connected
	counters           *metrics.Connections
	toServer, toClient int64
}

type party struct {
	address  netip.AddrPort
	workload *workloadpb.Workload // nil if unknown
	identity spiffe.ID
}

// carry runs a flow and logs it.
func (p *pod) carry(f *flow, run func() error) {
	began := time.Now()
	f.ctx, f.cancel = context.WithCancelCause(p.ctx)
	p.mu.Lock()
	p.flows[f] = true
	p.mu.Unlock()

	err := panics.Catch(run)
	if err != nil {
		err = cmp.Or(context.Cause(f.ctx), err)
	}

	p.mu.Lock()
	delete(p.flows, f)
	p.mu.Unlock()
	f.cancel(nil)
	p.proxy.count(f, err)
	f.counters.Closed(f.toClient, f.toServer)
	f.log(p.proxy.log, time.Since(began), err)
}

// log uses the keys of ztunnel's access log.
func (f *flow) log(log *slog.Logger, took time.Duration, err error) {
	attrs := make([]slog.Attr, 0, 18)
	add := func(key, value string) {
		if value != "" {
			attrs = append(attrs, slog.String(key, value))
		}
	}
	add("src.addr", f.source.address.String())
	add("src.workload", f.source.workload.GetName())
	add("src.namespace", f.source.workload.GetNamespace())
	add("src.identity", f.source.identity.String())
	add("dst.addr", f.destination.address.String())
	if f.onward.IsValid() {
		add("dst.hbone_addr", f.onward.String())
	}
	add("dst.service", f.service.GetHostname())
	add("dst.workload", f.destination.workload.GetName())
	add("dst.namespace", f.destination.workload.GetNamespace())
	add("dst.identity", f.destination.identity.String())
	add("direction", f.direction)
	add("dry_run", f.dryRun)
	add("audit", f.audited)
	if f.spliced {
		add("path", "splice")
	}
	sent, received := f.toServer, f.toClient
	if f.direction == inbound {
		sent, received = received, sent
	}
	attrs = append(attrs, slog.Bool("mtls", f.identified), slog.Int64("bytes_sent", sent), slog.Int64("bytes_recv", received), slog.Duration("duration", took))
	level, message := slog.LevelInfo, "connection complete"
	if err != nil {
		level, message = slog.LevelWarn, "connection failed"
		add("error", err.Error())
	}
	log.LogAttrs(f.ctx, level, message, attrs...)
}

// resetOn returns err. If there is one, closing the sockets will reset them, so
// that an application cannot take a broken connection for a finished one.
func resetOn(err error, conns ...*net.TCPConn) error {
	if err != nil {
		for _, conn := range conns {
			_ = conn.SetLinger(0) // fails only on a socket that is closed already
		}
	}
	return err
}

// splice joins two sockets until both directions have ended.
func (f *flow) splice(client, server *net.TCPConn) error {
	defer context.AfterFunc(f.ctx, func() { interrupt(client, server) })()
	done := make(chan error, 1)
	go func() { done <- pour(server, client, &f.toServer) }()
	err := pour(client, server, &f.toClient)
	return cmp.Or(err, <-done)
}

// resetGrace is how long one direction may go on after the other has broken,
// to deliver what a peer said before it reset the connection.
const resetGrace = 50 * time.Millisecond

func pour(to, from *net.TCPConn, count *int64) (err error) {
	if *count, err = pump.Copy(to, from); err != nil {
		_ = to.SetReadDeadline(time.Now().Add(resetGrace))
		return err
	}
	_ = to.CloseWrite() // fails only if the socket is gone, which the other direction reports
	return nil
}

func interrupt(conns ...*net.TCPConn) {
	for _, conn := range conns {
		_ = conn.SetDeadline(time.Unix(1, 0))
	}
}
