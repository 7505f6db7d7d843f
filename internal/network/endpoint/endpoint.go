// Package endpoint answers where a Service's traffic goes, so that the kernel's
// rules, DNS and the mesh all give the same answer.
package endpoint

import (
	"cmp"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
)

const byService = "endpoint.service"

// Slices finds the EndpointSlices of a Service in the shared cache.
type Slices struct {
	Informer cache.SharedIndexInformer
}

// NewSlices registers the informer and its index, unless an earlier call has.
func NewSlices(factory informers.SharedInformerFactory) Slices {
	informer := factory.Discovery().V1().EndpointSlices().Informer()
	// This fails only if the index is there already or the informer has stopped.
	_ = informer.AddIndexers(cache.Indexers{byService: func(object any) ([]string, error) {
		return []string{ServiceOf(object.(*discoveryv1.EndpointSlice)).String()}, nil
	}})
	return Slices{informer}
}

// ServiceOf names the Service that a slice belongs to.
func ServiceOf(slice *discoveryv1.EndpointSlice) cache.ObjectName {
	return cache.NewObjectName(slice.Namespace, slice.Labels[discoveryv1.LabelServiceName])
}

// Of returns a Service's slices of IP addresses, which the caller must not change.
func (s Slices) Of(service cache.ObjectName) []*discoveryv1.EndpointSlice {
	objects, _ := s.Informer.GetIndexer().ByIndex(byService, service.String()) // NewSlices added the index
	var found []*discoveryv1.EndpointSlice
	for _, object := range objects {
		if slice := object.(*discoveryv1.EndpointSlice); slice.AddressType != discoveryv1.AddressTypeFQDN {
			found = append(found, slice)
		}
	}
	return found
}

// Ready reports whether an endpoint takes new connections. Unknown counts as ready.
func Ready(e discoveryv1.Endpoint) bool { return ptr.Deref(e.Conditions.Ready, true) }

// Address returns an endpoint's address, if it has a usable one.
func Address(e discoveryv1.Endpoint) (netip.Addr, bool) {
	if len(e.Addresses) == 0 {
		return netip.Addr{}, false
	}
	address, err := netip.ParseAddr(e.Addresses[0])
	return address, err == nil
}

// Protocol returns a Service port's protocol, which is TCP unless stated.
func Protocol(port corev1.ServicePort) corev1.Protocol {
	return cmp.Or(port.Protocol, corev1.ProtocolTCP)
}

// TargetPort returns the port at which a slice's endpoints serve a Service port.
func TargetPort(slice *discoveryv1.EndpointSlice, port corev1.ServicePort) (uint16, bool) {
	for _, p := range slice.Ports {
		if p.Port != nil && ptr.Deref(p.Name, "") == port.Name && ptr.Deref(p.Protocol, corev1.ProtocolTCP) == Protocol(port) {
			return uint16(*p.Port), true
		}
	}
	return 0, false
}

// OfFamily keeps the slices whose addresses are of the same family as like.
func OfFamily(from []*discoveryv1.EndpointSlice, like netip.Addr) []*discoveryv1.EndpointSlice {
	return slices.DeleteFunc(slices.Clone(from), func(slice *discoveryv1.EndpointSlice) bool {
		return (slice.AddressType == discoveryv1.AddressTypeIPv6) != like.Is6()
	})
}

// ClusterIPs returns a Service's addresses, the primary one first.
func ClusterIPs(service *corev1.Service) []netip.Addr {
	if len(service.Spec.ClusterIPs) == 0 {
		return Parse(service.Spec.ClusterIP)
	}
	return Parse(service.Spec.ClusterIPs...)
}

// Parse returns those of the texts that are addresses.
func Parse(texts ...string) (addresses []netip.Addr) {
	for _, text := range texts {
		if address, err := netip.ParseAddr(text); err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}
