package l4

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"

	"cluster.local/proa/internal/mesh/authz"
	"cluster.local/proa/internal/mesh/capture"
	"cluster.local/proa/internal/mesh/l7"
	"cluster.local/proa/internal/mesh/route"
	"cluster.local/proa/internal/mesh/wire"
	"cluster.local/proa/internal/mesh/wire/workloadpb"
	"cluster.local/proa/internal/mesh/wire/xdspb"
	"cluster.local/proa/internal/mesh/xds"
)

var (
	errUnregistered = errors.New("the outbound policy is REGISTRY_ONLY, and no Service or ServiceEntry in the sidecar's scope has this address and port")
	errClosedPort   = fmt.Errorf("%w: a Sidecar resource asks for TLS on this port, which is not supported", authz.ErrDenied)
)

// An outlook is what a sidecar knows that a node proxy does not.
type outlook struct {
	router  *l7.Router
	scope   atomic.Pointer[route.Scope]
	names   atomic.Pointer[directory] // the hosts of the ServiceEntries that have routes
	configs map[string]route.Config   // by Service; owned by the goroutine that follows the control plane
}

// takeRoutes reports whether a change has brought the scope.
func (s *Sidecar) takeRoutes(change xds.Change) (scoped bool) {
	changed := false
	for key, message := range change {
		if key.Type != wire.RoutesType {
			continue
		}
		var err error
		routes, present := message.(*xdspb.Routes)
		switch changed = true; {
		case !present:
			delete(s.configs, key.Name)
		case key.Name == wire.SidecarScope:
			scope := &route.Scope{}
			if err = json.Unmarshal(routes.Json, scope); err == nil {
				s.scope.Store(scope)
				scoped = true
			}
		default:
			var config route.Config
			if err = json.Unmarshal(routes.Json, &config); err == nil {
				s.configs[key.Name] = config
			}
		}
		if err != nil {
			s.proxy.log.Error("routes not understood", "name", key.Name, "err", err)
		}
	}
	if changed {
		s.applyRoutes()
	}
	if pod := s.proxy.pod(s.Pod.UID); scoped && pod != nil {
		pod.closeDenied()
	}
	return scoped
}

func (s *Sidecar) applyRoutes() {
	names, configs := newDirectory(), make([]route.Config, 0, len(s.configs))
	for _, name := range slices.Sorted(maps.Keys(s.configs)) {
		config := s.configs[name]
		configs = append(configs, config)
		for _, listener := range config.Listeners {
			for _, chain := range listener.Chains {
				if service := config.Clusters[chain.Name].Service; service.Entry {
					names.hosts.set(service.Host, entryOf(service, chain.Destinations), true)
				}
			}
		}
	}
	telemetry := s.scope.Load().Telemetry
	s.proxy.mu.RLock()
	self := s.proxy.directory.addresses[wire.WorkloadName(s.Pod.Namespace, s.Pod.Name)].GetWorkload()
	s.proxy.mu.RUnlock()
	telemetry.Self = party{workload: self, identity: identityOf(self)}.labels()
	if err := s.router.Apply(configs, telemetry); err != nil {
		s.proxy.log.Error("routes applied in part", "err", err)
	}
	s.names.Store(names)
}

func entryOf(service route.Service, destinations []netip.AddrPort) *workloadpb.Service {
	entry := &workloadpb.Service{Namespace: service.Namespace, Hostname: service.Host, Entry: &workloadpb.Entry{}}
	for _, destination := range destinations {
		entry.Addresses = append(entry.Addresses, &workloadpb.NetworkAddress{Address: destination.Addr().AsSlice()})
	}
	return entry
}

// closerEntry returns the entry with routes for a name, unless found has a closer host. The sidecar may be nil.
func (s *Sidecar) closerEntry(found *workloadpb.Service, name string, from *workloadpb.Workload) *workloadpb.Service {
	if s == nil {
		return found
	}
	closeness := func(e *workloadpb.Service) int { return len(strings.TrimPrefix(e.Hostname, "*")) }
	if routed := s.names.Load().entryNamed(name, from); routed != nil && (found == nil || closeness(routed) > closeness(found)) {
		return routed
	}
	return found
}

// serveRouted carries a connection if its destination has routes. The sidecar may be nil.
func (s *Sidecar) serveRouted(p *pod, app *net.TCPConn) (served bool) {
	if s == nil {
		return false
	}
	target, err := originalDestination(app)
	if err != nil || !s.router.Takes(target) {
		return false
	}
	p.mu.Lock()
	peer := l7.Peer{Source: remoteAddress(app), Destination: target, Identity: p.identity().String()}
	p.mu.Unlock()
	if err := s.router.Serve(p.ctx, app, peer); err != nil {
		s.proxy.log.Warn("connection failed", "src.addr", peer.Source, "dst.addr", target, "direction", outbound, "error", err)
	}
	return true
}

// permits applies the outbound policy. The sidecar may be nil.
func (s *Sidecar) permits(p *pod, target netip.AddrPort) error {
	if s == nil {
		return nil
	}
	scope := s.scope.Load()
	if !scope.RegistryOnly || target == netip.AddrPortFrom(s.DNS, capture.DNSServerPort) ||
		slices.ContainsFunc(scope.Ranges, func(r route.ScopeRange) bool { return r.Prefix.Contains(target.Addr()) && r.Port == target.Port() }) {
		return nil
	}
	s.proxy.mu.RLock()
	defer s.proxy.mu.RUnlock()
	d := s.proxy.directory
	service := d.services.latest(target.Addr())
	if service == nil {
		service, _ = d.entryAt(target, p.described) // The way on meets its error.
	}
	if service != nil && scope.Has(service.Namespace, service.Hostname, target.Port()) {
		return nil
	}
	// An endpoint's own address, as a headless Service's clients dial it.
	for key, list := range d.workloads.latest(target.Addr()).GetServices() {
		namespace, host, _ := strings.Cut(key, "/")
		if slices.ContainsFunc(list.GetPorts(), func(port *workloadpb.Port) bool {
			return port.TargetPort == uint32(target.Port()) && scope.Has(namespace, host, uint16(port.ServicePort))
		}) {
			return nil
		}
	}
	return errUnregistered
}

// closes reports whether nothing is admitted on one of the pod's ports. The sidecar may be nil.
func (s *Sidecar) closes(port uint16) bool {
	return s != nil && slices.Contains(s.scope.Load().ClosedPorts, port)
}
