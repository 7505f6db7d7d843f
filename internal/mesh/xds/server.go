package xds

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"maps"
	"slices"
	"strconv"

	"google.golang.org/grpc"

	"cluster.local/proa/internal/mesh/wire/xdspb"
)

// Settle brings the store up to date for the subject of a barrier, or fails if
// there is no such subject.
type Settle func(ctx context.Context, subject string) error

// Register serves a store's resources. Callers must be authenticated by then.
func Register(server grpc.ServiceRegistrar, store *Store, settle Settle, log *slog.Logger) {
	handler := func(_ any, stream grpc.ServerStream) error {
		w := &watcher{store: store, settle: settle, log: log, wake: make(chan struct{}, 1), types: map[string]bool{}, due: map[string]map[string]bool{}}
		return w.serve(stream)
	}
	server.RegisterService(&grpc.ServiceDesc{
		ServiceName: serviceName,
		Streams:     []grpc.StreamDesc{{StreamName: streamName, Handler: handler, ServerStreams: true, ClientStreams: true}},
	}, nil)
}

// A watcher is the server's side of one stream.
type watcher struct {
	store  *Store
	settle Settle
	log    *slog.Logger
	wake   chan struct{}

	// Guarded by the store's lock.
	types    map[string]bool
	due      map[string]map[string]bool // by type, the names to send
	barriers []*xdspb.DeltaDiscoveryResponse
}

func (w *watcher) serve(stream grpc.ServerStream) error {
	w.locked(func() { w.store.watchers[w] = true })
	defer w.locked(func() { delete(w.store.watchers, w) })
	failed := make(chan error, 1)
	go func() { failed <- w.receive(stream) }()
	for nonce := 0; ; {
		select {
		case err := <-failed:
			if errors.Is(err, io.EOF) {
				return nil
			}
			return err
		case <-w.wake:
		}
		for _, response := range w.take() {
			nonce++
			response.Nonce = strconv.Itoa(nonce)
			if err := stream.SendMsg(response); err != nil {
				return err
			}
		}
	}
}

func (w *watcher) locked(f func()) {
	w.store.mu.Lock()
	defer w.store.mu.Unlock()
	f()
}

func (w *watcher) receive(stream grpc.ServerStream) error {
	for {
		request := &xdspb.DeltaDiscoveryRequest{}
		if err := stream.RecvMsg(request); err != nil {
			return err
		}
		switch {
		case request.ErrorDetail != nil:
			w.log.Error("a proxy refused its configuration", "type", request.TypeUrl, "err", request.ErrorDetail.Message)
		case request.ResponseNonce != "": // an acknowledgement
		case request.TypeUrl == barrierType:
			for _, subject := range request.ResourceNamesSubscribe {
				go w.passBarrier(stream.Context(), subject)
			}
		default:
			w.locked(func() { w.subscribe(request.TypeUrl, request.InitialResourceVersions) })
		}
	}
}

// subscribe always draws a response, by which the client knows that it is in sync.
func (w *watcher) subscribe(typeURL string, held map[string]string) {
	w.types[typeURL], w.due[typeURL] = true, map[string]bool{}
	for key, resource := range w.store.resources {
		if key.Type == typeURL && held[key.Name] != resource.Version {
			w.mark(key)
		}
	}
	for name := range held {
		if key := (Key{typeURL, name}); w.store.resources[key] == nil {
			w.mark(key)
		}
	}
	w.signal()
}

func (w *watcher) passBarrier(ctx context.Context, subject string) {
	response := &xdspb.DeltaDiscoveryResponse{TypeUrl: barrierType, Resources: []*xdspb.Resource{{Name: subject}}}
	if err := w.settle(ctx, subject); err != nil {
		w.log.Warn("no configuration for a proxy's pod", "pod", subject, "err", err)
		response.Resources, response.RemovedResources = nil, []string{subject}
	}
	w.locked(func() { w.barriers = append(w.barriers, response) })
	w.signal()
}

func (w *watcher) mark(key Key) {
	if w.due[key.Type] == nil {
		w.due[key.Type] = map[string]bool{}
	}
	w.due[key.Type][key.Name] = true
	w.signal()
}

func (w *watcher) signal() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// take returns what is due, with barriers last.
func (w *watcher) take() (responses []*xdspb.DeltaDiscoveryResponse) {
	w.store.mu.Lock()
	defer w.store.mu.Unlock()
	for i, typeURL := range slices.Sorted(maps.Keys(w.due)) {
		response := &xdspb.DeltaDiscoveryResponse{TypeUrl: typeURL, More: i < len(w.due)-1}
		for name := range w.due[typeURL] {
			if resource := w.store.resources[Key{typeURL, name}]; resource != nil {
				response.Resources = append(response.Resources, resource)
			} else {
				response.RemovedResources = append(response.RemovedResources, name)
			}
		}
		responses = append(responses, response)
	}
	responses = append(responses, w.barriers...)
	w.due, w.barriers = map[string]map[string]bool{}, nil
	return responses
}
