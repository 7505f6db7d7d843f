package gateway

import (
	"context"
	"log/slog"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/mesh/kinds"
	"cluster.local/proa/internal/mesh/reach"
	"cluster.local/proa/internal/mesh/wire"
	"cluster.local/proa/internal/mesh/wire/xdspb"
)

// Settings are what the controller must know of its cluster.
type Settings struct {
	Domain string
	Image  string // in which /proa is this program
	Way    reach.Way
	// PullPolicy is Always unless set, so that a pod follows its node's binary.
	PullPolicy corev1.PullPolicy
}

// Triggers returns the resources whose first object gives the controller work.
func Triggers() []schema.GroupResource {
	resources := []schema.GroupResource{networkingv1.Resource("ingresses")}
	for _, resource := range []schema.GroupVersionResource{
		kinds.APIGateways, kinds.HTTPRoutes, kinds.GRPCRoutes, kinds.TLSRoutes, kinds.TCPRoutes, kinds.Gateways, kinds.VirtualServices, kinds.DestinationRules,
		kinds.Sidecars, kinds.ServiceEntries, kinds.AuthorizationPolicies, kinds.PeerAuthentications, kinds.RequestAuthentications,
	} {
		resources = append(resources, resource.GroupResource())
	}
	return resources
}

// A Control compiles the cluster's objects whenever they change.
type Control struct {
	settings Settings
	client   kubernetes.Interface
	custom   dynamic.Interface
	shared   informers.SharedInformerFactory
	log      *slog.Logger
	latest   atomic.Pointer[edition]
	wanted   chan struct{}
	want     func()
}

// An edition is one outcome.
type edition struct {
	world      world
	actions    map[loop.Key][]loop.Action
	configs    map[types.NamespacedName]*xdspb.Resource // nil until the first compilation
	clients    *clients
	superseded chan struct{}
}

// New returns a Control that has started nothing.
func New(settings Settings, client kubernetes.Interface, custom dynamic.Interface, shared informers.SharedInformerFactory, log *slog.Logger) *Control {
	c := &Control{settings: settings, client: client, custom: custom, shared: shared, log: log, wanted: make(chan struct{})}
	c.want = sync.OnceFunc(func() { close(c.wanted) })
	c.latest.Store(&edition{superseded: make(chan struct{})})
	return c
}

// Run compiles until ctx is cancelled. It writes nothing.
func (c *Control) Run(ctx context.Context) error {
	changed := make(chan struct{}, 1)
	w, stopped, err := c.watch(ctx, changed)
	defer stopped()
	for err == nil && ctx.Err() == nil {
		began := time.Now()
		c.publish(w)
		// The changes of a burst share a compilation, and compiling takes at most a fifth of a core.
		select {
		case <-time.After(4 * time.Since(began)):
		case <-ctx.Done():
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return err
}

// survive is deferred by what compiles. Proxies keep what they have, and the rest of the server is spared.
func (c *Control) survive() {
	if reason := recover(); reason != nil {
		c.log.Error("compiling panicked", "reason", reason, "stack", string(debug.Stack()))
	}
}

func (c *Control) publish(w world) {
	defer c.survive()
	result := compile(w, c.settings, metav1.Now())
	next := &edition{
		world: w, actions: result.actions, superseded: make(chan struct{}),
		configs: map[types.NamespacedName]*xdspb.Resource{}, clients: result.clients,
	}
	for name, config := range result.configs {
		config.Version = mustEncode(wire.GatewayRoutes, config).Version
		next.configs[name] = mustEncode(wire.GatewayRoutes, config)
	}
	close(c.latest.Swap(next).superseded)
}

// Apply writes what Run decides, until ctx is cancelled. One server at a time should.
func (c *Control) Apply(ctx context.Context, client *loop.Client) error {
	// An action that has become stale fails its precondition, and its retry finds a newer edition.
	writer := loop.New(loop.Controller{Name: "gateway", Plan: func(_ context.Context, pass loop.Pass) ([]loop.Action, error) {
		return c.latest.Load().actions[pass.Key], nil
	}}, client, c.log)
	var g errgroup.Group
	g.Go(func() error { return writer.Run(ctx) })
	for ctx.Err() == nil {
		current := c.latest.Load()
		for key := range current.actions {
			writer.Wake(key)
		}
		select {
		case <-current.superseded:
		case <-ctx.Done():
		}
	}
	return g.Wait()
}
