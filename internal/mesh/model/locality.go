package model

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/mesh/wire/workloadpb"
)

const distributionAnnotation = "networking.istio.io/traffic-distribution"

// A Locality is where a node stands.
type Locality struct{ Region, Zone string }

// LocalityOf reads a node's labels.
func LocalityOf(node *corev1.Node) Locality {
	return Locality{node.Labels[corev1.LabelTopologyRegion], node.Labels[corev1.LabelTopologyZone]}
}

func balancing(service *corev1.Service) *workloadpb.LoadBalancing {
	type scopes = []workloadpb.LoadBalancing_Scope
	const region, zone, node = workloadpb.LoadBalancing_REGION, workloadpb.LoadBalancing_ZONE, workloadpb.LoadBalancing_NODE
	if ptr.Deref(service.Spec.InternalTrafficPolicy, "") == corev1.ServiceInternalTrafficPolicyLocal {
		return &workloadpb.LoadBalancing{RoutingPreference: scopes{node}, Mode: workloadpb.LoadBalancing_STRICT}
	}
	switch cmp.Or(ptr.Deref(service.Spec.TrafficDistribution, ""), service.Annotations[distributionAnnotation]) {
	case "PreferClose", corev1.ServiceTrafficDistributionPreferSameZone:
		return &workloadpb.LoadBalancing{RoutingPreference: scopes{region, zone}, Mode: workloadpb.LoadBalancing_FAILOVER}
	case corev1.ServiceTrafficDistributionPreferSameNode:
		return &workloadpb.LoadBalancing{RoutingPreference: scopes{region, zone, node}, Mode: workloadpb.LoadBalancing_FAILOVER}
	}
	return nil
}
