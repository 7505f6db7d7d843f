// Package xds carries configuration to proxies by aggregated xDS, delta or
// state-of-the-world, and tracks what each has accepted.
//
// A slow client delays no other, and skips to the latest state.
//
// There are three additions to the delta protocol, which other clients never
// notice. A change that spans responses is marked as one, so a proxy never sees
// a workload without its policy. A client can ask for a barrier: an answer that
// comes after everything that was true of a pod when it asked. And the server
// can ask a client for an inventory of what it holds.
package xds

import (
	"context"
	"errors"
	"io"
	"log/slog"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"cluster.local/proa/internal/mesh/wire"
	"cluster.local/proa/internal/mesh/wire/xdspb"
)

// ServiceName is the gRPC service.
const ServiceName = "envoy.service.discovery.v3.AggregatedDiscoveryService"

const (
	deltaStream   = "DeltaAggregatedResources"
	worldStream   = "StreamAggregatedResources"
	barrierType   = "type.googleapis.com/proa.xds.Barrier"
	inventoryType = "type.googleapis.com/proa.xds.Inventory"

	// What one client may ask for.
	maxTypes = 32
	maxNames = 10_000
	// maxBulkPushes bounds the memory that many new clients take at once.
	maxBulkPushes = 8
)

// A Caller is who a client has proved to be.
type Caller struct {
	// These are a pod's. A token that is bound to none has no Pod.
	Namespace, ServiceAccount, Pod string
	// Node is set for the proxy of a node, which acts for that node's pods.
	Node string
	// Administrator is set for a person who may do anything in the cluster.
	Administrator bool
}

// ID is the caller's name in a status.
func (c Caller) ID() string {
	switch {
	case c.Node != "":
		return "node/" + c.Node
	case c.Pod != "":
		return c.Pod + "." + c.Namespace
	}
	return c.ServiceAccount + "." + c.Namespace
}

func (c Caller) sees(other Caller) bool {
	return c.Administrator || c.Namespace == wire.RootNamespace || c.Namespace != "" && c.Namespace == other.Namespace
}

// A Source makes the resources that depend on who asks: those with the names, or
// with nil all. While it is not ready, nothing is sent. See Store.Touch.
type Source func(caller Caller, typeURL string, names []string) (resources []*xdspb.Resource, ready bool)

// A Server answers clients.
type Server struct {
	// Name tells it from its replicas.
	Name  string
	Store *Store
	// Sources supply their types in place of the store.
	Sources map[string]Source
	// Authenticate says who made a call, or fails it.
	Authenticate func(context.Context) (Caller, error)
	// Settle brings the store up to date for the subject of a barrier, or fails if
	// there is no such subject.
	Settle func(ctx context.Context, subject string) error
	Log    *slog.Logger

	bulk chan struct{} // holds a token for each large push
}

// Register adds the service to a gRPC server.
func (s *Server) Register(server grpc.ServiceRegistrar) {
	s.bulk = make(chan struct{}, maxBulkPushes)
	register(server, s.serve)
}

func register(server grpc.ServiceRegistrar, serve func(stream grpc.ServerStream, name string) error) {
	service := grpc.ServiceDesc{ServiceName: ServiceName}
	for _, name := range []string{deltaStream, worldStream} {
		handler := func(_ any, stream grpc.ServerStream) error {
			if err := serve(stream, name); !errors.Is(err, io.EOF) {
				return err
			}
			return nil
		}
		service.Streams = append(service.Streams, grpc.StreamDesc{StreamName: name, Handler: handler, ServerStreams: true, ClientStreams: true})
	}
	server.RegisterService(&service, nil)
}

func open(ctx context.Context, conn grpc.ClientConnInterface, name string) (grpc.ClientStream, error) {
	return conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true, ClientStreams: true}, "/"+ServiceName+"/"+name)
}

func (s *Server) serve(stream grpc.ServerStream, name string) (err error) {
	caller, err := s.Authenticate(stream.Context())
	if err != nil {
		return err
	}
	w := &watcher{Server: s, stream: stream, caller: caller, delta: name == deltaStream, subscriptions: map[string]*subscription{}}
	w.locked(func() { s.Store.watchers[w] = true })
	defer w.sender.Wait()
	defer w.locked(func() { delete(s.Store.watchers, w) })
	for err == nil {
		if w.delta {
			err = w.receiveDelta()
		} else {
			err = w.receiveWorld()
		}
	}
	return err
}

var errTooMuch = status.Errorf(codes.ResourceExhausted, "a stream may ask for %d types, and %d names of each", maxTypes, maxNames)
