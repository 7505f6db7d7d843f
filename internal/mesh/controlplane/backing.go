package controlplane

import (
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/mesh/model"
	"cluster.local/proa/internal/network/endpoint"
)

// Slices lag behind pods. Meanwhile they list an address that its pod has lost, and
// that is nobody's or another pod's. To take their word would send a meshed pod's
// requests there, and in plaintext. So such an endpoint counts only for the pod that it names.

const sliceController = "endpointslice-controller.k8s.io"

// meant returns the pods that a Service's slices mean by each address. What people
// write may name a pod of another cluster, or another address of one, and is left out.
func meant(from []*discoveryv1.EndpointSlice) map[netip.Addr][]cache.ObjectName {
	pods := map[netip.Addr][]cache.ObjectName{}
	for _, slice := range from {
		if slice.Labels[discoveryv1.LabelManagedBy] != sliceController {
			continue
		}
		for _, e := range slice.Endpoints {
			if address, ok := endpoint.Address(e); ok && e.TargetRef != nil && e.TargetRef.Kind == "Pod" {
				pods[address] = append(pods[address], cache.NewObjectName(slice.Namespace, e.TargetRef.Name))
			}
		}
	}
	return pods
}

// backed returns the Services of an address, less those that mean only pods which do not have it.
func (d *derived) backed(address netip.Addr, has func(pod cache.ObjectName) bool) model.Membership {
	services := maps.Clone(d.memberships[address])
	for key := range services {
		if pods := d.meant[key][address]; len(pods) > 0 && !slices.ContainsFunc(pods, has) {
			delete(services, key)
		}
	}
	return services
}

// onHostNetwork tells whether a pod has its node's address, and so is no workload.
func (v *view) onHostNetwork(name cache.ObjectName) bool {
	pod, ok := cached[*corev1.Pod](v.pods, name)
	return ok && pod.Spec.HostNetwork
}
