package l4

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"strings"

	"cluster.local/proa/internal/mesh/wire/workloadpb"
)

// ErrNoEndpoint is why a connection to a Service goes nowhere.
var ErrNoEndpoint = errors.New("the Service has no ready endpoint")

var errNoWaypoint = errors.New("a policy depends on the Service's waypoint, and it has none; see its label istio.io/use-waypoint")

// A way is where a connection goes next.
type way struct {
	backend                     // its workload is nil if it is unknown
	service *workloadpb.Service // if one was addressed
	// onward is set if the backend is a waypoint, and is what to ask it for.
	onward netip.AddrPort
}

// resolve finds the way from a workload to an address, which may be an entry's.
// Waypoints and gateways have done their own routing, and are sent through no waypoint.
func (d *directory) resolve(from *workloadpb.Workload, target netip.AddrPort, entry *workloadpb.Service) (w way, err error) {
	if entry.GetWaypoint() != nil {
		return d.through(entry.Waypoint, from, way{backend: backend{address: target}, service: entry})
	}
	w = way{backend: backend{d.workloads.latest(target.Addr()), target}, service: d.services.latest(target.Addr())}
	application := from.GetRole() == workloadpb.Role_APPLICATION
	if w.service != nil {
		if application && (w.service.Waypoint != nil || w.service.Guarded) {
			return d.through(w.service.Waypoint, from, w)
		}
		chosen, ok := pick(d.backends[servicePort{w.service.Namespace + "/" + w.service.Hostname, target.Port()}], from, w.service.LoadBalancing)
		if !ok {
			return w, fmt.Errorf("%w for port %d", ErrNoEndpoint, target.Port())
		}
		w.backend = chosen
	}
	if application && w.workload.GetWaypoint() != nil && (w.service == nil || w.workload.Fence.GetAllPorts()) {
		return d.through(w.workload.Waypoint, from, w)
	}
	return w, nil
}

// through puts a waypoint in the way.
func (d *directory) through(waypoint *workloadpb.GatewayAddress, from *workloadpb.Workload, w way) (way, error) {
	if waypoint == nil {
		return w, errNoWaypoint
	}
	key := waypoint.Hostname.GetNamespace() + "/" + waypoint.Hostname.GetHostname()
	chosen, ok := pick(d.backends[servicePort{key, uint16(waypoint.HboneMtlsPort)}], from, d.addresses[key].GetService().GetLoadBalancing())
	if !ok || chosen.workload.Role != workloadpb.Role_WAYPOINT {
		return w, fmt.Errorf("the waypoint %s has no ready pod", waypoint.Hostname.GetHostname())
	}
	return way{backend: chosen, service: w.service, onward: w.address}, nil
}

// pick draws one of the nearest backends.
func pick(backends []backend, from *workloadpb.Workload, balancing *workloadpb.LoadBalancing) (chosen backend, ok bool) {
	scopes := balancing.GetRoutingPreference()
	if len(scopes) == 0 && len(backends) > 0 {
		return backends[rand.IntN(len(backends))], true
	}
	best, equals := 0, 0
	if balancing.GetMode() == workloadpb.LoadBalancing_STRICT {
		best = len(scopes)
	}
	for _, b := range backends {
		shared := 0
		for shared < len(scopes) && place(from, scopes[shared]) == place(b.workload, scopes[shared]) {
			shared++
		}
		if shared > best {
			best, equals = shared, 0
		}
		if shared == best {
			if equals++; rand.IntN(equals) == 0 {
				chosen = b
			}
		}
	}
	return chosen, equals > 0
}

func place(w *workloadpb.Workload, scope workloadpb.LoadBalancing_Scope) string {
	switch scope {
	case workloadpb.LoadBalancing_REGION:
		return w.GetLocality().GetRegion()
	case workloadpb.LoadBalancing_ZONE:
		return w.GetLocality().GetZone()
	}
	return w.GetNode()
}

// serviceAt returns a Service that leads to a port of a workload, always the same of several.
func (d *directory) serviceAt(workload *workloadpb.Workload, port uint16) *workloadpb.Service {
	var first string
	for key, list := range workload.GetServices() {
		for _, p := range list.GetPorts() {
			if p.TargetPort == uint32(port) && (first == "" || key < first) {
				first = key
			}
		}
	}
	return d.addresses[first].GetService()
}

// lookUp finds the address of a host and a port: a Service's by the directory,
// since the node does not use the cluster's DNS, and any other's by the node's.
func (p *pod) lookUp(ctx context.Context, address string) (netip.AddrPort, error) {
	if literal, err := netip.ParseAddrPort(address); err == nil {
		return literal, nil
	}
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return netip.AddrPort{}, err
	}
	p.proxy.mu.RLock()
	found := p.proxy.directory.serviceAddress(host, p.Namespace)
	p.proxy.mu.RUnlock()
	if !found.IsValid() {
		all, err := net.DefaultResolver.LookupNetIP(ctx, "ip4", host)
		if err != nil {
			return netip.AddrPort{}, err
		}
		found = all[0].Unmap()
	}
	return netip.ParseAddrPort(net.JoinHostPort(found.String(), port))
}

// serviceAddress is invalid unless the host is one by which the namespace knows a Service.
func (d *directory) serviceAddress(host, namespace string) (address netip.Addr) {
	name, rest, qualified := strings.Cut(host, ".")
	if qualified {
		namespace, _, _ = strings.Cut(rest, ".")
	}
	s := d.named.latest(serviceName{namespace, name})
	if s != nil && (!qualified || rest == namespace || rest == namespace+".svc" || host == s.Hostname) {
		address, _ = netip.AddrFromSlice(s.Addresses[0].Address)
	}
	return address
}
