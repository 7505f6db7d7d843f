package service

import (
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/network/endpoint"
	"cluster.local/proa/internal/network/nft"
)

// A frontend is what a client connects to. With no protocol, it stands for every
// port of its address that has no frontend of its own.
type frontend struct {
	nft.Target
	// outside is for clients outside the cluster alone, and comes first for them.
	// They keep their address, so its backends are on this node.
	outside bool
}

// A route says where a frontend's connections go. With no backend they are refused.
type route struct {
	backends []netip.AddrPort
	sticky   int32  // for so many seconds a client keeps its backend
	sources  string // the ranges that may connect, between spaces; all if empty
}

// In routes, nil means that the frontend no longer exists.
type routes map[frontend]*route

// render returns the frontends of one Service.
func render(cfg Config, here endpoint.Place, service *corev1.Service, from []*discoveryv1.EndpointSlice) routes {
	spec, rendered := &service.Spec, routes{}
	for _, clusterIP := range endpoint.ClusterIPs(service) {
		family, from := nft.FamilyOf(clusterIP), endpoint.OfFamily(from, clusterIP)
		served := slices.Index(cfg.families(), family)
		if served < 0 {
			continue
		}
		for _, port := range spec.Ports {
			at := func(address netip.Addr, number int32) nft.Target {
				return nft.Target{Address: netip.AddrPortFrom(address, uint16(number)), Protocol: nft.ProtocolNumber(port.Protocol)}
			}
			all := endpoint.For(from, port)
			anywhere, local := all.Usable().Near(here).Addresses(), all.On(here.Node).Usable().Addresses()
			inner := &route{backends: anywhere, sticky: stickiness(spec)}
			if ptr.Deref(spec.InternalTrafficPolicy, "") == corev1.ServiceInternalTrafficPolicyLocal {
				inner.backends = local
			}
			rendered[frontend{Target: at(clusterIP, port.Port)}] = inner

			expose := func(addresses []netip.Addr, number int32, sources string) {
				for _, address := range addresses {
					if nft.FamilyOf(address) != family || number == 0 || cfg.ServiceCIDRs[served].Contains(address) {
						continue
					}
					rendered[frontend{Target: at(address, number)}] = &route{anywhere, inner.sticky, sources}
					if spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal && len(anywhere) > 0 {
						rendered[frontend{at(address, number), true}] = &route{local, inner.sticky, sources}
					}
				}
			}
			expose(cfg.NodeIPs, port.NodePort, "")
			expose(endpoint.Parse(spec.ExternalIPs...), port.Port, "")
			expose(balancerIPs(service), port.Port, sourceRanges(service))
		}
		for _, address := range balancerIPs(service) {
			if nft.FamilyOf(address) == family {
				rendered[frontend{Target: nft.Target{Address: netip.AddrPortFrom(address, 0)}}] = &route{}
			}
		}
	}
	return rendered
}

func stickiness(spec *corev1.ServiceSpec) int32 {
	if spec.SessionAffinity != corev1.ServiceAffinityClientIP {
		return 0
	}
	if c := spec.SessionAffinityConfig; c != nil && c.ClientIP != nil && c.ClientIP.TimeoutSeconds != nil {
		return *c.ClientIP.TimeoutSeconds
	}
	return corev1.DefaultClientIPServiceAffinitySeconds
}

// balancerIPs are the load balancer's addresses that reach a node unchanged.
func balancerIPs(service *corev1.Service) (addresses []netip.Addr) {
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		if ptr.Deref(ingress.IPMode, corev1.LoadBalancerIPModeVIP) == corev1.LoadBalancerIPModeVIP {
			addresses = append(addresses, endpoint.Parse(ingress.IP)...)
		}
	}
	return addresses
}

func sourceRanges(service *corev1.Service) string {
	if ranges := service.Spec.LoadBalancerSourceRanges; len(ranges) > 0 {
		return strings.Join(ranges, " ")
	}
	return strings.TrimSpace(strings.ReplaceAll(service.Annotations[corev1.AnnotationLoadBalancerSourceRangesKey], ",", " "))
}
