package runtime

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/await"
	"cluster.local/proa/internal/node/keeper"
	"cluster.local/proa/internal/node/launch"
	"cluster.local/proa/internal/node/wire"
)

// maxRetryPause bounds the pause between attempts to reach a keeper.
const maxRetryPause = 10 * time.Second

type containerRecord struct {
	SandboxID  string
	Task       keeper.Task
	OCIProgram string // empty for the built-in runtime
	StopSignal unix.Signal
	Status     *cri.ContainerStatus // saved as created; in memory, current and guarded by Runtime.mu
}

type container struct {
	id      string
	sandbox *sandbox
	containerRecord

	changing sync.Mutex       // held to start or remove it
	process  launch.ProcessID // guarded by Runtime.mu; set once it has started
	exited   chan struct{}
	written  measured
}

func newContainer(id string, s *sandbox, record containerRecord) *container {
	return &container{id: id, sandbox: s, containerRecord: record, exited: make(chan struct{})}
}

func (r *Runtime) findContainer(id string) *container {
	r.mu.Lock()
	defer r.mu.Unlock()
	return lookUp(r.containers, id)
}

func (r *Runtime) container(ctx context.Context, id string) (*container, error) {
	if err := r.await(ctx); err != nil {
		return nil, err
	}
	if c := r.findContainer(id); c != nil {
		return c, nil
	}
	return nil, status.Errorf(codes.NotFound, "container %q not found", id)
}

// containersOf returns a sandbox's containers, or all if s is nil.
func (r *Runtime) containersOf(s *sandbox) (found []*container) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.containers {
		if s == nil || c.sandbox == s {
			found = append(found, c)
		}
	}
	return found
}

func (r *Runtime) stateOf(c *container) (cri.ContainerState, launch.ProcessID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return c.Status.State, c.process
}

// running returns a container that is running, and its first process.
func (r *Runtime) running(ctx context.Context, id string) (*container, launch.ProcessID, error) {
	c, err := r.container(ctx, id)
	if err != nil {
		return nil, launch.ProcessID{}, err
	}
	state, process := r.stateOf(c)
	if state != cri.ContainerState_CONTAINER_RUNNING {
		return nil, launch.ProcessID{}, status.Errorf(codes.FailedPrecondition, "container %s is not running", id)
	}
	return c, process, nil
}

// CreateContainer checks a container's configuration, holds its image and makes its cgroup.
func (r *Runtime) CreateContainer(ctx context.Context, req *cri.CreateContainerRequest) (*cri.CreateContainerResponse, error) {
	s, err := r.sandbox(ctx, req.GetPodSandboxId())
	if err != nil {
		return nil, err
	}
	s.changing.RLock()
	defer s.changing.RUnlock()
	if err := r.requireReady(s); err != nil {
		return nil, err
	}
	id := newID()
	c, err := r.createContainer(ctx, id, s, proto.CloneOf(req.GetConfig()))
	if err != nil {
		if undoErr := r.discard(id, s); undoErr != nil {
			r.log.Warn("cannot remove a half-made container", "container", id, "err", undoErr)
		}
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.containers[id] = c
	return &cri.CreateContainerResponse{ContainerId: id}, nil
}

// createContainer saves the record last, so that no container starts without its
// limits. What a crash leaves before that is swept, or goes with the sandbox.
func (r *Runtime) createContainer(ctx context.Context, id string, s *sandbox, config *cri.ContainerConfig) (*container, error) {
	if config.GetMetadata() == nil {
		return nil, status.Error(codes.InvalidArgument, "a container needs metadata")
	}
	images, err := r.holdImages(id, config)
	if err != nil {
		return nil, err
	}
	plan, err := r.render(ctx, id, s, config, images)
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	group, dir := plan.spec.Cgroup, r.containerDir(id)
	if err := errors.Join(os.Mkdir(dir, 0o700), group.Create()); err != nil {
		return nil, err
	}
	if err := errors.Join(group.Limit(r.limits(config.GetLinux().GetResources())), plan.spec.Save(dir)); err != nil {
		return nil, err
	}
	if err := relabel(s, config.GetMounts(), plan.spec.MountLabel); err != nil {
		return nil, err
	}
	if !plan.spec.Privileged && s.OCIProgram == "" {
		if err := group.AllowOnly(plan.deviceRules); err != nil {
			return nil, err
		}
	}
	return newContainer(id, s, plan.record), wire.Save(filepath.Join(dir, recordFile), plan.record)
}

// StartContainer returns when the container runs its program. If it cannot, the
// container has exited with the reason StartError, and the error says why.
func (r *Runtime) StartContainer(ctx context.Context, req *cri.StartContainerRequest) (*cri.StartContainerResponse, error) {
	ctx, end, err := r.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer end()
	c, err := r.container(ctx, req.GetContainerId())
	if err != nil {
		return nil, err
	}
	c.sandbox.changing.RLock()
	defer c.sandbox.changing.RUnlock()
	c.changing.Lock()
	defer c.changing.Unlock()
	if state, _ := r.stateOf(c); state != cri.ContainerState_CONTAINER_CREATED || r.findContainer(c.id) == nil {
		return nil, status.Errorf(codes.FailedPrecondition, "container %s has already been started or removed", c.id)
	}
	if err := r.requireReady(c.sandbox); err != nil {
		return nil, err
	}
	// The keeper would go on regardless, so the caller cannot cancel this.
	if err := r.keeper.Start(r.life, c.Task); err != nil {
		return nil, fmt.Errorf("start container %s: %w", c.id, err)
	}
	if !r.observe(c) {
		exit, _ := keeper.ReadExit(c.Task.Dir)
		return nil, errors.New(exit.Message)
	}
	return &cri.StartContainerResponse{}, nil
}

// observe brings a created container up to date with the keeper's records, and
// watches it if it is running. It reports whether the container ever started.
func (r *Runtime) observe(c *container) bool {
	exit, ended := keeper.ReadExit(c.Task.Dir) // first, or a quick exit could pass for a failure to start
	started, ok := keeper.ReadStarted(c.Task.Dir)
	if ok {
		user := describeUser(c.Task.Dir)
		r.mu.Lock()
		c.Status.User = user
		c.process, c.Status.StartedAt, c.Status.State = started.Process, started.At, cri.ContainerState_CONTAINER_RUNNING
		r.mu.Unlock()
	}
	switch {
	case ended:
		r.markExited(c, exit, ok)
	case ok:
		r.watch(c)
	}
	return ok
}

func describeUser(dir string) *cri.ContainerUser {
	id, err := launch.ReadIdentity(dir)
	if err != nil {
		return nil
	}
	user := &cri.LinuxContainerUser{Uid: int64(id.UID), Gid: int64(id.GID)}
	for _, group := range id.Groups {
		user.SupplementalGroups = append(user.SupplementalGroups, int64(group))
	}
	return &cri.ContainerUser{Linux: user}
}

func (r *Runtime) watch(c *container) {
	if !r.admit() {
		return
	}
	release := keeper.HoldOutput(c.Task)
	go func() {
		defer r.busy.Done()
		defer release()
		if exit, ok := r.awaitExit(c.Task, func() bool { return true }); ok {
			r.markExited(c, exit, true)
		}
	}()
}

// awaitExit waits for a task's end, through any number of keepers, while it is
// wanted and the runtime lives.
func (r *Runtime) awaitExit(task keeper.Task, wanted func() bool) (keeper.Exit, bool) {
	for pause := 100 * time.Millisecond; ; pause = min(2*pause, maxRetryPause) {
		exit, err := r.keeper.Wait(r.life, task)
		if err == nil || r.life.Err() != nil || !wanted() {
			return exit, err == nil
		}
		r.log.Warn("cannot watch a container", "container", filepath.Base(task.Dir), "err", err)
		await.Pause(r.life, pause)
	}
}

func (r *Runtime) markExited(c *container, exit keeper.Exit, started bool) {
	reason := "Error"
	switch {
	case exit.Code == 0:
		reason = "Completed"
	case c.Task.Cgroup.OOMKilled() || launch.OCIRanOutOfMemory(c.Task.Dir):
		reason = "OOMKilled"
	case !started:
		reason = "StartError"
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	s := c.Status
	s.State, s.FinishedAt, s.ExitCode, s.Reason, s.Message = cri.ContainerState_CONTAINER_EXITED, exit.At, int32(exit.Code), reason, exit.Message
	close(c.exited)
	r.announceExit(c.id, c.sandbox)
}

// ReopenContainerLog continues a running container's log in a new file, after rotation.
func (r *Runtime) ReopenContainerLog(ctx context.Context, req *cri.ReopenContainerLogRequest) (*cri.ReopenContainerLogResponse, error) {
	ctx, end, err := r.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer end()
	c, _, err := r.running(ctx, req.GetContainerId())
	if err != nil {
		return nil, err
	}
	return &cri.ReopenContainerLogResponse{}, r.keeper.ReopenLog(ctx, c.Task)
}
