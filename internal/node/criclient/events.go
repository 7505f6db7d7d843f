package criclient

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/await"
	"cluster.local/proa/internal/node/podspec"
)

const (
	// relistPeriod is for a runtime without events, or one that is away.
	relistPeriod = time.Second
	upkeepPeriod = 10 * time.Second
)

// GetContainerEvents sends an event, with only its pod's UID, whenever one of a
// pod's containers or sandboxes has stopped. It outlasts restarts of the runtime,
// and rotates logs meanwhile.
func (c *Client) GetContainerEvents(_ *cri.GetEventsRequest, out grpc.ServerStreamingServer[cri.ContainerEventResponse]) error {
	ctx := out.Context()
	if err := out.SendHeader(nil); err != nil {
		return err
	}
	var streaming atomic.Bool
	var listening sync.WaitGroup
	stopped := make(chan struct{}, 1)
	listening.Go(func() { c.listen(ctx, &streaming, stopped) })
	defer listening.Wait()
	var known map[string]string
	for upkeep, failing := time.Tick(upkeepPeriod), false; ; {
		now, err := c.listStopped(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			c.log.Warn("the container runtime does not answer", "error", err)
		}
		if failing = err != nil; !failing {
			for id, uid := range now {
				if _, told := known[id]; !told {
					_ = out.Send(&cri.ContainerEventResponse{ // in process, so it does not fail
						ContainerEventType: cri.ContainerEventType_CONTAINER_STOPPED_EVENT, PodSandboxStatus: &cri.PodSandboxStatus{Metadata: &cri.PodSandboxMetadata{Uid: uid}},
					})
				}
			}
			known = now
		}
		var relist <-chan time.Time
		if failing || !streaming.Load() {
			relist = time.After(relistPeriod)
		}
		select {
		case <-relist:
		case <-stopped:
		case <-upkeep:
			c.rotateLogs(ctx)
		case <-ctx.Done():
			return nil
		}
	}
}

// listen signals each stop, and each break in the stream. It gives up on a runtime that has no stream.
func (c *Client) listen(ctx context.Context, streaming *atomic.Bool, stopped chan<- struct{}) {
	for {
		events, err := c.runtime.GetContainerEvents(ctx, &cri.GetEventsRequest{}, grpc.WaitForReady(true))
		for streaming.Store(err == nil); err == nil; {
			var event *cri.ContainerEventResponse
			if event, err = events.Recv(); err != nil {
				streaming.Store(false)
			} else if event.ContainerEventType != cri.ContainerEventType_CONTAINER_STOPPED_EVENT {
				continue
			}
			select {
			case stopped <- struct{}{}:
			default:
			}
		}
		if status.Code(err) == codes.Unimplemented || !await.Pause(ctx, relistPeriod) {
			return
		}
	}
}

// listStopped returns the pod of each container and sandbox that has stopped, by ID.
func (c *Client) listStopped(ctx context.Context) (map[string]string, error) {
	containers, err := c.inState(ctx, cri.ContainerState_CONTAINER_EXITED)
	if err != nil {
		return nil, err
	}
	sandboxes, err := c.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{Filter: &cri.PodSandboxFilter{
		State: &cri.PodSandboxStateValue{State: cri.PodSandboxState_SANDBOX_NOTREADY},
	}})
	pods := map[string]string{}
	for _, container := range containers {
		pods[container.Id] = container.Labels[podspec.PodUIDLabel]
	}
	for _, sandbox := range sandboxes.GetItems() {
		pods[sandbox.Id] = sandbox.GetMetadata().GetUid()
	}
	return pods, err
}

func (c *Client) inState(ctx context.Context, state cri.ContainerState) ([]*cri.Container, error) {
	list, err := c.ListContainers(ctx, &cri.ListContainersRequest{Filter: &cri.ContainerFilter{State: &cri.ContainerStateValue{State: state}}})
	return list.GetContainers(), err
}
