// Package service makes the addresses of Services work on a node, by
// translating them in nftables.
//
// A new connection costs a few map look-ups, however many Services and endpoints
// there are, and a change rewrites only the elements that it touches. Open
// connections live in conntrack, so neither a change nor a restart disturbs
// them. Nothing is written until the caches have loaded.
package service

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/network/changes"
	"cluster.local/proa/internal/network/endpoint"
	"cluster.local/proa/internal/network/nft"
)

// retryDelay is the pause before a rewrite that failed is tried again.
const retryDelay = time.Second

// otherProxy labels a Service that some other proxy implements, health checks and all.
const otherProxy = "service.kubernetes.io/service-proxy-name"

// Config describes the node that Services are made to work on. Each list has one
// entry for each IP family, in the same order.
type Config struct {
	NodeName                   string
	NodeIPs                    []netip.Addr // node ports open here
	ServiceCIDRs, ClusterCIDRs []netip.Prefix
	// PodCIDRs, if given, hold only this node's pods, which then see every client's own address.
	PodCIDRs []netip.Prefix
}

func (c Config) families() (families []nft.Family) {
	for _, cidr := range c.ServiceCIDRs {
		families = append(families, nft.FamilyOf(cidr.Addr()))
	}
	return families
}

// A Proxy keeps the kernel's rules in step with Services and their endpoints.
type Proxy struct {
	cfg      Config
	services coreinformers.ServiceInformer
	nodes    coreinformers.NodeInformer
	slices   endpoint.Slices
	changed  *changes.Set[cache.ObjectName]
	lost     *changes.Set[bool]
	ready    chan struct{}
	log      *slog.Logger

	// Owned by Run.
	here   endpoint.Place
	claims claims
	health healthPorts
	kernel *kernel // nil when its content is unknown
}

// New registers the informers that Run reads.
func New(cfg Config, factory informers.SharedInformerFactory, log *slog.Logger) *Proxy {
	p := &Proxy{
		cfg:      cfg,
		services: factory.Core().V1().Services(),
		nodes:    factory.Core().V1().Nodes(),
		slices:   endpoint.NewSlices(factory),
		changed:  changes.NewSet[cache.ObjectName](),
		lost:     changes.NewSet[bool](),
		ready:    make(chan struct{}),
		log:      log,
		health:   healthPorts{addresses: cfg.NodeIPs, checks: map[cache.ObjectName]healthCheck{}, open: map[uint16]*healthPort{}},
	}
	changes.Watch(p.services.Informer(), func(s *corev1.Service) { p.changed.Add(cache.MetaObjectToName(s)) })
	changes.Watch(p.slices.Informer, func(s *discoveryv1.EndpointSlice) { p.changed.Add(endpoint.ServiceOf(s)) })
	changes.Watch(p.nodes.Informer(), func(node *corev1.Node) {
		if node.Name == cfg.NodeName {
			p.changed.Add(cache.ObjectName{}) // its zone may have changed
		}
	})
	return p
}

// Ready is closed once the Services that existed at the start are in the kernel.
func (p *Proxy) Ready() <-chan struct{} { return p.ready }

// Repair has all rules written again.
func (p *Proxy) Repair() { p.lost.Add(true) }

// Run works until ctx ends, and leaves the rules in place. It fails only if the
// kernel refuses the first write.
func (p *Proxy) Run(ctx context.Context) error {
	if !cache.WaitFor(ctx, "", p.services.Informer().HasSyncedChecker(), p.slices.Informer.HasSyncedChecker()) {
		return nil
	}
	defer p.health.close()
	defer p.forgetKernel()
	err := p.rewrite()
	if err != nil {
		return err
	}
	close(p.ready)
	for {
		var retry <-chan time.Time
		if err := errors.Join(err, p.health.sync()); err != nil {
			p.log.Error("Services are out of date", "err", err)
			retry = time.After(retryDelay)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-p.lost.Wake():
			p.forgetKernel()
		case <-p.changed.Wake():
		case <-retry:
		}
		if err = p.sync(); err != nil {
			p.forgetKernel()
		}
	}
}

func (p *Proxy) sync() error {
	if p.kernel != nil && !p.kernel.cluttered() && p.here == p.place() {
		err := p.kernel.update(p.render(p.changed.Take()))
		if err == nil {
			return nil
		}
		p.log.Warn("rewriting all Service rules", "err", err)
	}
	p.forgetKernel()
	return p.rewrite()
}

func (p *Proxy) place() endpoint.Place {
	here := endpoint.Place{Node: p.cfg.NodeName}
	if node, err := p.nodes.Lister().Get(here.Node); err == nil {
		here.Zone = node.Labels[corev1.LabelTopologyZone]
	}
	return here
}

// rewrite replaces whatever the kernel holds, in one transaction.
func (p *Proxy) rewrite() error {
	names := p.changed.Take()
	for _, service := range p.services.Informer().GetStore().List() {
		names = append(names, cache.MetaObjectToName(service.(*corev1.Service)))
	}
	p.claims, p.here = newClaims(), p.place()
	kernel, err := openKernel(p.cfg)
	if err != nil {
		return err
	}
	p.kernel = kernel
	return kernel.replace(p.render(names))
}

// render returns the new routes of every frontend that the named Services have
// or had.
func (p *Proxy) render(names []cache.ObjectName) routes {
	changed := routes{}
	for _, name := range names {
		var wanted routes
		var check healthCheck
		if service, err := p.services.Lister().Services(name.Namespace).Get(name.Name); err == nil && !metav1.HasLabel(service.ObjectMeta, otherProxy) {
			from := p.slices.Of(name)
			wanted, check = render(p.cfg, p.here, service, from), renderHealth(p.here.Node, service, from)
		}
		p.health.set(name, check)
		maps.Copy(changed, p.claims.set(name.String(), wanted))
	}
	return changed
}

func (p *Proxy) forgetKernel() {
	if p.kernel != nil {
		p.kernel.table.Close()
		p.kernel = nil
	}
}
