// Package announce answers ARP and NDP for load balancers' addresses, each from
// one live node.
//
// The nodes of a segment choose among themselves, with no help from the API: a
// holder claims its address every second, and when it falls silent the next in
// rank asks who has it, and takes it if nobody does. A holder keeps its address
// for as long as it may. Nothing runs until a Service has such an address.
package announce

import (
	"context"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/balancer"
	"cluster.local/proa/internal/network/changes"
	"cluster.local/proa/internal/network/endpoint"
	"cluster.local/proa/internal/network/podnet"
)

// An Announcer is one node's part.
type Announcer struct {
	node    string
	nodeIP  netip.Addr
	shared  informers.SharedInformerFactory
	slices  endpoint.Slices
	needed  chan struct{}
	changed *changes.Set[bool]
	log     *slog.Logger
}

// New returns an announcer that waits for its first address.
func New(node string, nodeIP netip.Addr, shared informers.SharedInformerFactory, log *slog.Logger) *Announcer {
	a := &Announcer{node, nodeIP, shared, endpoint.NewSlices(shared), make(chan struct{}), changes.NewSet[bool](), log}
	need := sync.OnceFunc(func() { close(a.needed) })
	changes.Watch(shared.Core().V1().Services().Informer(), func(service *corev1.Service) {
		if len(service.Status.LoadBalancer.Ingress) > 0 {
			need()
			a.changed.Add(true)
		}
	})
	return a
}

// Run works until ctx ends.
func (a *Announcer) Run(ctx context.Context) error {
	select {
	case <-a.needed:
	case <-ctx.Done():
		return nil
	}
	if !a.follow(ctx) {
		return nil
	}
	s := &speaker{elections: map[post]*election{}, wires: map[channel]*openWire{}, heard: make(chan heard, 64), log: a.log}
	defer func() { _ = s.stand(ctx, nil, time.Now()) }()
	timer := time.NewTimer(0)
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-a.changed.Wake():
			if err := s.stand(ctx, a.posts(), time.Now()); err != nil {
				a.log.Warn("cannot answer for every address", "err", err)
				time.AfterFunc(10*time.Second, func() { a.changed.Add(true) })
			}
		case h := <-s.heard:
			s.hear(h, time.Now())
		case <-timer.C:
		}
		if next := s.step(time.Now()); !next.IsZero() {
			timer.Reset(time.Until(next))
		}
	}
}

func (a *Announcer) follow(ctx context.Context) bool {
	addresses, nodes := a.shared.Networking().V1().IPAddresses().Informer(), a.shared.Core().V1().Nodes().Informer()
	changes.Watch(addresses, func(*networkingv1.IPAddress) { a.changed.Add(true) })
	changes.WatchPart(nodes, func(node *corev1.Node) labels.Set { return node.Labels }, func(*corev1.Node) { a.changed.Add(true) })
	changes.Watch(a.slices.Informer, func(slice *discoveryv1.EndpointSlice) {
		if service := a.service(endpoint.ServiceOf(slice)); service != nil && followsEndpoints(service) {
			a.changed.Add(true)
		}
	})
	a.shared.Start(ctx.Done())
	return cache.WaitFor(ctx, "", addresses.HasSyncedChecker(), nodes.HasSyncedChecker(), a.slices.Informer.HasSyncedChecker())
}

func (a *Announcer) service(name cache.ObjectName) *corev1.Service {
	service, _ := a.shared.Core().V1().Services().Lister().Services(name.Namespace).Get(name.Name)
	return service
}

func (a *Announcer) posts() map[post]standing {
	posts := map[post]standing{}
	// Listers cannot fail.
	addresses, _ := a.shared.Networking().V1().IPAddresses().Lister().List(labels.Everything())
	nodes, _ := a.shared.Core().V1().Nodes().Lister().List(labels.Everything())
	for _, stored := range addresses {
		record, ok := balancer.Read(stored)
		service := a.service(record.Service)
		if !ok || service == nil {
			continue
		}
		standing, links := candidacy(a.node, record, service, a.slices.Of(record.Service), nodes)
		for _, link := range links {
			if link == "" {
				link = a.linkFor(record.Address)
			}
			if _, err := net.InterfaceByName(link); err == nil { // an advertisement may name other nodes' links
				posts[post{link, record.Address}] = standing
			}
		}
	}
	return posts
}

// linkFor returns the link whose subnet has the address, or else the node's own.
func (a *Announcer) linkFor(address netip.Addr) string {
	link, err := podnet.LinkOf(a.nodeIP)
	if way, _ := netlink.RouteGet(address.AsSlice()); len(way) > 0 && way[0].Gw == nil && way[0].LinkIndex > 1 {
		link, err = netlink.LinkByIndex(way[0].LinkIndex)
	}
	if err != nil {
		return ""
	}
	return link.Attrs().Name
}
