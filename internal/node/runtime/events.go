package runtime

import (
	"time"

	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// subscriber's queue has no bound, so that a slow reader loses nothing and delays nobody.
type subscriber struct {
	queue []*cri.ContainerEventResponse // guarded by Runtime.mu
	wake  chan struct{}
}

// announceExit must be called with r.mu held.
func (r *Runtime) announceExit(id string, s *sandbox) {
	for sub := range r.subscribers {
		pod, containers := r.describe(s)
		sub.queue = append(sub.queue, &cri.ContainerEventResponse{
			ContainerId: id, ContainerEventType: cri.ContainerEventType_CONTAINER_STOPPED_EVENT, CreatedAt: time.Now().UnixNano(),
			PodSandboxStatus: pod, ContainersStatuses: containers,
		})
		select {
		case sub.wake <- struct{}{}:
		default:
		}
	}
}

// GetContainerEvents sends an event for every container that exits, and every
// sandbox whose process 1 dies, from the moment that it sends the header.
// Other changes are the caller's own doing, and are not sent.
func (r *Runtime) GetContainerEvents(_ *cri.GetEventsRequest, stream grpc.ServerStreamingServer[cri.ContainerEventResponse]) error {
	ctx := stream.Context()
	if err := r.await(ctx); err != nil {
		return err
	}
	sub := &subscriber{wake: make(chan struct{}, 1)}
	r.mu.Lock()
	r.subscribers[sub] = true
	r.mu.Unlock()
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.subscribers, sub)
	}()
	if err := stream.SendHeader(nil); err != nil {
		return err
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-r.life.Done():
			return errStopped()
		case <-sub.wake:
		}
		r.mu.Lock()
		events := sub.queue
		sub.queue = nil
		r.mu.Unlock()
		for _, event := range events {
			if err := stream.Send(event); err != nil {
				return err
			}
		}
	}
}
