// Package agent runs the pods that are bound to one node.
//
// Each pod has a worker, which observes the runtime, plans, and reports the
// pod's status. The runtime is the only record of what runs, so a restarted
// agent carries on where the last one stopped and restarts nothing.
//
// No running pod waits for the API: while that is away, containers are still
// probed and restarted, and static pods still start.
package agent

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/flowcontrol"

	"cluster.local/proa/internal/await"
	"cluster.local/proa/internal/node/deviceplugin"
	"cluster.local/proa/internal/node/dra"
	"cluster.local/proa/internal/node/eviction"
	"cluster.local/proa/internal/node/nodedisk"
	"cluster.local/proa/internal/node/plugins"
	"cluster.local/proa/internal/node/podspec"
	"cluster.local/proa/internal/node/stats"
	"cluster.local/proa/internal/node/volume"
	"cluster.local/proa/internal/textfile"
	"cluster.local/proa/internal/wallclock"
)

// Config describes the node.
type Config struct {
	Options
	NodeName string
	// Each of these lists has an item for each IP family, the primary one first.
	NodeIPs    []netip.Addr
	PodCIDRs   []netip.Prefix
	ClusterDNS []netip.Addr

	Port          uint16 // of the node's endpoints
	ClusterDomain string
	ResolvConf    string // the node's own
	RootDir       string // on disk: /var/lib/kubelet
	RunDir        string // in memory
	LogDir        string // holds pods and containers
	Version       string // of Kubernetes
	Disk          nodedisk.Folder

	// Runtime runs every pod but those whose handler is in Routes.
	Runtime Runtime
	Routes  map[string]Runtime
	// ImportedSatisfiesAlways lets an imported image stand in for a pull.
	ImportedSatisfiesAlways bool
	// ImageChanges signals that a pod waiting for its image may now have it.
	ImageChanges func(context.Context) <-chan struct{}
	// Network must all be closed before a pod from the API starts.
	Network []<-chan struct{}
	// NetworkAnnotations are written to a pod together with its first address.
	NetworkAnnotations func(types.UID) map[string]string
	// BesideStore says that the node is in the process of the cluster's only server.
	BesideStore bool
	// CompletePod defaults and validates a static pod as the API would.
	CompletePod func(*corev1.Pod) error
}

// An Agent is the Kubernetes side of a node.
type Agent struct {
	cfg      Config
	ips      []string
	client   kubernetes.Interface
	pods     cache.SharedIndexInformer
	nodes    cache.SharedIndexInformer
	services corelisters.ServiceLister
	loaded   cache.DoneChecker // the Services
	log      *slog.Logger

	main     *backend
	backends []*backend          // each once
	routes   map[string]*backend // by handler
	stats    *stats.Collector
	pressure *eviction.Monitor
	plugins  plugins.Registry // gets its handlers from prepare

	ready    chan struct{} // closed once the node is registered
	swept    chan struct{} // closed once static pods, and what is left of earlier ones, have workers
	assigned chan struct{} // closed once the API's pods have workers
	// These are for signal.
	nodeChanged, mirrorsChanged, limitedPod chan struct{}

	// Set by Run before any worker starts.
	node      podspec.Node
	described corev1.NodeStatus // the part that never changes
	volumes   *volume.Manager
	devices   *deviceplugin.Manager
	resources *dra.Manager
	events    record.EventRecorder

	reporting  sync.Mutex // held from rendering the node's status until it is stored
	ledger     ledger
	images     imageRecord
	rejections *flowcontrol.Backoff // by owner
	starts     atomic.Int32         // under way
	lastStart  atomic.Pointer[time.Time]

	running sync.WaitGroup
	mu      sync.Mutex
	workers map[types.UID]*worker
	mirrors map[types.UID]*corev1.Pod // this node's, as the API has them
	exited  chan struct{}             // closed and replaced when any container exits
}

// New returns an agent that is not yet running.
func New(cfg Config, client kubernetes.Interface, shared informers.SharedInformerFactory, log *slog.Logger) *Agent {
	core := shared.Core().V1()
	a := &Agent{
		cfg: cfg, client: client, log: log, main: &backend{Runtime: cfg.Runtime}, routes: map[string]*backend{},
		nodes: core.Nodes().Informer(), pods: core.Pods().Informer(), services: core.Services().Lister(), loaded: core.Services().Informer().HasSyncedChecker(),
		ready: make(chan struct{}), swept: make(chan struct{}), assigned: make(chan struct{}), exited: make(chan struct{}),
		nodeChanged: make(chan struct{}, 1), mirrorsChanged: make(chan struct{}, 1), limitedPod: make(chan struct{}, 1),
		images: imageRecord{dir: filepath.Join(cfg.RootDir, "pulls"), used: map[string]time.Time{}}, rejections: flowcontrol.NewBackOff(time.Second, longestBackOff),
		workers: map[types.UID]*worker{}, mirrors: map[types.UID]*corev1.Pod{},
	}
	for _, ip := range cfg.NodeIPs {
		a.ips = append(a.ips, ip.String())
	}
	a.backends = []*backend{a.main}
	backends := map[Runtime]*backend{cfg.Runtime: a.main}
	for handler, runtime := range cfg.Routes {
		if backends[runtime] == nil {
			backends[runtime] = &backend{Runtime: runtime}
			a.backends = append(a.backends, backends[runtime])
		}
		a.routes[handler] = backends[runtime]
	}
	a.plugins = plugins.Registry{Dir: filepath.Join(cfg.RootDir, "plugins_registry"), Handlers: map[string]plugins.Handler{}, Log: log}
	a.stats = &stats.Collector{NodeName: cfg.NodeName, RootDir: cfg.RootDir, LogDir: a.podLogDir(), Runtime: cfg.Runtime, Pods: a.measured}
	a.pressure = &eviction.Monitor{
		Thresholds: cfg.Thresholds, Transition: cfg.PressureTransition, ImageCeiling: cfg.ImageCeiling, Stats: a.stats,
		Evict: a.evict, RemoveImages: a.removeImages, Changed: func() { signal(a.nodeChanged) }, Wake: a.limitedPod, Log: log,
	}
	return a
}

// Ready is closed once the node is registered and takes pods.
func (a *Agent) Ready() <-chan struct{} { return a.ready }

// Stats measures the node and its pods.
func (a *Agent) Stats() *stats.Collector { return a.stats }

// Run works until ctx is cancelled. Containers go on running after it.
func (a *Agent) Run(ctx context.Context) error {
	if err := a.prepare(); err != nil {
		return err
	}
	defer a.volumes.Close()
	defer a.running.Wait()
	g, ctx := errgroup.WithContext(ctx)
	defer a.recordEvents(ctx)()
	defer wallclock.OnJump(func() {
		a.volumes.OutdateTokens()
		a.eachWorker(func(w *worker) {
			w.staleVolumes()
			w.poke()
		})
	})()
	g.Go(func() error { return a.devices.Run(ctx) })
	g.Go(func() error { return a.resources.Run(ctx) })
	g.Go(func() error { return a.plugins.Run(ctx) })
	a.running.Go(func() { a.followImages(ctx) })
	var subscribed []<-chan struct{}
	for _, b := range a.backends {
		exits := &exitStream{ctx: ctx, agent: a, subscribed: make(chan struct{})}
		subscribed = append(subscribed, exits.subscribed)
		g.Go(func() error { return exits.follow(b) })
	}
	g.Go(func() error {
		if !await.AllClosed(ctx, subscribed...) || !a.awaitRuntime(ctx) {
			return nil
		}
		a.followStaticPods(ctx)
		a.running.Go(func() { a.pressure.Run(ctx) })
		if !await.AllClosed(ctx, a.cfg.Network...) { // a pod's first look-up must find Services and DNS
			return nil
		}
		a.eachWorker((*worker).retryNow)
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

// prepare reads the machine, and what an earlier agent left on it.
func (a *Agent) prepare() (err error) {
	if err := errors.Join(a.describeMachine(), os.MkdirAll(a.linkDir(), 0o755)); err != nil {
		return err
	}
	resolver, _ := os.ReadFile(a.cfg.ResolvConf) // a machine without one resolves no outside name
	hosts, _ := os.ReadFile("/etc/hosts")
	a.node = podspec.Node{
		ClusterDNS: a.cfg.ClusterDNS, ClusterDomain: a.cfg.ClusterDomain, Resolver: podspec.ParseResolver(string(resolver)), Hosts: string(textfile.Clean(hosts)),
		Capacity: a.described.Capacity, Allocatable: a.described.Allocatable, LogDir: a.podLogDir(), SeccompDir: filepath.Join(a.cfg.RootDir, "seccomp"),
	}
	a.ledger.room = a.described.Allocatable
	if err := a.openVolumes(); err != nil {
		return err
	}
	if err := a.openResources(); err != nil {
		return err
	}
	a.devices, err = deviceplugin.Open(filepath.Join(a.cfg.RootDir, "device-plugins"), func() {
		signal(a.nodeChanged)
		a.eachWorker((*worker).retryNow)
	}, a.log)
	return err
}

func (a *Agent) followImages(ctx context.Context) {
	for changes := a.cfg.ImageChanges(ctx); ctx.Err() == nil; {
		select {
		case <-changes:
			a.eachWorker((*worker).retryNow)
		case <-ctx.Done():
		}
	}
}

// signal fills a channel that has room for one.
func signal(wanted chan<- struct{}) {
	select {
	case wanted <- struct{}{}:
	default:
	}
}
