package census

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/control/loop"
)

var definitions = schema.GroupResource{Group: "apiextensions.k8s.io", Resource: "customresourcedefinitions"}

// Config says where a Census gets its facts.
type Config struct {
	Client *rest.Config
	// Used returns the resources that have held an object, and a channel that is
	// closed when there are more.
	Used func() ([]schema.GroupResource, <-chan struct{})
	// Shared has the informers that the process runs anyway, which spare a second watch.
	Shared map[schema.GroupResource]cache.SharedIndexInformer
}

// A Census keeps a Graph up to date.
type Census struct {
	Graph
	cfg       Config
	metadata  metadata.Interface
	discovery *discovery.DiscoveryClient
	log       *slog.Logger

	kindsMu sync.Mutex
	kinds   map[schema.GroupKind]resource // every kind that discovery has shown

	watchesMu sync.Mutex
	watches   map[schema.GroupResource]*watch
	covered   sets.Set[schema.GroupResource] // the used resources that the last scan dealt with
}

type watch struct {
	version string
	loaded  cache.DoneChecker
	stop    func()
}

// New returns a census that is empty until it runs.
func New(cfg Config, log *slog.Logger) (*Census, error) {
	metadataClient, err := metadata.NewForConfig(cfg.Client)
	if err != nil {
		return nil, err
	}
	discoveryClient, err := discovery.NewDiscoveryClientForConfig(cfg.Client)
	if err != nil {
		return nil, err
	}
	return &Census{
		Graph: Graph{counts: map[place]int{}, items: map[types.UID]Item{}, dependents: map[types.UID]sets.Set[types.UID]{}},
		cfg:   cfg, metadata: metadataClient, discovery: discoveryClient, log: log,
		kinds: map[schema.GroupKind]resource{}, watches: map[schema.GroupResource]*watch{},
	}, nil
}

// Complete tells whether the graph has loaded every resource in use.
func (c *Census) Complete() bool { return c.Loaded(func(schema.GroupResource) bool { return true }) }

// Loaded is Complete for the resources that matter to the caller. One whose
// conversion webhook is dead never loads, and should hold up no other.
func (c *Census) Loaded(matters func(schema.GroupResource) bool) bool {
	used, _ := c.cfg.Used()
	c.watchesMu.Lock()
	defer c.watchesMu.Unlock()
	for name, w := range c.watches {
		if matters(name) && !cache.IsDone(w.loaded) {
			return false
		}
	}
	return c.covered.HasAll(used...)
}

// Run follows the resources in use until ctx is cancelled.
func (c *Census) Run(ctx context.Context) error {
	redefined := make(chan struct{}, 1)
	c.Observe(func(change Change) {
		if change.Item().Resource.GroupResource() == definitions {
			select {
			case redefined <- struct{}{}:
			default:
			}
		}
	})
	var informers sync.WaitGroup
	defer informers.Wait()
	for delay := time.Duration(0); ctx.Err() == nil; {
		used, grown := c.cfg.Used()
		var retry <-chan time.Time
		if err := c.scan(ctx, used, &informers); err != nil {
			delay = min(max(2*delay, 10*time.Millisecond), 5*time.Minute)
			retry = time.After(delay)
			if delay > time.Second {
				c.log.Warn("cannot watch every resource", "error", err)
			}
		} else {
			delay = 0
		}
		select {
		case <-grown:
		case <-redefined:
		case <-retry:
		case <-ctx.Done():
		}
	}
	return nil
}

// scan starts and stops watches until they match what is both used and served.
func (c *Census) scan(ctx context.Context, used []schema.GroupResource, informers *sync.WaitGroup) error {
	served, err := c.served()
	if err != nil {
		return err
	}
	c.watchesMu.Lock()
	defer c.watchesMu.Unlock()
	c.covered = sets.New(used...)
	defined := c.defined()
	for _, name := range used {
		if name.Resource == "events" {
			continue // many, short-lived, and owned by nothing
		}
		i := slices.IndexFunc(served, func(r resource) bool { return r.GroupResource() == name })
		if w := c.watches[name]; w != nil && (i < 0 || served[i].Version != w.version) {
			w.stop()
			delete(c.watches, name)
			c.forget(name)
		}
		if (i >= 0) != defined.Has(name) && (i < 0 || served[i].custom()) {
			err = fmt.Errorf("discovery and the definition of %s disagree", name) // one of them lags
		}
		if i >= 0 && c.watches[name] == nil {
			w, watchErr := c.watch(ctx, served[i].GroupVersionResource, informers)
			if watchErr != nil {
				c.covered.Delete(name)
				return watchErr
			}
			c.watches[name] = w
		}
	}
	return err
}

func (c *Census) watch(ctx context.Context, resource schema.GroupVersionResource, informers *sync.WaitGroup) (*watch, error) {
	informer, shared := c.cfg.Shared[resource.GroupResource()]
	if !shared {
		informer = metadatainformer.NewFilteredMetadataInformer(c.metadata, resource, metav1.NamespaceAll, 0, nil, nil).Informer()
		err := informer.SetTransform(func(obj any) (any, error) {
			return NewItem(resource, obj.(metav1.Object)).PartialObjectMetadata, nil
		})
		if err != nil {
			return nil, err
		}
	}
	registration, err := informer.AddEventHandler(loop.Handler(func(before, after loop.Object) { c.record(resource, before, after) }))
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(ctx)
	if !shared {
		informers.Go(func() { informer.RunWithContext(ctx) })
	}
	return &watch{version: resource.Version, loaded: registration.HasSyncedChecker(), stop: stop}, nil
}
