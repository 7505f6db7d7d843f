package service

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"cluster.local/proa/internal/network/nft"
)

// sparePicks is how many picks may be added before a rewrite clears out the unused.
const sparePicks = 1000

// kernel remembers what was last committed. After an error it must be closed.
type kernel struct {
	cfg       Config
	table     *nft.Table
	routes    routes // with the backends in the order of their slots
	picks     map[pick]int
	mostPicks int
	sticky    map[lane]bool // those that have the maps for it
}

func openKernel(cfg Config) (*kernel, error) {
	table, err := nft.Open()
	return &kernel{cfg: cfg, table: table, routes: routes{}, picks: map[pick]int{}, sticky: map[lane]bool{}}, err
}

func (k *kernel) cluttered() bool { return len(k.picks) > k.mostPicks }

// replace makes a newly opened kernel hold these routes and no others.
func (k *kernel) replace(all routes) error {
	existing, err := k.table.Chains()
	if err != nil {
		return err
	}
	k.table.Create()
	k.table.ResetMap(picksMap)
	for _, family := range k.cfg.families() {
		for _, l := range []lane{{family, false}, {family, true}} {
			k.table.ResetMap(l.frontends())
			k.table.ResetMap(l.backends())
		}
	}
	for _, chain := range fixedChains(k.cfg) {
		k.table.SetChain(chain)
	}
	lingering := k.queue(all)
	k.mostPicks = len(k.picks) + sparePicks
	restarted := slices.Contains(existing, lookupChain)
	k.table.DeleteChains(slices.DeleteFunc(existing, func(name string) bool {
		n, err := strconv.Atoi(strings.TrimPrefix(name, pickPrefix))
		return err != nil || n < len(k.picks)
	}))
	if err := k.table.Commit(); err != nil || !restarted && len(lingering) == 0 {
		return err // no flow can be stale, so the start need not pay for a dump
	}
	return k.forgetStaleFlows(lingering, true)
}

// update changes the given frontends and leaves the others.
func (k *kernel) update(changed routes) error {
	lingering := k.queue(changed)
	if err := k.table.Commit(); err != nil || len(lingering) == 0 {
		return err
	}
	return k.forgetStaleFlows(lingering, false)
}

// queue prepares a commit, and returns the targets whose flows it may leave stale.
func (k *kernel) queue(changed routes) (lingering map[nft.Target]bool) {
	type deltas struct{ frontends, backends, ids, members delta }
	byLane, lingering := map[lane]*deltas{}, map[nft.Target]bool{}
	for f, want := range changed {
		have := k.routes[f]
		if delete(k.routes, f); want != nil {
			want = &route{arrange(have.slots(), want.backends), want.sticky, want.sources}
			k.routes[f] = want
		}
		had, wanted := k.pickOf(f, have), k.pickOf(f, want)
		if had == wanted && slices.Equal(have.slots(), want.slots()) {
			continue
		}
		if byLane[f.lane()] == nil {
			byLane[f.lane()] = &deltas{}
		}
		d := byLane[f.lane()]
		if had != wanted && have != nil {
			d.frontends.remove = append(d.frontends.remove, nftables.SetElement{Key: f.Key()})
		}
		if had != wanted && want != nil {
			d.frontends.add = append(d.frontends.add, nftables.SetElement{Key: f.Key(), Val: number(wanted)})
		}
		d.backends.diffSlots(f, have.slots(), want.slots(), nft.Backend)
		d.ids.diffSlots(f, have.keepable(), want.keepable(), idOf)
		d.members.diffMembers(f, have.keepable(), want.keepable())
		if nft.Lingers(f.Protocol) {
			lingering[f.Target] = true
		}
	}
	for l, d := range byLane {
		k.change(l.backends(), d.backends)
		k.change(l.ids(), d.ids)
		k.change(l.members(), d.members)
		k.change(l.frontends(), d.frontends)
	}
	return lingering
}

func (k *kernel) change(m nftables.Set, d delta) {
	k.table.DeleteElements(m, d.remove)
	k.table.AddElements(m, d.add)
}

// pickOf returns the number of a route's pick, or -1 for no route.
func (k *kernel) pickOf(f frontend, r *route) int {
	if r == nil {
		return -1
	}
	return k.need(pick{f.lane(), len(r.backends), r.sticky, r.sources})
}

// need returns a pick's number, and queues its chain if it is new.
func (k *kernel) need(p pick) int {
	if n, ok := k.picks[p]; ok {
		return n
	}
	if p.sticky > 0 && !k.sticky[p.lane] {
		k.sticky[p.lane] = true
		k.table.NeedMap(p.lane.clients()) // they keep their backends across a restart
		k.table.ResetMap(p.lane.ids())
		k.table.ResetMap(p.lane.members())
	}
	rules := p.rules(k.cfg.ClusterCIDRs[slices.Index(k.cfg.families(), p.lane.Family)])
	if p.sources != "" {
		rules = p.guard(pickName(k.need(pick{p.lane, p.backends, p.sticky, ""})))
	}
	n := len(k.picks)
	k.picks[p] = n
	k.table.SetChain(nft.Chain{Name: pickName(n), Rules: rules})
	k.table.AddElements(picksMap, []nftables.SetElement{{Key: number(n), VerdictData: &expr.Verdict{Kind: expr.VerdictGoto, Chain: pickName(n)}}})
	return n
}

func pickName(n int) string { return pickPrefix + strconv.Itoa(n) }

// forgetStaleFlows ends the flows that lead from the targets to anything but
// their backends. If they are all targets, flows to other Service addresses end too.
func (k *kernel) forgetStaleFlows(targets map[nft.Target]bool, all bool) error {
	return nft.ForgetFlows(func(target nft.Target, backend netip.AddrPort) bool {
		orphan := all && target.Address != backend && slices.ContainsFunc(k.cfg.ServiceCIDRs, func(p netip.Prefix) bool { return p.Contains(target.Address.Addr()) })
		return (targets[target] || orphan) &&
			!slices.Contains(k.routes[frontend{target, false}].slots(), backend) && !slices.Contains(k.routes[frontend{target, true}].slots(), backend)
	})
}
