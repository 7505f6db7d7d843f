package l7

import (
	"bytes"
	"context"
	"io"
	"net"
	"slices"
	"time"

	"cluster.local/proa/internal/mesh/http1"
	"cluster.local/proa/internal/panics"
)

const (
	mirrorTimeout = 15 * time.Second
	// maxMirrors bounds the copies in progress to one cluster. More are dropped.
	maxMirrors = 256
)

type mirror struct {
	cluster    *cluster
	hostSuffix string
}

func (f *filters) chooseMirrors() (chosen []mirror) {
	for i, cl := range f.mirrors {
		if cl != nil && chance(f.Mirrors[i].Percent) {
			chosen = append(chosen, mirror{cl, f.Mirrors[i].HostSuffix})
		}
	}
	return chosen
}

// mirror returns the function that sends the copies, once their body is known.
func (r *request) mirror(mirrors []mirror) func(body []byte) {
	if len(mirrors) == 0 {
		return func([]byte) {}
	}
	subject := r.Request
	subject.Header = slices.Clone(r.Header)
	return func(body []byte) {
		for _, m := range mirrors {
			shadow := &request{
				Request: subject, conn: r.conn, ctx: context.Background(), http2: r.http2, grpc: r.grpc,
				length: r.length, trailer: func() http1.Header { return nil }, cluster: m.cluster,
			}
			shadow.Host += m.hostSuffix
			if host, port, err := net.SplitHostPort(subject.Host); err == nil {
				shadow.Host = net.JoinHostPort(host+m.hostSuffix, port)
			}
			go shadow.sendAndDiscard(body)
		}
	}
}

func (r *request) sendAndDiscard(body []byte) {
	defer panics.Contain()
	defer r.cluster.mirrors.Add(-1)
	if r.cluster.mirrors.Add(1) > maxMirrors {
		return
	}
	a := attempt{request: r, whole: len(body) <= smallBody, deadline: time.Now().Add(mirrorTimeout)}
	if len(body) > 0 || r.length == http1.Chunked {
		a.content = bytes.NewReader(body)
	}
	answer, _ := a.send("")
	if answer.body != nil {
		_, _ = io.Copy(io.Discard, answer.body)
	}
	answer.close()
}
