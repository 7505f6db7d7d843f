// Package podnet gives each pod of a node a link and an address.
//
// A pod's eth0 is one end of a veth pair. The other end stays with the node,
// is named after the pod's address and has the one route to it, so every
// packet between pods is routed and passes the node's netfilter hooks. A packet
// whose source is not the pod's own address is dropped, and so is IPv6.
//
// An address has at most one holder. Its lease is written before the link is
// made and removed after the link is gone, so a crash can strand an address
// until the next Detach, but never gives it out twice.
package podnet

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"path/filepath"
	"sync"
)

// Config describes a node's pod network.
type Config struct {
	RunDir      string       // holds the leases; must be emptied when the kernel's state is lost
	CIDR        netip.Prefix // this node's pod addresses
	ServiceCIDR netip.Prefix // must not overlap CIDR
	NodeIP      netip.Addr   // pods get the MTU of the link that has this address
}

// A Pod is a sandbox to connect.
type Pod struct {
	ID, PodUID, Namespace, Name string
	NetNS                       string // path of its network namespace
}

// A Network connects pods to their node. It is safe for concurrent use.
type Network struct {
	gateway netip.Addr
	mtu     int
	leases  *leases
	log     *slog.Logger

	sweeping sync.Mutex // held while retired links are deleted
}

// Gateway returns the node's address within its pod range. It is the source of
// what the node itself sends straight to a pod, such as probes, and of nothing
// else.
func Gateway(cidr netip.Prefix) netip.Addr { return cidr.Masked().Addr().Next() }

// New prepares the current network namespace to carry pods, and takes over the
// pods that an earlier run attached. There is nothing to run afterwards.
func New(cfg Config, log *slog.Logger) (*Network, error) {
	if !cfg.CIDR.Addr().Is4() || cfg.CIDR.Bits() > 30 {
		return nil, fmt.Errorf("pod range %s is unusable; choose an IPv4 range of at least four addresses", cfg.CIDR)
	}
	if cfg.CIDR.Overlaps(cfg.ServiceCIDR) || cfg.CIDR.Contains(cfg.NodeIP) {
		return nil, fmt.Errorf("pod range %s overlaps the Service range %s or the node's address %s; choose a free range", cfg.CIDR, cfg.ServiceCIDR, cfg.NodeIP)
	}
	leases, err := loadLeases(filepath.Join(cfg.RunDir, "podnet"), cfg.CIDR.Masked())
	if err != nil {
		return nil, fmt.Errorf("read pod address leases: %w", err)
	}
	mtu, err := linkMTU(cfg.NodeIP)
	if err != nil {
		return nil, err
	}
	if err := prepareNode(cfg.CIDR.Masked()); err != nil {
		return nil, fmt.Errorf("prepare the pod network: %w", err)
	}
	return &Network{gateway: Gateway(cfg.CIDR), mtu: mtu, leases: leases, log: log}, nil
}

// Attach connects a pod and returns its address. Detach must follow, even if
// Attach failed.
func (n *Network) Attach(ctx context.Context, pod Pod) (netip.Addr, error) {
	if err := ctx.Err(); err != nil {
		return netip.Addr{}, err
	}
	address, err := n.leases.acquire(pod)
	if err == nil {
		err = n.connect(pod.NetNS, address)
	}
	if err != nil {
		return netip.Addr{}, fmt.Errorf("connect pod %s/%s: %w", pod.Namespace, pod.Name, err)
	}
	n.log.Debug("pod attached", "pod", pod.Namespace+"/"+pod.Name, "address", address)
	return address, nil
}

// Pods returns the attached pods by address. Their NetNS may be empty.
func (n *Network) Pods() map[netip.Addr]Pod {
	n.leases.mu.Lock()
	defer n.leases.mu.Unlock()
	return maps.Clone(n.leases.taken)
}

// Detach removes a pod's link and frees its address. An unknown ID is no error.
func (n *Network) Detach(_ context.Context, id string) error {
	address, ok := n.leases.lookup(id)
	if !ok {
		return nil
	}
	if err := n.disconnect(address); err != nil {
		return fmt.Errorf("delete link %s: %w", LinkName(address), err)
	}
	return n.leases.release(id)
}
