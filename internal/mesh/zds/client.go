package zds

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"time"

	"cluster.local/proa/internal/mesh/wire/zdspb"
	"cluster.local/proa/internal/panics"
)

const (
	// retryDelay is the pause between tries to reach a node that is away.
	retryDelay = 200 * time.Millisecond
	// addTimeout leaves time to tell the node why a pod is not served.
	addTimeout = ackTimeout * 2 / 3
)

// A Proxy serves the pods that a node hands over. Its methods are called one at
// a time.
type Proxy interface {
	// Add returns once the pod is served. It owns the namespace's file.
	Add(ctx context.Context, workload Workload, namespace *os.File) error
	Delete(uid string)
	// Retain deletes all other pods.
	Retain(uids map[string]bool)
}

// Follow is the proxy's side. It obeys the node at path until ctx ends.
func Follow(ctx context.Context, path string, proxy Proxy, log *slog.Logger) {
	for {
		if conn, err := net.DialUnix(network, nil, &net.UnixAddr{Name: path, Net: network}); err == nil {
			if err := obey(ctx, conn, proxy); ctx.Err() == nil {
				log.Warn("node lost; keeping its pods", "err", err)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(retryDelay):
		}
	}
}

func obey(ctx context.Context, conn *net.UnixConn, proxy Proxy) (err error) {
	defer panics.Into(&err)
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if err := send(conn, &zdspb.ZdsHello{Version: zdspb.Version_V1}, nil); err != nil {
		return err
	}
	session := session{proxy: proxy, listed: map[string]bool{}}
	for {
		var request zdspb.WorkloadRequest
		file, err := receive(conn, &request)
		if err != nil {
			return err
		}
		ack := &zdspb.Ack{}
		if err := session.handle(ctx, &request, file); err != nil {
			ack.Error = err.Error()
		}
		if err := send(conn, &zdspb.WorkloadResponse{Payload: &zdspb.WorkloadResponse_Ack{Ack: ack}}, nil); err != nil {
			return err
		}
	}
}

type session struct {
	proxy  Proxy
	listed map[string]bool // the pods that the node has named on this connection
}

func (s session) handle(ctx context.Context, request *zdspb.WorkloadRequest, file *os.File) error {
	if add := request.GetAdd(); add != nil && file != nil {
		ctx, cancel := context.WithTimeout(ctx, addTimeout)
		defer cancel()
		s.listed[add.Uid] = true
		info := add.WorkloadInfo
		return s.proxy.Add(ctx, Workload{add.Uid, info.GetNamespace(), info.GetName(), info.GetServiceAccount()}, file)
	}
	file.Close()
	switch payload := request.Payload.(type) {
	case *zdspb.WorkloadRequest_Keep:
		s.listed[payload.Keep.Uid] = true
	case *zdspb.WorkloadRequest_Del:
		delete(s.listed, payload.Del.Uid)
		s.proxy.Delete(payload.Del.Uid)
	case *zdspb.WorkloadRequest_SnapshotSent:
		s.proxy.Retain(s.listed)
	default:
		return errors.New("the request is unknown, or lacks its namespace")
	}
	return nil
}
