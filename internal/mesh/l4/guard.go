package l4

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/mesh/authz"
	"cluster.local/proa/internal/mesh/hbone"
	"cluster.local/proa/internal/mesh/l7"
	"cluster.local/proa/internal/mesh/route"
	"cluster.local/proa/internal/mesh/wire/workloadpb"
)

var errUninspected = fmt.Errorf("%w: the workload now has HTTP rules, and the connection is older", authz.ErrDenied)

// updateGuard needs the pod's lock. A guard outlasts the need for it, since its
// connections do.
func (p *pod) updateGuard(before *workloadpb.Workload) (changed bool) {
	encoded := p.described.RequestPolicy
	if bytes.Equal(before.GetRequestPolicy(), encoded) && bytes.Equal(before.GetRequestTelemetry(), p.described.RequestTelemetry) {
		return false
	}
	var policy route.Policy
	if len(encoded) > 0 && json.Unmarshal(encoded, &policy) != nil {
		policy = route.Policy{Authorizations: []route.Authorization{{Name: "(unreadable)", Action: route.Allow}}}
	}
	var telemetry route.Telemetry
	_ = json.Unmarshal(p.described.RequestTelemetry, &telemetry) // without it there are metrics alone
	if p.guard == nil {
		p.guard = l7.NewGuard(policy, telemetry, l7.Options{Log: p.proxy.log, Metrics: &p.proxy.metrics, Dial: p.dialOut})
	} else {
		p.guard.Update(policy, telemetry)
	}
	return true
}

// dialOut connects as the pod's application would, to a key server, an authorizer or a collector.
func (p *pod) dialOut(ctx context.Context, _, address string) (net.Conn, error) {
	to, err := p.lookUp(ctx, address)
	if err != nil {
		return nil, err
	}
	if s := p.proxy.sidecar; s != nil {
		return s.connect(ctx, to)
	}
	conn, err := p.ns.connect(ctx, p.ns.address, to, 0)
	if err != nil {
		return nil, err
	}
	return conn, nil
}

// inspect has the guard judge each request of an admitted connection.
func (p *pod) inspect(f *flow, client net.Conn) error {
	p.proxy.count(f, nil)
	peer := l7.Peer{Source: f.source.address, Destination: f.destination.address, Identity: f.source.identity.String()}
	return f.guard.Serve(f.ctx, client, peer, f.labels(), func(ctx context.Context) (net.Conn, error) {
		app, err := p.ns.dialAs(ctx, peer.Source.Addr(), peer.Destination)
		if err != nil {
			return nil, err
		}
		return app, nil
	})
}

// inspectStream gives the guard a socket, since a stream has no deadlines.
func (p *pod) inspectStream(f *flow, stream *hbone.Stream) error {
	near, far, err := socketPair()
	if err != nil {
		return err
	}
	defer near.Close()
	inspected := make(chan error, 1)
	go func() { inspected <- p.inspect(f, far) }()
	if err = stream.Accept(); err == nil {
		f.toClient, f.toServer, err = stream.Relay(f.ctx, near)
	}
	near.Close()
	return cmp.Or(<-inspected, err)
}

func socketPair() (near hbone.Socket, far net.Conn, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	var ends [2]net.Conn
	for i, fd := range fds {
		file := os.NewFile(uintptr(fd), "guard")
		conn, adoptErr := net.FileConn(file)
		file.Close()
		ends[i], err = conn, errors.Join(err, adoptErr)
	}
	if err == nil {
		return ends[0].(*net.UnixConn), ends[1], nil
	}
	for _, end := range ends {
		if end != nil {
			end.Close()
		}
	}
	return nil, nil, err
}
