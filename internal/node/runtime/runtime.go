// Package runtime runs pods and containers, behind the CRI server interfaces.
//
// A sandbox is a cgroup and a few namespaces that bind mounts hold open. A
// container is a spec, which the keeper has package launch build and run. No
// container is this process's child, so the process may die at any moment: a
// sandbox or container has a record in RunDir for as long as it has a process or a
// network, and Run rebuilds its state from those records.
//
// Status and list calls are answered from memory. A security setting that cannot
// be enforced is an error. The program must import the keeper and containerinit roles.
package runtime

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"log/slog"
	"net/netip"
	"path/filepath"
	"strings"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/node/cgroup"
	"cluster.local/proa/internal/node/image"
	"cluster.local/proa/internal/node/keeper"
	"cluster.local/proa/internal/node/launch"
)

// version is that of the runtime's behaviour, as CRI reports it.
const version = "0.1.0"

// Config says where a Runtime keeps things. Folders are absolute paths.
type Config struct {
	StateDir   string // on disk: what containers write
	RunDir     string // on tmpfs: records, namespaces and FIFOs; empty after a reboot
	LogDir     string // for the keeper's own log
	CgroupName string // one path element, unique to the node on this machine
	Images     *image.Store
	Network    Network
	Rotation   keeper.Rotation // of containers' logs
	PodMaxPIDs int64           // zero for no limit
	// OCIRuntimes are the programs of further runtime handlers, by their names.
	OCIRuntimes map[string]string
}

// Attachment is a sandbox that needs a network.
type Attachment struct {
	ID, PodUID, Namespace, Name string
	NetNS                       string // path of its network namespace
	HostPorts                   []*cri.PortMapping
	ByHand                      bool // no agent made it, as with crictl, so the API has no such pod
}

// Network connects sandboxes, and gives each an address of every IP family, the
// primary one first. No container starts before Attach has returned.
// Detach is called at least once for every Attach that was begun, even one that
// failed or that a crash cut short.
type Network interface {
	Attach(ctx context.Context, pod Attachment) ([]netip.Addr, error)
	Detach(ctx context.Context, id string) error
}

// Runtime implements the CRI runtime and image services. Calls wait until Run
// has recovered its state, and fail once Run has been cancelled.
type Runtime struct {
	cri.UnimplementedRuntimeServiceServer
	cri.UnimplementedImageServiceServer

	cfg Config
	log *slog.Logger

	recovered chan struct{} // closed when the fields below, down to mu, are set
	life      context.Context
	cgroup    cgroup.Group
	program   *launch.Program
	keeper    *keeper.Client
	host      host

	appArmorLoading sync.Mutex

	mu          sync.Mutex
	sandboxes   map[string]*sandbox
	containers  map[string]*container
	subscribers map[*subscriber]bool
	filters     map[uint64]filter // the default seccomp profile, by capabilities
	warned      map[string]bool
	busy        sync.WaitGroup // calls and goroutines that Run waits for; added to under mu
}

// New returns a runtime. It starts nothing.
func New(cfg Config, log *slog.Logger) *Runtime {
	return &Runtime{
		cfg: cfg, log: log, recovered: make(chan struct{}),
		sandboxes: map[string]*sandbox{}, containers: map[string]*container{},
		subscribers: map[*subscriber]bool{}, filters: map[uint64]filter{}, warned: map[string]bool{},
	}
}

// Run recovers what an earlier runtime left, and watches containers until ctx
// ends. It leaves them running.
func (r *Runtime) Run(ctx context.Context) error {
	life, end := context.WithCancel(ctx)
	r.life = life
	err := r.recoverState()
	if err != nil {
		end()
		err = fmt.Errorf("start the container runtime: %w", err)
	}
	close(r.recovered)
	<-life.Done()
	r.mu.Lock()
	end() // under the lock, so that admit lets in nothing more
	r.mu.Unlock()
	r.busy.Wait()
	if r.program != nil {
		r.program.Close()
	}
	return err
}

// await returns when the runtime can answer.
func (r *Runtime) await(ctx context.Context) error {
	select {
	case <-r.recovered:
		if r.life.Err() != nil {
			return errStopped()
		}
		return nil
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	}
}

func errStopped() error { return status.Error(codes.Unavailable, "the container runtime has stopped") }

// admit counts work that Run must outlive. It refuses once Run is returning.
func (r *Runtime) admit() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.life.Err() != nil {
		return false
	}
	r.busy.Add(1)
	return true
}

// begin is await for a call that may start a process. The call's context ends
// with the runtime's, and the caller must call end.
func (r *Runtime) begin(ctx context.Context) (_ context.Context, end func(), err error) {
	if err := r.await(ctx); err != nil {
		return nil, nil, err
	}
	if !r.admit() {
		return nil, nil, errStopped()
	}
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(r.life, cancel)
	return ctx, func() {
		stop()
		cancel()
		r.busy.Done()
	}, nil
}

func (r *Runtime) background(f func()) {
	if r.admit() {
		go func() {
			defer r.busy.Done()
			f()
		}()
	}
}

func (r *Runtime) warnOnce(message string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.warned[message] {
		r.warned[message] = true
		r.log.Warn(message)
	}
}

func (r *Runtime) sandboxDir(id string) string { return filepath.Join(r.cfg.RunDir, sandboxesDir, id) }

func (r *Runtime) containerDir(id string) string {
	return filepath.Join(r.cfg.RunDir, containersDir, id)
}

func (r *Runtime) scratchDir(id string) string {
	return filepath.Join(r.cfg.StateDir, containersDir, id)
}

const idBytes = 32

func newID() string {
	var id [idBytes]byte
	_, _ = rand.Read(id[:]) // never fails
	return hex.EncodeToString(id[:])
}

// lookUp finds an ID, or the only one that begins with it, as crictl prints them.
func lookUp[T sandbox | container](all map[string]*T, id string) (found *T) {
	if id == "" || len(id) == 2*idBytes {
		return all[id]
	}
	for full, value := range all {
		if strings.HasPrefix(full, id) {
			if found != nil {
				return nil
			}
			found = value
		}
	}
	return found
}

// Version names the runtime.
func (r *Runtime) Version(context.Context, *cri.VersionRequest) (*cri.VersionResponse, error) {
	return &cri.VersionResponse{Version: "0.1.0", RuntimeName: "proa", RuntimeVersion: version, RuntimeApiVersion: "v1"}, nil
}

// Status reports that the runtime is ready, once it is.
func (r *Runtime) Status(ctx context.Context, _ *cri.StatusRequest) (*cri.StatusResponse, error) {
	if err := r.await(ctx); err != nil {
		return nil, err
	}
	return &cri.StatusResponse{
		Status: &cri.RuntimeStatus{Conditions: []*cri.RuntimeCondition{
			{Type: cri.RuntimeReady, Status: true}, {Type: cri.NetworkReady, Status: true},
		}},
		RuntimeHandlers: r.describeHandlers(),
		Features:        &cri.RuntimeFeatures{SupplementalGroupsPolicy: true, MountOptions: true},
	}, nil
}

// RuntimeConfig says that the runtime makes its cgroups itself.
func (r *Runtime) RuntimeConfig(context.Context, *cri.RuntimeConfigRequest) (*cri.RuntimeConfigResponse, error) {
	return &cri.RuntimeConfigResponse{Linux: &cri.LinuxRuntimeConfiguration{CgroupDriver: cri.CgroupDriver_CGROUPFS}}, nil
}
