package runtime

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// StopContainer sends the stop signal, then SIGKILL at the timeout, and returns
// when the container has exited. Calls may overlap. A container that does not exist is no error.
func (r *Runtime) StopContainer(ctx context.Context, req *cri.StopContainerRequest) (*cri.StopContainerResponse, error) {
	ctx, end, err := r.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer end()
	if c := r.findContainer(req.GetContainerId()); c != nil {
		err = r.stopContainer(ctx, c, seconds(req.GetTimeout()))
	}
	return &cri.StopContainerResponse{}, err
}

func seconds(n int64) time.Duration {
	return time.Duration(min(max(n, 0), math.MaxInt32)) * time.Second
}

func (r *Runtime) stopContainer(ctx context.Context, c *container, grace time.Duration) error {
	c.changing.Lock() // lets a start finish
	state, process := r.stateOf(c)
	c.changing.Unlock()
	if state != cri.ContainerState_CONTAINER_RUNNING {
		return nil
	}
	signal, overdue := unix.SIGKILL, (<-chan time.Time)(nil)
	if grace > 0 {
		signal, overdue = c.StopSignal, time.After(grace)
	}
	for {
		if err := c.signal(process, signal); err != nil {
			return fmt.Errorf("stop container %s: %w", c.id, err)
		}
		select {
		case <-c.exited:
			return nil
		case <-overdue:
			signal = unix.SIGKILL
		case <-ctx.Done():
			return status.FromContextError(ctx.Err()).Err()
		}
	}
}

// RemoveContainer kills the container if need be, and deletes all of it but its log.
// A container that does not exist is no error.
func (r *Runtime) RemoveContainer(ctx context.Context, req *cri.RemoveContainerRequest) (*cri.RemoveContainerResponse, error) {
	ctx, end, err := r.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer end()
	if c := r.findContainer(req.GetContainerId()); c != nil {
		err = r.removeContainer(ctx, c)
	}
	return &cri.RemoveContainerResponse{}, err
}

func (r *Runtime) removeContainer(ctx context.Context, c *container) error {
	if err := r.stopContainer(ctx, c, 0); err != nil {
		return err
	}
	c.changing.Lock()
	defer c.changing.Unlock()
	if state, _ := r.stateOf(c); state == cri.ContainerState_CONTAINER_RUNNING {
		return status.Errorf(codes.Aborted, "container %s was started while it was being removed", c.id)
	}
	if err := r.discard(c.id, c.sandbox); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.containers, c.id)
	return nil
}

// discard deletes whatever exists of a container.
func (r *Runtime) discard(id string, s *sandbox) error {
	if err := s.cgroup.Child(id).Remove(); err != nil {
		return err
	}
	return errors.Join(removeRecorded(r.containerDir(id)), r.releaseDisk(id))
}
