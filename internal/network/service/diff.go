package service

import (
	"encoding/binary"
	"hash/crc32"
	"net/netip"

	"github.com/google/nftables"

	"cluster.local/proa/internal/network/nft"
)

// A delta is the change to one map.
type delta struct {
	remove, add []nftables.SetElement
}

func number(n int) []byte { return binary.NativeEndian.AppendUint32(nil, uint32(n)) }

// diffSlots appends what turns one frontend's slots from have into want.
func (d *delta) diffSlots(f frontend, have, want []netip.AddrPort, spell func(netip.AddrPort) []byte) {
	for slot := range max(len(have), len(want)) {
		had, wanted := slot < len(have), slot < len(want)
		if had && wanted && have[slot] == want[slot] {
			continue
		}
		key := append(f.Key(), number(slot)...)
		if had {
			d.remove = append(d.remove, nftables.SetElement{Key: key})
		}
		if wanted {
			d.add = append(d.add, nftables.SetElement{Key: key, Val: spell(want[slot])})
		}
	}
}

// idOf is the same on every run. Two backends that share an ID share their clients.
func idOf(backend netip.AddrPort) []byte {
	return number(int(crc32.ChecksumIEEE(nft.Backend(backend))))
}

// diffMembers does the same for the backends by their IDs.
func (d *delta) diffMembers(f frontend, have, want []netip.AddrPort) {
	byID := func(backends []netip.AddrPort) map[string]netip.AddrPort {
		members := map[string]netip.AddrPort{}
		for _, backend := range backends {
			members[string(idOf(backend))] = backend
		}
		return members
	}
	only := func(in, notIn map[string]netip.AddrPort) (elements []nftables.SetElement) {
		for id, backend := range in {
			if notIn[id] != backend {
				elements = append(elements, nftables.SetElement{Key: append(f.Key(), id...), Val: nft.Backend(backend)})
			}
		}
		return elements
	}
	had, wanted := byID(have), byID(want)
	d.remove, d.add = append(d.remove, only(had, wanted)...), append(d.add, only(wanted, had)...)
}

func (r *route) slots() []netip.AddrPort {
	if r == nil {
		return nil
	}
	return r.backends
}

func (r *route) keepable() []netip.AddrPort {
	if r == nil || r.sticky == 0 {
		return nil
	}
	return r.backends
}

// arrange orders want so that each backend of have stays in its slot if it
// can. One endpoint more or less then changes at most two slots.
func arrange(have, want []netip.AddrPort) []netip.AddrPort {
	unplaced := make(map[netip.AddrPort]bool, len(want))
	for _, backend := range want {
		unplaced[backend] = true
	}
	slots := make([]netip.AddrPort, len(want))
	for i, backend := range have[:min(len(have), len(want))] {
		if unplaced[backend] {
			slots[i], unplaced[backend] = backend, false
		}
	}
	free := 0
	for _, backend := range want {
		if unplaced[backend] {
			for slots[free].IsValid() {
				free++
			}
			slots[free] = backend
		}
	}
	return slots
}
