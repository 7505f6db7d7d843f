package endpoint

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"
)

// A Place is where a connection begins.
type Place struct{ Node, Zone string }

type candidate struct {
	*discoveryv1.Endpoint
	address netip.AddrPort
}

// Candidates are the endpoints of one port of a Service.
type Candidates []candidate

// For returns the endpoints that serve a port, in any condition.
func For(from []*discoveryv1.EndpointSlice, port corev1.ServicePort) (found Candidates) {
	for _, slice := range from {
		target, ok := TargetPort(slice, port)
		for i := 0; ok && i < len(slice.Endpoints); i++ {
			if address, ok := Address(slice.Endpoints[i]); ok {
				found = append(found, candidate{&slice.Endpoints[i], netip.AddrPortFrom(address, target)})
			}
		}
	}
	return found
}

func (c Candidates) where(keep func(candidate) bool) (kept Candidates) {
	for _, each := range c {
		if keep(each) {
			kept = append(kept, each)
		}
	}
	return kept
}

// On keeps those of one node.
func (c Candidates) On(node string) Candidates {
	return c.where(func(e candidate) bool { return ptr.Deref(e.NodeName, "") == node })
}

// Ready keeps those that take new connections.
func (c Candidates) Ready() Candidates {
	return c.where(func(e candidate) bool { return Ready(*e.Endpoint) })
}

// Usable keeps the ready ones, or if there are none, those that still serve
// while they terminate.
func (c Candidates) Usable() Candidates {
	if ready := c.Ready(); len(ready) > 0 {
		return ready
	}
	return c.where(func(e candidate) bool {
		return ptr.Deref(e.Conditions.Serving, true) && ptr.Deref(e.Conditions.Terminating, false)
	})
}

// Near keeps those that are meant for the place's node, or else for its zone, or
// else all. Hints count only if every endpoint has one: any others are half-written.
func (c Candidates) Near(place Place) Candidates {
	for _, hint := range []func(*discoveryv1.EndpointHints) (given, ours bool){
		func(h *discoveryv1.EndpointHints) (bool, bool) {
			return len(h.ForNodes) > 0, slices.Contains(h.ForNodes, discoveryv1.ForNode{Name: place.Node})
		},
		func(h *discoveryv1.EndpointHints) (bool, bool) {
			return len(h.ForZones) > 0, slices.Contains(h.ForZones, discoveryv1.ForZone{Name: place.Zone})
		},
	} {
		complete := true
		near := c.where(func(e candidate) (ours bool) {
			given := false
			if e.Hints != nil {
				given, ours = hint(e.Hints)
			}
			complete = complete && given
			return ours
		})
		if complete && len(near) > 0 {
			return near
		}
	}
	return c
}

// Addresses returns each address once, in order.
func (c Candidates) Addresses() []netip.AddrPort {
	addresses := make([]netip.AddrPort, len(c))
	for i, each := range c {
		addresses[i] = each.address
	}
	slices.SortFunc(addresses, netip.AddrPort.Compare)
	return slices.Compact(addresses)
}
