package join

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"

	"cluster.local/proa/internal/await"
)

// Addresses finds a node's own.
type Addresses struct {
	Ranges  Ranges
	Given   []netip.Addr // by the user; the other families are looked for
	Servers []string     // as HOST:PORT
}

// Find returns one address for each of the cluster's families: the one given, or
// the one from which a server is reached, or the default route, or else any.
func (a Addresses) Find() (found []netip.Addr, err error) {
	own, err := ownAddresses()
	if err != nil {
		return nil, err
	}
	for _, f := range familiesOf(a.Ranges.Pods) {
		inFamily := func(ip netip.Addr) bool { return familyOf(ip) == f }
		candidates := slices.Concat(a.sources(f), own)
		if i := slices.IndexFunc(a.Given, inFamily); i >= 0 {
			if candidates = a.Given[i : i+1]; !slices.Contains(own, a.Given[i]) {
				return nil, fmt.Errorf("--node-ip %s is not an address of this machine, which has %s", a.Given[i], own)
			} else if !a.usable(a.Given[i]) {
				return nil, fmt.Errorf("--node-ip %s is loopback, link-local or inside the cluster's own ranges %s", a.Given[i], slices.Concat(a.Ranges.Pods, a.Ranges.Services))
			}
		}
		i := slices.IndexFunc(candidates, func(ip netip.Addr) bool { return inFamily(ip) && a.usable(ip) })
		if i < 0 {
			return nil, fmt.Errorf("this machine has no %s address outside the cluster's ranges %s; give it one, or choose others with --cluster-cidr and --service-cidr",
				f.name, slices.Concat(a.Ranges.Pods, a.Ranges.Services))
		}
		found = append(found, candidates[i])
	}
	for _, ip := range a.Given {
		if !slices.Contains(found, ip) {
			return nil, fmt.Errorf("--node-ip %s is one too many, as the cluster's pods have the ranges %s", ip, a.Ranges.Pods)
		}
	}
	return found, nil
}

func (a Addresses) usable(ip netip.Addr) bool {
	return ip.IsGlobalUnicast() && !slices.ContainsFunc(slices.Concat(a.Ranges.Pods, a.Ranges.Services), func(p netip.Prefix) bool { return p.Contains(ip) })
}

// sources asks the kernel which addresses it would send from.
func (a Addresses) sources(f family) (sources []netip.Addr) {
	var targets []netip.Addr
	for _, server := range a.Servers {
		if address, err := netip.ParseAddrPort(server); err == nil {
			targets = append(targets, address.Addr())
		}
	}
	for _, target := range append(targets, f.elsewhere) {
		if routes, _ := netlink.RouteGet(target.AsSlice()); len(routes) > 0 { // There may be no route.
			if source, ok := netip.AddrFromSlice(routes[0].Src); ok {
				sources = append(sources, source.Unmap())
			}
		}
	}
	return sources
}

func ownAddresses() (own []netip.Addr, err error) {
	all, err := net.InterfaceAddrs()
	if err != nil {
		return nil, fmt.Errorf("list this machine's addresses: %w", err)
	}
	for _, address := range all {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil {
			own = append(own, prefix.Addr())
		}
	}
	return own, nil
}

// AwaitChange returns, with the new addresses, once one of the current ones has
// left the machine and another can take its place. It returns nil when ctx ends.
func (a Addresses) AwaitChange(ctx context.Context, current []netip.Addr) ([]netip.Addr, error) {
	for lost := false; ctx.Err() == nil; {
		if !lost {
			if err := awaitLoss(ctx, current); err != nil {
				return nil, err
			}
		}
		if !await.Pause(ctx, 500*time.Millisecond) { // The routes come a moment after the address.
			return nil, nil
		}
		if lost = lacksAny(current); lost {
			if found, err := a.Find(); err == nil && !slices.Equal(found, current) {
				return found, nil
			}
		}
	}
	return nil, nil
}

func lacksAny(addresses []netip.Addr) bool {
	own, err := ownAddresses()
	return err == nil && slices.ContainsFunc(addresses, func(ip netip.Addr) bool { return !slices.Contains(own, ip) })
}

// awaitLoss returns when one of the addresses may be gone, or ctx has ended.
func awaitLoss(ctx context.Context, addresses []netip.Addr) error {
	updates, done := make(chan netlink.AddrUpdate, 16), make(chan struct{})
	if err := netlink.AddrSubscribe(updates, done); err != nil {
		return fmt.Errorf("follow this machine's addresses: %w", err)
	}
	defer func() {
		close(done)
		go func() {
			for range updates { // until the library closes it
			}
		}()
	}()
	if lacksAny(addresses) {
		return nil
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case update, open := <-updates:
			if ip, _ := netip.AddrFromSlice(update.LinkAddress.IP); !open || !update.NewAddr && slices.Contains(addresses, ip.Unmap()) {
				return nil
			}
		}
	}
}
