package runtime

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/node/cgroup"
	"cluster.local/proa/internal/node/keeper"
	"cluster.local/proa/internal/node/launch"
	"cluster.local/proa/internal/node/wire"
)

// undoLimit bounds the undoing of a sandbox whose caller has given up.
const undoLimit = 30 * time.Second

type phase string

const (
	creating phase = "creating"
	ready    phase = "ready"
	broken   phase = "broken"  // not ready, and may still hold a network
	stopped  phase = "stopped" // holds nothing but its record and its cgroup
)

type sandboxRecord struct {
	Config     *cri.PodSandboxConfig
	Handler    string
	OCIProgram string // empty for the built-in runtime
	CreatedAt  int64
	Phase      phase            // guarded by Runtime.mu
	IPs        []netip.Addr     // guarded by Runtime.mu
	Init       launch.ProcessID // process 1, if the pod shares its PID namespace
}

type sandbox struct {
	id, dir string
	cgroup  cgroup.Group
	// changing is shared by those who add or start containers, and held to stop or remove the sandbox.
	changing sync.RWMutex
	sandboxRecord
}

func (s *sandbox) options() *cri.NamespaceOption {
	return s.Config.GetLinux().GetSecurityContext().GetNamespaceOptions()
}

func (s *sandbox) hostNetwork() bool { return s.options().GetNetwork() == cri.NamespaceMode_NODE }

func (s *sandbox) hostIPC() bool { return s.options().GetIpc() == cri.NamespaceMode_NODE }

func (s *sandbox) path(name string) string { return filepath.Join(s.dir, name) }

func (r *Runtime) phaseOf(s *sandbox) phase {
	r.mu.Lock()
	defer r.mu.Unlock()
	return s.Phase
}

func (r *Runtime) setPhase(s *sandbox, p phase) error {
	r.mu.Lock()
	if s.Phase = p; p == stopped {
		s.IPs = nil
	}
	record := s.sandboxRecord
	r.mu.Unlock()
	return wire.Save(s.path(recordFile), record)
}

func (r *Runtime) findSandbox(id string) *sandbox {
	r.mu.Lock()
	defer r.mu.Unlock()
	return lookUp(r.sandboxes, id)
}

func (r *Runtime) sandbox(ctx context.Context, id string) (*sandbox, error) {
	if err := r.await(ctx); err != nil {
		return nil, err
	}
	if s := r.findSandbox(id); s != nil {
		return s, nil
	}
	return nil, status.Errorf(codes.NotFound, "sandbox %q not found", id)
}

func (r *Runtime) requireReady(s *sandbox) error {
	if r.phaseOf(s) != ready {
		return status.Errorf(codes.FailedPrecondition, "sandbox %s is not ready", s.id)
	}
	return nil
}

// RunPodSandbox makes a pod's cgroup and namespaces, and connects it to the network.
func (r *Runtime) RunPodSandbox(ctx context.Context, req *cri.RunPodSandboxRequest) (*cri.RunPodSandboxResponse, error) {
	return r.runSandbox(ctx, req, false)
}

// RunByHand is RunPodSandbox for a pod that the API does not have.
func (r *Runtime) RunByHand(ctx context.Context, req *cri.RunPodSandboxRequest) (*cri.RunPodSandboxResponse, error) {
	return r.runSandbox(ctx, req, true)
}

func (r *Runtime) runSandbox(ctx context.Context, req *cri.RunPodSandboxRequest, byHand bool) (*cri.RunPodSandboxResponse, error) {
	ctx, end, err := r.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer end()
	id := newID()
	s := &sandbox{id: id, dir: r.sandboxDir(id)}
	s.Config, s.Handler, s.CreatedAt = proto.CloneOf(req.GetConfig()), req.GetRuntimeHandler(), time.Now().UnixNano()
	if err := r.validateSandbox(s); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	s.cgroup = r.cgroupOf(s)
	if err := os.Mkdir(s.dir, 0o700); err != nil {
		return nil, err
	}
	if err = r.buildSandbox(ctx, s, byHand); err != nil {
		undo, cancel := context.WithTimeout(r.life, undoLimit)
		defer cancel()
		undoErr := r.removeSandbox(undo, s)
		if undoErr == nil {
			return nil, err
		}
		err = errors.Join(err, undoErr) // it is listed as not ready, to be removed later
	}
	r.mu.Lock()
	r.sandboxes[id] = s
	r.mu.Unlock()
	if err != nil {
		return nil, err
	}
	r.watchInit(s)
	return &cri.RunPodSandboxResponse{PodSandboxId: id}, nil
}

func (r *Runtime) validateSandbox(s *sandbox) error {
	if s.Config.GetMetadata() == nil {
		return errors.New("a sandbox needs metadata")
	}
	return errors.Join(r.chooseHandler(s), s.validateUsers(), s.validateSysctls())
}

func (r *Runtime) buildSandbox(ctx context.Context, s *sandbox, byHand bool) error {
	if err := r.setPhase(s, creating); err != nil {
		return err
	}
	if err := s.cgroup.Create(); err != nil {
		return err
	}
	if err := errors.Join(s.cgroup.Delegate(), s.cgroup.Limit(r.podLimits(s.Config.GetLinux()))); err != nil {
		return err
	}
	if err := errors.Join(s.makeNamespaces(), s.makeFiles()); err != nil {
		return err
	}
	if !s.hostNetwork() {
		meta := s.Config.GetMetadata()
		ips, err := r.cfg.Network.Attach(ctx, Attachment{
			ID: s.id, PodUID: meta.Uid, Namespace: meta.Namespace, Name: meta.Name, NetNS: s.path("net"),
			HostPorts: s.Config.GetPortMappings(), ByHand: byHand,
		})
		if err != nil {
			return fmt.Errorf("connect the pod to the network: %w", err)
		}
		s.IPs = ips
	}
	if err := s.applySysctls(); err != nil { // after Attach, since some name its link
		return err
	}
	if s.options().GetPid() == cri.NamespaceMode_POD {
		if err := r.startInit(s); err != nil {
			return fmt.Errorf("start the pod's process 1: %w", err)
		}
	}
	return r.setPhase(s, ready)
}

func (s *sandbox) initTask() keeper.Task {
	return keeper.Task{
		Dir: s.dir, Mode: launch.PodInit, Cgroup: s.cgroup.Child("init"),
		Clone: unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS,
	}
}

func (r *Runtime) startInit(s *sandbox) error {
	task := s.initTask()
	if err := errors.Join(task.Cgroup.Create(), launch.Spec{Cgroup: task.Cgroup}.Save(s.dir)); err != nil {
		return err
	}
	if err := r.keeper.Start(r.life, task); err != nil {
		return err
	}
	started, ok := keeper.ReadStarted(s.dir)
	if !ok {
		exit, _ := keeper.ReadExit(s.dir)
		return errors.New(exit.Message)
	}
	s.Init = started.Process
	return nil
}

// watchInit marks a sandbox as not ready when its PID namespace dies.
func (r *Runtime) watchInit(s *sandbox) {
	if s.Init.PID == 0 {
		return
	}
	r.background(func() {
		if _, ok := r.awaitExit(s.initTask(), func() bool { return r.phaseOf(s) == ready }); !ok {
			return
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		if s.Phase == ready {
			s.Phase = broken
			r.announceExit(s.id, s)
		}
	})
}

// StopPodSandbox kills the pod's containers and releases its network and namespaces.
// A sandbox that does not exist is no error.
func (r *Runtime) StopPodSandbox(ctx context.Context, req *cri.StopPodSandboxRequest) (*cri.StopPodSandboxResponse, error) {
	return &cri.StopPodSandboxResponse{}, r.changeSandbox(ctx, req.GetPodSandboxId(), r.stopSandbox)
}

// RemovePodSandbox stops the sandbox, and removes it with its containers.
// A sandbox that does not exist is no error.
func (r *Runtime) RemovePodSandbox(ctx context.Context, req *cri.RemovePodSandboxRequest) (*cri.RemovePodSandboxResponse, error) {
	return &cri.RemovePodSandboxResponse{}, r.changeSandbox(ctx, req.GetPodSandboxId(), r.removeSandbox)
}

func (r *Runtime) changeSandbox(ctx context.Context, id string, change func(context.Context, *sandbox) error) error {
	ctx, end, err := r.begin(ctx)
	if err != nil {
		return err
	}
	defer end()
	s := r.findSandbox(id)
	if s == nil {
		return nil
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	if r.findSandbox(id) == nil {
		return nil
	}
	return change(ctx, s)
}

func (r *Runtime) stopSandbox(ctx context.Context, s *sandbox) error {
	if r.phaseOf(s) == stopped {
		return nil
	}
	_ = r.setPhase(s, broken) // a full disk must not keep a pod from stopping
	if err := s.cgroup.Kill(); err != nil {
		return err
	}
	for _, c := range r.containersOf(s) {
		if err := r.stopContainer(ctx, c, 0); err != nil {
			return err
		}
	}
	if s.Init.PID != 0 { // so that the keeper is done with the folder
		if _, err := r.keeper.Wait(ctx, s.initTask()); err != nil {
			return err
		}
	}
	if !s.hostNetwork() {
		if err := r.cfg.Network.Detach(ctx, s.id); err != nil {
			return fmt.Errorf("disconnect the pod from the network: %w", err)
		}
	}
	if err := s.unmount(); err != nil {
		return err
	}
	_ = r.setPhase(s, stopped) // if unrecorded, it is only done again
	return nil
}

func (r *Runtime) removeSandbox(ctx context.Context, s *sandbox) error {
	if err := r.stopSandbox(ctx, s); err != nil {
		return err
	}
	for _, c := range r.containersOf(s) {
		if err := r.removeContainer(ctx, c); err != nil {
			return err
		}
	}
	if err := s.cgroup.Remove(); err != nil {
		return err
	}
	if err := removeRecorded(s.dir); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.sandboxes, s.id)
	return nil
}

// removeRecorded removes a folder's record first, so that a crash leaves no record of half a thing.
func removeRecorded(dir string) error {
	return errors.Join(os.RemoveAll(filepath.Join(dir, recordFile)), os.RemoveAll(dir))
}
