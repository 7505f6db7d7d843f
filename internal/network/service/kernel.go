package service

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/ti-mo/conntrack"
	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/network/nft"
)

// kernel remembers what was last committed. After an error it must be closed.
type kernel struct {
	cfg    Config
	table  *nft.Table
	flows  *conntrack.Conn
	slots  routes
	chains map[string]bool // the pick chains that exist
}

func openKernel(cfg Config) (*kernel, error) {
	table, err := nft.Open()
	if err != nil {
		return nil, err
	}
	flows, err := conntrack.Dial(nil)
	if err != nil {
		table.Close()
		return nil, fmt.Errorf("connect to conntrack: %w", err)
	}
	return &kernel{cfg: cfg, table: table, flows: flows, slots: routes{}, chains: map[string]bool{}}, nil
}

func (k *kernel) close() {
	k.table.Close()
	go k.flows.Close() // as slow as the table's socket
}

// replace makes a newly opened kernel hold these routes and no others.
func (k *kernel) replace(all routes) error {
	existing, err := k.table.Chains()
	if err != nil {
		return err
	}
	k.table.Create()
	k.table.ResetMap(frontendsMap())
	k.table.ResetMap(backendsMap())
	k.needPickChain(0)
	for _, chain := range fixedChains(k.cfg) {
		k.table.SetChain(chain)
	}
	k.queue(all)
	for _, name := range existing {
		if strings.HasPrefix(name, pickPrefix) && !k.chains[name] {
			k.table.DeleteChain(name)
		}
	}
	if err := k.table.Commit(); err != nil {
		return err
	}
	if !slices.Contains(existing, lookupChain) && len(udpOnly(all)) == 0 {
		return nil // no flow can be stale, so the start need not pay for a dump
	}
	return k.clearStaleFlows(all, true)
}

// update changes the given frontends and leaves the others.
func (k *kernel) update(changed routes) error {
	moved := udpOnly(k.queue(changed))
	if err := k.table.Commit(); err != nil || len(moved) == 0 {
		return err
	}
	return k.clearStaleFlows(moved, false)
}

// queue prepares a commit, and returns the routes that differ from the last.
func (k *kernel) queue(changed routes) routes {
	var frontends, backends delta
	differing := routes{}
	for f, want := range changed {
		have := k.slots[f]
		want = arrange(have, want)
		if slices.Equal(have, want) && (have == nil) == (want == nil) {
			continue
		}
		diff(f, have, want, &frontends, &backends)
		differing[f] = want
		if want == nil {
			delete(k.slots, f)
			continue
		}
		k.slots[f] = want
		k.needPickChain(len(want))
	}
	k.table.DeleteElements(backendsMap(), backends.remove)
	k.table.AddElements(backendsMap(), backends.add)
	k.table.DeleteElements(frontendsMap(), frontends.remove)
	k.table.AddElements(frontendsMap(), frontends.add)
	return differing
}

func (k *kernel) needPickChain(backends int) {
	if name := pickName(backends); !k.chains[name] {
		k.chains[name] = true
		k.table.SetChain(pickChain(backends))
	}
}

func udpOnly(all routes) routes {
	udp := routes{}
	for f, backends := range all {
		if f.protocol == unix.IPPROTO_UDP {
			udp[f] = backends
		}
	}
	return udp
}

// clearStaleFlows forgets the UDP flows that lead from a frontend to anything
// but its backends: UDP has no end, so a steady sender would keep one for
// ever. If the routes are complete, flows to other Service addresses go too.
func (k *kernel) clearStaleFlows(current routes, complete bool) error {
	flows, err := k.flows.Dump(nil)
	if err != nil {
		return fmt.Errorf("list conntrack entries: %w", err)
	}
	for _, flow := range flows {
		if flow.TupleOrig.Proto.Protocol != unix.IPPROTO_UDP {
			continue
		}
		target := netip.AddrPortFrom(flow.TupleOrig.IP.DestinationAddress, flow.TupleOrig.Proto.DestinationPort)
		backend := netip.AddrPortFrom(flow.TupleReply.IP.SourceAddress, flow.TupleReply.Proto.SourcePort)
		backends, known := current[frontend{target, unix.IPPROTO_UDP}]
		orphan := complete && target != backend && k.cfg.ServiceCIDR.Contains(target.Addr())
		if (known || orphan) && !slices.Contains(backends, backend) {
			if err := k.flows.Delete(flow); err != nil && !errors.Is(err, unix.ENOENT) {
				return fmt.Errorf("delete the conntrack entry for %s: %w", target, err)
			}
		}
	}
	return nil
}
