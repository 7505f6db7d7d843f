package service

import (
	"maps"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"cluster.local/proa/internal/network/endpoint"
)

// A frontend is what a client connects to.
type frontend struct {
	address  netip.AddrPort
	protocol uint8
}

// routes gives each frontend its backends. An empty list refuses connections;
// nil means that the frontend no longer exists.
type routes map[frontend][]netip.AddrPort

// render returns the frontends of one Service.
func render(cfg Config, service *corev1.Service, from []*discoveryv1.EndpointSlice) routes {
	clusterIP, ok := endpoint.ClusterIP(service)
	if !ok {
		return nil
	}
	rendered := routes{}
	for _, port := range service.Spec.Ports {
		protocol, ok := protocolNumber(endpoint.Protocol(port))
		if !ok {
			continue
		}
		backends := append([]netip.AddrPort{}, endpoint.Backends(from, port)...)
		rendered[frontend{netip.AddrPortFrom(clusterIP, uint16(port.Port)), protocol}] = backends
		if port.NodePort != 0 {
			rendered[frontend{netip.AddrPortFrom(cfg.NodeIP, uint16(port.NodePort)), protocol}] = backends
		}
	}
	return rendered
}

func protocolNumber(protocol corev1.Protocol) (uint8, bool) {
	switch protocol {
	case corev1.ProtocolTCP:
		return unix.IPPROTO_TCP, true
	case corev1.ProtocolUDP:
		return unix.IPPROTO_UDP, true
	}
	return 0, false
}

// claims records which Services want each frontend. When an address or node
// port passes from one Service to another, both may want it for a moment, and
// the one that lets go must not take the other's rules with it.
type claims struct {
	byService  map[string]routes
	byFrontend map[frontend]map[string]bool
}

func newClaims() claims {
	return claims{byService: map[string]routes{}, byFrontend: map[frontend]map[string]bool{}}
}

// set replaces what a Service wants, and returns the resulting routes of the
// frontends that it wants or wanted.
func (c claims) set(service string, wanted routes) routes {
	touched := routes{}
	for f := range c.byService[service] {
		touched[f] = nil
		if delete(c.byFrontend[f], service); len(c.byFrontend[f]) == 0 {
			delete(c.byFrontend, f)
		}
	}
	delete(c.byService, service)
	for f := range wanted {
		touched[f] = nil
		if c.byFrontend[f] == nil {
			c.byFrontend[f] = map[string]bool{}
		}
		c.byFrontend[f][service], c.byService[service] = true, wanted
	}
	for f := range touched {
		if claimants := slices.Sorted(maps.Keys(c.byFrontend[f])); len(claimants) > 0 {
			touched[f] = c.byService[claimants[0]][f]
		}
	}
	return touched
}

// arrange orders want so that each backend of have stays in its slot if it
// can. One endpoint more or less then changes at most two slots.
func arrange(have, want []netip.AddrPort) []netip.AddrPort {
	if want == nil {
		return nil
	}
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
