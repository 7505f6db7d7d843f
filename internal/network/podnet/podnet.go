// Package podnet gives each pod of a node a link and its addresses, and routes
// to the pods of other nodes.
//
// A pod's eth0 is one end of a veth pair. The other end stays with the node,
// is named after the pod's address and has the one route to it, so every
// packet between pods is routed and passes the node's netfilter hooks. A packet
// whose source is not the pod's own address is dropped.
//
// An address has at most one holder. Its lease is written before the link is
// made and removed after the link is gone, so a crash can strand an address
// until the next Detach, but never gives it out twice.
package podnet

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"path/filepath"
	"sync"

	"github.com/vishvananda/netlink"
)

// Config describes a node's pod network. Each list has one entry for each IP
// family, in the same order.
type Config struct {
	RunDir       string // holds the leases; must be emptied when the kernel's state is lost
	NodeName     string
	NodeIPs      []netip.Addr   // pods get the MTU of the link that has the first
	PodCIDRs     []netip.Prefix // this node's share of ClusterCIDRs
	ClusterCIDRs []netip.Prefix
	ServiceCIDRs []netip.Prefix
	// Tunnel sends even a neighbouring node's traffic through VXLAN.
	Tunnel bool
	// CloudRoutes leaves the way to a node to the cloud, once that says it has a route.
	CloudRoutes bool
}

// A Pod is a sandbox to connect.
type Pod struct {
	ID, PodUID, Namespace, Name string
	NetNS                       string // path of its network namespace
}

// A Network connects pods to their node. It is safe for concurrent use.
type Network struct {
	cfg    Config
	mtu    int
	leases *leases
	log    *slog.Logger

	sweeping   sync.Mutex // held while retired links are deleted
	publishing sync.Mutex // held while host ports are written
}

// Gateway returns the node's address within its pod range. It is the source of
// what the node itself sends straight to a pod, such as probes, and of nothing
// else that its own pods see.
func Gateway(cidr netip.Prefix) netip.Addr { return cidr.Masked().Addr().Next() }

// New prepares the current network namespace to carry pods, and takes over the
// pods that an earlier run attached.
func New(cfg Config, log *slog.Logger) (*Network, error) {
	for i, cidr := range cfg.PodCIDRs {
		if cidr.Addr().BitLen()-cidr.Bits() < 2 {
			return nil, fmt.Errorf("pod range %s is unusable; choose one of at least four addresses", cidr)
		}
		if all := cfg.ClusterCIDRs[i]; all.Overlaps(cfg.ServiceCIDRs[i]) || all.Contains(cfg.NodeIPs[i]) {
			return nil, fmt.Errorf("pod range %s overlaps the Service range %s or the node's address %s; choose a free range with --cluster-cidr", all, cfg.ServiceCIDRs[i], cfg.NodeIPs[i])
		}
	}
	leases, err := loadLeases(filepath.Join(cfg.RunDir, "podnet"), cfg.PodCIDRs)
	if err != nil {
		return nil, fmt.Errorf("read pod address leases: %w", err)
	}
	uplink, err := LinkOf(cfg.NodeIPs[0])
	if err != nil {
		return nil, err
	}
	n := &Network{cfg: cfg, mtu: min(uplink.Attrs().MTU, maxMTU), leases: leases, log: log}
	if err := n.Repair(); err != nil { // the guards are in place before forwarding is on
		return nil, fmt.Errorf("prepare the pod network: %w", err)
	}
	if err := prepareNode(cfg); err != nil {
		return nil, fmt.Errorf("prepare the pod network: %w", err)
	}
	return n, nil
}

// Attach connects a pod and returns its addresses. Detach must follow, even if
// Attach failed.
func (n *Network) Attach(ctx context.Context, pod Pod, ports ...HostPort) ([]netip.Addr, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	addresses, err := n.leases.acquire(pod, ports)
	if err == nil {
		err = n.connect(pod.NetNS, addresses)
	}
	if err == nil {
		err = n.publish(addresses, ports)
	}
	if err != nil {
		return nil, fmt.Errorf("connect pod %s/%s: %w", pod.Namespace, pod.Name, err)
	}
	n.log.Debug("pod attached", "pod", pod.Namespace+"/"+pod.Name, "addresses", addresses)
	return addresses, nil
}

// Pods returns the attached pods by each of their addresses.
func (n *Network) Pods() map[netip.Addr]Pod {
	pods := map[netip.Addr]Pod{}
	for _, l := range n.leases.all() {
		for _, address := range l.Addresses {
			pods[address] = l.Pod
		}
	}
	return pods
}

// Detach removes a pod's link and frees its addresses. An unknown ID is no error.
func (n *Network) Detach(_ context.Context, id string) error {
	l, ok := n.leases.lookup(id)
	if !ok {
		return nil
	}
	if err := n.disconnect(l.Addresses[0]); err != nil {
		return fmt.Errorf("delete link %s: %w", LinkName(l.Addresses[0]), err)
	}
	if err := n.leases.release(id); err != nil {
		return err
	}
	return n.publish(nil, l.Ports)
}

// LinkOf returns the link that has an address.
func LinkOf(address netip.Addr) (netlink.Link, error) {
	addresses, err := dump(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return nil, fmt.Errorf("list the node's addresses: %w", err)
	}
	for _, a := range addresses {
		if a.IP.Equal(address.AsSlice()) {
			return netlink.LinkByIndex(a.LinkIndex)
		}
	}
	return nil, fmt.Errorf("no link has the node's address %s", address)
}
