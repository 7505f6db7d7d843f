// Package service makes the addresses of Services work on a node, by
// translating them in nftables.
//
// A new connection costs two map look-ups, however many Services and endpoints
// there are, and a change rewrites only the elements that it touches. Open
// connections live in conntrack, so neither a change nor a restart disturbs
// them. Nothing is written until the caches have loaded.
package service

import (
	"context"
	"log/slog"
	"maps"
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/network/changes"
	"cluster.local/proa/internal/network/endpoint"
)

// retryDelay is the pause before a rewrite that failed is tried again.
const retryDelay = time.Second

// Config describes the node that Services are made to work on.
type Config struct {
	ServiceCIDR netip.Prefix
	NodeIP      netip.Addr // node ports open here
}

// A Proxy keeps the kernel's rules in step with Services and their endpoints.
type Proxy struct {
	cfg      Config
	services coreinformers.ServiceInformer
	slices   endpoint.Slices
	changed  *changes.Set[cache.ObjectName]
	ready    chan struct{}
	log      *slog.Logger

	// Owned by Run.
	claims claims
	kernel *kernel // nil when its content is unknown
}

// New registers the informers that Run reads.
func New(cfg Config, factory informers.SharedInformerFactory, log *slog.Logger) *Proxy {
	p := &Proxy{
		cfg:      cfg,
		services: factory.Core().V1().Services(),
		slices:   endpoint.NewSlices(factory),
		changed:  changes.NewSet[cache.ObjectName](),
		ready:    make(chan struct{}),
		log:      log,
	}
	changes.Watch(p.services.Informer(), func(s *corev1.Service) { p.changed.Add(cache.MetaObjectToName(s)) })
	changes.Watch(p.slices.Informer, func(s *discoveryv1.EndpointSlice) { p.changed.Add(endpoint.ServiceOf(s)) })
	return p
}

// Ready is closed once the Services that existed at the start are in the kernel.
func (p *Proxy) Ready() <-chan struct{} { return p.ready }

// Run works until ctx ends, and leaves the rules in place. It fails only if the
// kernel refuses the first write.
func (p *Proxy) Run(ctx context.Context) error {
	if !cache.WaitFor(ctx, "", p.services.Informer().HasSyncedChecker(), p.slices.Informer.HasSyncedChecker()) {
		return nil
	}
	defer p.forgetKernel()
	if err := p.rewrite(); err != nil {
		return err
	}
	close(p.ready)
	var retry <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-p.changed.Wake():
		case <-retry:
		}
		if err := p.sync(); err != nil {
			p.log.Error("Service rules are out of date", "err", err)
			p.forgetKernel()
			retry = time.After(retryDelay)
		}
	}
}

func (p *Proxy) sync() error {
	if p.kernel != nil {
		err := p.kernel.update(p.render(p.changed.Take()))
		if err == nil {
			return nil
		}
		p.log.Warn("rewriting all Service rules", "err", err)
		p.forgetKernel()
	}
	return p.rewrite()
}

// rewrite replaces whatever the kernel holds, in one transaction.
func (p *Proxy) rewrite() error {
	p.changed.Take()
	all, err := p.services.Lister().List(labels.Everything())
	if err != nil {
		return err
	}
	names := make([]cache.ObjectName, len(all))
	for i, service := range all {
		names[i] = cache.MetaObjectToName(service)
	}
	p.claims = newClaims()
	if p.kernel, err = openKernel(p.cfg); err != nil {
		return err
	}
	return p.kernel.replace(p.render(names))
}

// render returns the new routes of every frontend that the named Services have
// or had.
func (p *Proxy) render(names []cache.ObjectName) routes {
	changed := routes{}
	for _, name := range names {
		var wanted routes
		if service, err := p.services.Lister().Services(name.Namespace).Get(name.Name); err == nil {
			wanted = render(p.cfg, service, p.slices.Of(name))
		}
		maps.Copy(changed, p.claims.set(name.String(), wanted))
	}
	return changed
}

func (p *Proxy) forgetKernel() {
	if p.kernel != nil {
		p.kernel.close()
		p.kernel = nil
	}
}
