// Package agent runs the pods that are bound to one node.
//
// Each pod has a worker, which observes the runtime, plans, and reports the
// pod's status. The runtime is the only record of what runs, so a restarted
// agent carries on where the last one stopped and restarts nothing.
package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/node/podspec"
	"cluster.local/proa/internal/node/stats"
	"cluster.local/proa/internal/node/volume"
)

// Config describes the node.
type Config struct {
	Options
	NodeName string
	// Each of these lists has an item for each IP family, the primary one first.
	NodeIPs       []netip.Addr
	PodCIDRs      []netip.Prefix
	ClusterDNS    []netip.Addr
	Port          uint16 // of the node's endpoints
	ClusterDomain string
	ResolvConf    string // the node's own
	RootDir       string // on disk: /var/lib/kubelet
	RunDir        string // in memory
	PodLogDir     string
	Version       string // of Kubernetes
	// ImportedSatisfiesAlways lets an imported image stand in for a pull.
	ImportedSatisfiesAlways bool
	// ImageChanges signals that a pod waiting for its image may now have it.
	ImageChanges func(context.Context) <-chan struct{}
}

// A Runtime runs containers. The agent calls it in process.
type Runtime interface {
	cri.RuntimeServiceServer
	cri.ImageServiceServer
}

// An Agent is the Kubernetes side of a node.
type Agent struct {
	cfg         Config
	client      kubernetes.Interface
	runtime     Runtime
	pods        cache.SharedIndexInformer
	nodes       cache.SharedIndexInformer
	services    corelisters.ServiceLister
	loaded      cache.DoneChecker // the Services
	log         *slog.Logger
	ready       chan struct{}
	stats       *stats.Collector
	ips         atomic.Pointer[[]string]
	nodeChanged chan struct{}

	// Set by Run before any worker starts.
	node        podspec.Node
	described   corev1.NodeStatus // the part that never changes
	runtimeName string
	volumes     *volume.Manager
	events      record.EventRecorder

	running sync.WaitGroup
	mu      sync.Mutex
	workers map[types.UID]*worker
	exited  chan struct{} // closed and replaced when any container exits
}

// New returns an agent that is not yet running.
func New(cfg Config, client kubernetes.Interface, shared informers.SharedInformerFactory, runtime Runtime, log *slog.Logger) *Agent {
	core := shared.Core().V1()
	a := &Agent{
		cfg: cfg, client: client, runtime: runtime, log: log,
		nodes: core.Nodes().Informer(), pods: core.Pods().Informer(), services: core.Services().Lister(), loaded: core.Services().Informer().HasSyncedChecker(),
		ready: make(chan struct{}), workers: map[types.UID]*worker{}, exited: make(chan struct{}), nodeChanged: make(chan struct{}, 1),
	}
	a.stats = &stats.Collector{NodeName: cfg.NodeName, RootDir: cfg.RootDir, LogDir: cfg.PodLogDir, Runtime: runtime, Pods: a.measured}
	a.SetIPs(cfg.NodeIPs)
	return a
}

// Stats measures the node and its pods.
func (a *Agent) Stats() *stats.Collector { return a.stats }

func (a *Agent) measured() (pods []stats.Pod) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, w := range a.workers {
		w.mu.Lock()
		if !w.gone {
			pods = append(pods, stats.Pod{Pod: w.pod, Runtime: a.runtime, Volumes: w.volumes.Folders(w.pod)})
		}
		w.mu.Unlock()
	}
	return pods
}

// SetIPs changes the node's addresses.
func (a *Agent) SetIPs(addresses []netip.Addr) {
	var ips []string
	for _, address := range addresses {
		ips = append(ips, address.String())
	}
	a.ips.Store(&ips)
	signal(a.nodeChanged)
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, w := range a.workers {
		w.poke()
	}
}

// signal fills a channel that has room for one.
func signal(wanted chan<- struct{}) {
	select {
	case wanted <- struct{}{}:
	default:
	}
}

// Ready is closed once the node is registered and takes pods.
func (a *Agent) Ready() <-chan struct{} { return a.ready }

// Run works until ctx is cancelled. Containers go on running after it.
func (a *Agent) Run(ctx context.Context) error {
	if err := a.describeNode(ctx); err != nil {
		return err
	}
	resolver, _ := os.ReadFile(a.cfg.ResolvConf) // a machine without one resolves no outside name
	a.node = podspec.Node{
		ClusterDNS: a.cfg.ClusterDNS, ClusterDomain: a.cfg.ClusterDomain,
		Resolver: podspec.ParseResolver(string(resolver)), Allocatable: a.described.Allocatable, LogDir: a.cfg.PodLogDir,
	}
	a.volumes = volume.NewManager(filepath.Join(a.cfg.RootDir, "pods"), filepath.Join(a.cfg.RunDir, "pods"), a.client, a.node)
	defer a.volumes.Close()
	broadcaster := record.NewBroadcaster()
	defer broadcaster.Shutdown()
	broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: a.client.CoreV1().Events("")})
	a.events = broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "kubelet", Host: a.cfg.NodeName})

	defer a.running.Wait()
	g, ctx := errgroup.WithContext(ctx)
	exits := &exitStream{ctx: ctx, agent: a, subscribed: make(chan struct{})}
	g.Go(func() error { return a.runtime.GetContainerEvents(&cri.GetEventsRequest{}, exits) })
	g.Go(func() error { return a.followImages(ctx) })
	g.Go(func() error {
		select {
		case <-exits.subscribed:
		case <-ctx.Done():
			return nil
		}
		if err := a.followPods(ctx); err != nil {
			return err
		}
		return a.keepRegistered(ctx)
	})
	if err := g.Wait(); !errors.Is(context.Cause(ctx), context.Canceled) {
		return err
	}
	return nil
}

// followPods gives a worker to each pod of this node, and to whatever remains of
// pods that were deleted while no agent ran.
func (a *Agent) followPods(ctx context.Context) error {
	if !cache.WaitFor(ctx, "", a.loaded) {
		return ctx.Err()
	}
	assign := func(obj any, gone bool) {
		if missed, ok := obj.(cache.DeletedFinalStateUnknown); ok {
			obj = missed.Obj
		}
		if pod := obj.(*corev1.Pod); pod.Spec.NodeName == a.cfg.NodeName {
			a.assign(ctx, pod, gone)
		}
	}
	registration, err := a.pods.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { assign(obj, false) },
		DeleteFunc: func(obj any) { assign(obj, true) },
		UpdateFunc: func(before, after any) {
			if before.(*corev1.Pod).UID != after.(*corev1.Pod).UID {
				assign(before, true)
			}
			assign(after, false)
		},
	})
	if err != nil {
		return err
	}
	if !cache.WaitFor(ctx, "", registration.HasSyncedChecker()) {
		return ctx.Err()
	}
	// Workers are looked up after the traces are read, so a new pod is never taken for a leftover.
	sandboxes, err := a.runtime.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{})
	if err != nil {
		return fmt.Errorf("list sandboxes: %w", err)
	}
	traces := a.volumes.Pods()
	for _, sandbox := range sandboxes.Items {
		traces = append(traces, types.UID(sandbox.Metadata.Uid))
	}
	for _, uid := range traces {
		if a.worker(uid) == nil {
			a.assign(ctx, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: uid}}, true)
		}
	}
	return nil
}

// assign hands the newest form of a pod to its worker, starting one if need be.
func (a *Agent) assign(ctx context.Context, pod *corev1.Pod, gone bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	w, exists := a.workers[pod.UID]
	if ctx.Err() != nil {
		return
	}
	if !exists {
		w = newWorker(a, pod)
		a.workers[pod.UID] = w
	}
	w.offer(pod, gone)
	if !exists {
		a.running.Go(func() {
			w.run(ctx)
			a.mu.Lock()
			defer a.mu.Unlock()
			delete(a.workers, pod.UID)
		})
	}
}

func (a *Agent) worker(uid types.UID) *worker {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.workers[uid]
}

func (a *Agent) followImages(ctx context.Context) error {
	for changes := a.cfg.ImageChanges(ctx); ctx.Err() == nil; {
		select {
		case <-changes:
			a.mu.Lock()
			for _, w := range a.workers {
				w.retryNow()
			}
			a.mu.Unlock()
		case <-ctx.Done():
		}
	}
	return nil
}

// exitStream receives the runtime's events as a gRPC stream would.
type exitStream struct {
	grpc.ServerStream
	ctx        context.Context
	agent      *Agent
	subscribed chan struct{}
}

func (s *exitStream) Context() context.Context { return s.ctx }

func (s *exitStream) SendHeader(metadata.MD) error {
	close(s.subscribed)
	return nil
}

func (s *exitStream) Send(event *cri.ContainerEventResponse) error {
	a := s.agent
	a.mu.Lock()
	defer a.mu.Unlock()
	close(a.exited)
	a.exited = make(chan struct{})
	if w := a.workers[types.UID(event.GetPodSandboxStatus().GetMetadata().GetUid())]; w != nil {
		w.poke()
	}
	return nil
}
