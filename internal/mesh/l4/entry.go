package l4

import (
	"errors"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"cluster.local/proa/internal/mesh/route"
	"cluster.local/proa/internal/mesh/wire"
	"cluster.local/proa/internal/mesh/wire/workloadpb"
)

var (
	errEntryGuarded = errors.New("the ServiceEntry has a security rule that nothing can enforce without a waypoint; see its label istio.io/use-waypoint")
	errEntryRange   = errors.New("the address is in a ServiceEntry's range, on which nothing can enforce its policy")
	errEntryWild    = errors.New("only a waypoint can tell which name under the ServiceEntry's wildcard is meant")
	errEntryEmpty   = errors.New("the ServiceEntry has no endpoint")
	errEntryPort    = errors.New("no ServiceEntry has this address and port")
)

// allocated holds the addresses that are made up for entries.
var allocated = netip.PrefixFrom(netip.AddrFrom4([4]byte{240, 240}), 16)

// sees reports whether an entry counts for a workload.
func sees(from *workloadpb.Workload, s *workloadpb.Service) bool {
	if from.GetRole() != workloadpb.Role_APPLICATION && passesBy(from, s) {
		return false
	}
	return route.Exported(s.Entry.ExportTo, s.Namespace, from.GetNamespace())
}

// passesBy reports whether a gateway or a waypoint reaches an entry's host as
// the world knows it. They are told the endpoints, and have done their own routing.
func passesBy(proxy *workloadpb.Workload, s *workloadpb.Service) bool {
	if s.Guarded {
		ingress := proxy.Role == workloadpb.Role_GATEWAY && (proxy.Namespace == s.Namespace || proxy.Namespace == wire.RootNamespace)
		return ingress || s.Waypoint != nil && proto.Equal(s.Waypoint, proxy.Serves)
	}
	return s.Waypoint != nil || slices.ContainsFunc(s.Entry.Ports, func(p *workloadpb.EntryPort) bool {
		return len(p.Endpoints) > 0 && strings.HasPrefix(p.Endpoints[0], s.Hostname+":")
	})
}

// visible returns the entry that a workload sees: its namespace's, or else the
// first that is exported to it. Port 0 is any.
func visible(entries []*workloadpb.Service, from *workloadpb.Workload, port uint16) (found *workloadpb.Service) {
	for _, s := range entries {
		switch {
		case !sees(from, s), port != 0 && entryPort(s, port) == nil:
		case s.Namespace == from.GetNamespace():
			return s
		case found == nil || s.Namespace < found.Namespace:
			found = s
		}
	}
	return found
}

func entryPort(s *workloadpb.Service, number uint16) *workloadpb.EntryPort {
	for _, port := range s.Entry.Ports {
		if port.Number == uint32(number) {
			return port
		}
	}
	return nil
}

// entryNamed returns the entry with that host, or else with the narrowest
// wildcard for it. No wildcard covers the cluster's own names.
func (d *directory) entryNamed(name string, from *workloadpb.Workload) *workloadpb.Service {
	found := visible(d.hosts[name], from, 0)
	if len(d.hosts) == 0 || strings.Contains(name, ".svc.") {
		return found
	}
	for i := 1; found == nil && i <= len(name); i++ {
		found = visible(d.hosts["*"+name[i:]], from, 0)
	}
	return found
}

// entryAt returns the entry that has an address and port, if any does. No entry
// can take over the address of a Service or a pod.
func (d *directory) entryAt(target netip.AddrPort, from *workloadpb.Workload) (*workloadpb.Service, error) {
	if d.services[target.Addr()] != nil || d.workloads[target.Addr()] != nil {
		return nil, nil
	}
	if s := visible(d.entries[target.Addr()], from, target.Port()); s != nil {
		return s, nil
	}
	for prefix, entries := range d.ranges {
		if prefix.Contains(target.Addr()) {
			if s := visible(entries, from, target.Port()); s != nil {
				return s, errEntryRange
			}
		}
	}
	if allocated.Contains(target.Addr()) && d.entries[target.Addr()] != nil {
		return nil, errEntryPort
	}
	return nil, nil
}

// redirect returns an endpoint if target is that of a ServiceEntry without a
// waypoint, and otherwise target.
func (p *pod) redirect(f *flow, target netip.AddrPort) (_ netip.AddrPort, err error) {
	p.proxy.mu.RLock()
	f.service, err = p.proxy.directory.entryAt(target, p.described)
	p.proxy.mu.RUnlock()
	if err != nil || f.service == nil || f.service.Waypoint != nil {
		return target, err
	}
	switch port := entryPort(f.service, target.Port()); {
	case f.service.Guarded:
		return target, errEntryGuarded
	case len(port.Endpoints) == 0:
		return target, errEntryEmpty
	case strings.HasPrefix(port.Endpoints[0], ":"):
		return target, nil
	case strings.HasPrefix(port.Endpoints[0], "*"):
		return target, errEntryWild
	default:
		return p.lookUp(f.ctx, port.Endpoints[rand.IntN(len(port.Endpoints))])
	}
}

// entryBehind returns the entry at an address that uses a waypoint.
func (d *directory) entryBehind(waypoint *workloadpb.GatewayAddress, target netip.AddrPort) *workloadpb.Service {
	for _, s := range d.entries[target.Addr()] {
		if s.Waypoint != nil && proto.Equal(s.Waypoint, waypoint) && entryPort(s, target.Port()) != nil {
			return s
		}
	}
	return nil
}
