package announce

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"cluster.local/proa/internal/balancer"
	"cluster.local/proa/internal/network/endpoint"
)

// candidacy returns a node's standing for an address, and the links on which it
// stands. The empty name is the link that it would choose itself.
func candidacy(self string, record balancer.Record, service *corev1.Service, from []*discoveryv1.EndpointSlice, nodes []*corev1.Node) (s standing, links []string) {
	var serving endpoint.Candidates
	for _, port := range service.Spec.Ports {
		serving = append(serving, endpoint.For(endpoint.OfFamily(from, record.Address), port).Usable()...)
	}
	// Each address ranks the nodes in its own order, which spreads the addresses.
	score := func(node string) uint64 {
		sum := sha256.Sum256([]byte(record.Address.String() + " " + node))
		return binary.BigEndian.Uint64(sum[:])
	}
	for _, node := range nodes {
		_, excluded := node.Labels[corev1.LabelNodeExcludeBalancers]
		idle := service.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal && len(serving.On(node.Name)) == 0
		if excluded || idle || len(node.Spec.PodCIDRs) == 0 { // a simulated node has no range
			continue
		}
		if offered := linksOf(node, record.Announcements); node.Name == self {
			links = offered
		} else if len(offered) > 0 {
			if s.rivals ^= score(node.Name); score(node.Name) < score(self) {
				s.rank++
			}
		}
	}
	return s, links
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
