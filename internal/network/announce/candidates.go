package announce

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/balancer"
	"cluster.local/proa/internal/network/endpoint"
)

// candidacy returns a node's standing for an address, and the links on which it
// stands. The empty name is the link that it would choose itself.
func candidacy(self string, record balancer.Record, service *corev1.Service, from []*discoveryv1.EndpointSlice, nodes []*corev1.Node) (s standing, links []string) {
	serving := map[string]bool{} // by node
	for _, port := range service.Spec.Ports {
		for _, e := range endpoint.For(endpoint.OfFamily(from, record.Address), port).Usable() {
			serving[ptr.Deref(e.NodeName, "")] = true
		}
	}
	// Each address ranks the nodes in its own order, which spreads the addresses.
	score := func(node string) uint64 {
		sum := sha256.Sum256([]byte(record.Address.String() + " " + node))
		return binary.BigEndian.Uint64(sum[:])
	}
	own := score(self)
	for _, node := range nodes {
		_, excluded := node.Labels[corev1.LabelNodeExcludeBalancers]
		idle := followsEndpoints(service) && !serving[node.Name]
		if excluded || idle || len(node.Spec.PodCIDRs) == 0 { // a simulated node has no range
			continue
		}
		if offered := linksOf(node, record.Announcements); node.Name == self {
			links = offered
		} else if len(offered) > 0 {
			theirs := score(node.Name)
			if s.rivals ^= theirs; theirs < own {
				s.rank++
			}
		}
	}
	return s, links
}

// followsEndpoints tells whether only a node with an endpoint may hold a Service's addresses.
func followsEndpoints(service *corev1.Service) bool {
	return service.Spec.Type == corev1.ServiceTypeLoadBalancer && service.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
}

func linksOf(node *corev1.Node, announcements []balancer.Announcement) (links []string) {
	for _, a := range announcements {
		switch {
		case len(a.NodeSelectors) > 0 && !balancer.Selects(a.NodeSelectors, node.Labels):
		case len(a.Interfaces) == 0:
			links = append(links, "")
		default:
			links = append(links, a.Interfaces...)
		}
	}
	slices.Sort(links)
	return slices.Compact(links)
}
