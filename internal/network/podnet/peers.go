package podnet

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/network/changes"
	"cluster.local/proa/internal/network/endpoint"
)

// A peer is another node.
type peer struct {
	addresses []netip.Addr
	cidrs     []netip.Prefix
	routed    bool // by a cloud controller manager
}

func peerOf(node *corev1.Node) (p peer) {
	for _, address := range node.Status.Addresses {
		if address.Type == corev1.NodeInternalIP {
			p.addresses = append(p.addresses, endpoint.Parse(address.Address)...)
		}
	}
	for _, text := range node.Spec.PodCIDRs {
		if cidr, err := netip.ParsePrefix(text); err == nil {
			p.cidrs = append(p.cidrs, cidr.Masked())
		}
	}
	p.routed = slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeNetworkUnavailable && c.Status == corev1.ConditionFalse && c.Reason == "RouteCreated"
	})
	return p
}

func (p peer) address(like netip.Addr) (netip.Addr, bool) {
	if i := slices.IndexFunc(p.addresses, func(a netip.Addr) bool { return a.Is4() == like.Is4() }); i >= 0 {
		return p.addresses[i], true
	}
	return netip.Addr{}, false
}

// A Router keeps a route to the pods of every other node: straight to the node
// if it is on the same segment, and through a tunnel if not.
type Router struct {
	cfg     Config
	nodes   cache.SharedIndexInformer
	changed *changes.Set[bool]
	ready   chan struct{}
	log     *slog.Logger

	following atomic.Bool // the kernel's changes of routes
}

// NewRouter registers the informer that Run reads.
func NewRouter(cfg Config, factory informers.SharedInformerFactory, log *slog.Logger) *Router {
	r := &Router{cfg: cfg, nodes: factory.Core().V1().Nodes().Informer(), changed: changes.NewSet[bool](), ready: make(chan struct{}), log: log}
	changes.WatchPart(r.nodes, peerOf, func(*corev1.Node) { r.Repair() })
	return r
}

// Ready is closed once the nodes that existed at the start have been given routes.
func (r *Router) Ready() <-chan struct{} { return r.ready }

// Repair has the kernel checked again.
func (r *Router) Repair() { r.changed.Add(true) }

// Run works until ctx ends, and leaves the routes in place.
func (r *Router) Run(ctx context.Context) error {
	if !cache.WaitFor(ctx, "", r.nodes.HasSyncedChecker()) {
		return nil
	}
	for first := true; ; first = false {
		peers := r.peers()
		if len(peers) > 0 && !r.following.Load() {
			r.followUplink(ctx)
		}
		var retry <-chan time.Time
		if err := r.sync(peers); err != nil {
			r.log.Warn("routes to other nodes are out of date", "err", err)
			retry = time.After(2 * time.Second)
		}
		if first {
			close(r.ready)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-r.changed.Wake():
		case <-retry:
		}
	}
}

// followUplink notices a link that comes up again, having lost its routes.
// A burst of changes that overflows the socket ends the subscription, and Run then makes another.
func (r *Router) followUplink(ctx context.Context) {
	ctx, unsubscribe := context.WithCancel(ctx)
	updates := make(chan netlink.RouteUpdate, 16)
	if err := netlink.RouteSubscribe(updates, ctx.Done()); err != nil {
		unsubscribe()
		r.log.Warn("routes that the kernel drops will not be noticed", "err", err)
		return
	}
	r.following.Store(true)
	go func() {
		defer unsubscribe()
		for update := range updates {
			connected := update.Type == unix.RTM_NEWROUTE && update.Protocol == unix.RTPROT_KERNEL && update.Table == unix.RT_TABLE_MAIN
			if connected || update.Type == unix.RTM_DELROUTE && update.Protocol == peerRoutes {
				r.Repair()
			}
		}
		r.following.Store(false)
		r.Repair()
	}()
}

// peers leaves out any range that is not another's share of the cluster's, and those that the cloud routes.
func (r *Router) peers() (peers []peer) {
	for _, object := range r.nodes.GetStore().List() {
		node := object.(*corev1.Node)
		p := peerOf(node)
		if p.routed && r.cfg.CloudRoutes {
			continue
		}
		p.cidrs = slices.DeleteFunc(p.cidrs, func(cidr netip.Prefix) bool {
			return slices.ContainsFunc(r.cfg.PodCIDRs, cidr.Overlaps) || !slices.ContainsFunc(r.cfg.ClusterCIDRs, cidr.Overlaps)
		})
		if _, reachable := p.address(r.cfg.NodeIPs[0]); reachable && node.Name != r.cfg.NodeName && len(p.cidrs) > 0 {
			peers = append(peers, p)
		}
	}
	return peers
}

func (r *Router) sync(peers []peer) error {
	var want []netlink.Route
	var far []peer
	for _, p := range peers {
		if routes, ok := r.direct(p); ok {
			want = append(want, routes...)
		} else {
			far = append(far, p)
		}
	}
	tunnelled, err := syncTunnel(r.cfg, far)
	have, listErr := routesOf(peerRoutes)
	if listErr != nil {
		return listErr
	}
	spare := map[string]netlink.Route{}
	for _, route := range have {
		spare[route.Dst.String()] = route
	}
	for _, route := range append(want, tunnelled...) {
		old, ok := spare[route.Dst.String()]
		delete(spare, route.Dst.String())
		if route.Protocol = peerRoutes; !ok || !old.Gw.Equal(route.Gw) || old.LinkIndex != route.LinkIndex {
			if failed := netlink.RouteReplace(&route); failed != nil {
				err = errors.Join(err, fmt.Errorf("add the route to %s: %w", route.Dst, failed))
			}
		}
	}
	if err != nil {
		return err // what seems spare may be what could not be worked out
	}
	for _, route := range spare {
		err = errors.Join(err, deleteRoute(route))
	}
	return err
}

// direct returns a peer's routes if no router lies between us in any family.
func (r *Router) direct(p peer) (routes []netlink.Route, ok bool) {
	for _, cidr := range p.cidrs {
		address, ok := p.address(cidr.Addr())
		if !ok || r.cfg.Tunnel {
			return nil, false
		}
		way, err := netlink.RouteGet(address.AsSlice())
		if err != nil || len(way) == 0 || way[0].Gw != nil || way[0].Type != unix.RTN_UNICAST {
			return nil, false
		}
		// A VPN's link has no neighbours, and would not carry pods' addresses.
		if link, err := netlink.LinkByIndex(way[0].LinkIndex); err != nil || link.Attrs().RawFlags&unix.IFF_BROADCAST == 0 {
			return nil, false
		}
		routes = append(routes, netlink.Route{Dst: ipNet(cidr), Gw: address.AsSlice(), LinkIndex: way[0].LinkIndex})
	}
	return routes, true
}
