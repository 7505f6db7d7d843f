package l4

import (
	"errors"
	"math/rand/v2"
	"net/netip"
	"slices"

	"cluster.local/proa/internal/mesh/wire/workloadpb"
)

var (
	errEntryGuarded = errors.New("the ServiceEntry has a security rule that nothing can enforce")
	errEntryEmpty   = errors.New("the ServiceEntry has no endpoint")
)

// visible returns the entry that a namespace sees: its own, or else the first that is exported to it.
func visible(entries []*workloadpb.Service, namespace string) (found *workloadpb.Service) {
	for _, s := range entries {
		to := s.Entry.ExportTo
		switch {
		case len(to) > 0 && !slices.Contains(to, "*") && !slices.Contains(to, namespace) && (s.Namespace != namespace || !slices.Contains(to, ".")):
		case s.Namespace == namespace:
			return s
		case found == nil || s.Namespace < found.Namespace:
			found = s
		}
	}
	return found
}

// redirect returns an endpoint if target is a ServiceEntry's, and otherwise
// target. No entry can take over the address of a Service or a pod.
func (p *pod) redirect(f *flow, target netip.AddrPort) (netip.AddrPort, error) {
	p.proxy.mu.RLock()
	if d := p.proxy.directory; d.services[target.Addr()] == nil && d.workloads[target.Addr()] == nil {
		f.service = visible(d.entries[target.Addr()], p.Namespace)
	}
	p.proxy.mu.RUnlock()
	for _, port := range f.service.GetEntry().GetPorts() {
		switch {
		case port.Number != uint32(target.Port()):
		case f.service.Guarded:
			return target, errEntryGuarded
		case len(port.Endpoints) == 0:
			return target, errEntryEmpty
		default:
			return p.lookUp(f.ctx, port.Endpoints[rand.IntN(len(port.Endpoints))])
		}
	}
	return target, nil
}
