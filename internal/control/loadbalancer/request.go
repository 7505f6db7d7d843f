package loadbalancer

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// Class is the loadBalancerClass that names this load balancer. It also serves
// the Services that name none.
const Class = "proa/l2"

func ours(service *corev1.Service) bool {
	return service != nil && service.Spec.Type == corev1.ServiceTypeLoadBalancer && ptr.Deref(service.Spec.LoadBalancerClass, Class) == Class
}

// annotation reads one of MetalLB's, under its present or its older name.
func annotation(service *corev1.Service, name string) string {
	return cmp.Or(service.Annotations["metallb.io/"+name], service.Annotations["metallb.universe.tf/"+name])
}

// requested returns the address of a family that the Service asks for, if any.
func requested(service *corev1.Service, family corev1.IPFamily) (found netip.Addr, err error) {
	asked := cmp.Or(annotation(service, "loadBalancerIPs"), service.Spec.LoadBalancerIP)
	for text := range strings.FieldsSeq(strings.ReplaceAll(asked, ",", " ")) {
		address, err := netip.ParseAddr(text)
		if err != nil {
			return found, fmt.Errorf("the Service asks for %q, which is not an address", text)
		}
		if familyOf(address) == family {
			found = address
		}
	}
	if asked != "" && !found.IsValid() && len(service.Spec.IPFamilies) == 1 {
		return found, fmt.Errorf("the Service asks for %q, but its family is %s", asked, family)
	}
	return found, nil
}
