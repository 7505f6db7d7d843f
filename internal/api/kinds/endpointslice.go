package kinds

import (
	"cmp"
	"net/netip"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/api/check"
)

func endpointSlices() row {
	return kind[*discoveryv1.EndpointSlice]{
		Plural:     "endpointslices",
		Generation: func(s *discoveryv1.EndpointSlice) any { return []any{s.Labels, s.Endpoints, s.Ports} },
		Default: func(s *discoveryv1.EndpointSlice) {
			for i := range s.Ports {
				port := &s.Ports[i]
				port.Name, port.Protocol = cmp.Or(port.Name, new("")), cmp.Or(port.Protocol, new(corev1.ProtocolTCP))
			}
		},
		Validate: validateEndpointSlice,
		ValidateUpdate: func(f check.Field, s, old *discoveryv1.EndpointSlice) {
			check.Immutable(f.At("addressType"), s.AddressType, old.AddressType)
		},
		Columns: columns(
			text("AddressType", func(s *discoveryv1.EndpointSlice) string { return string(s.AddressType) }),
			text("Ports", slicePorts), text("Endpoints", sliceAddresses)),
	}
}

func validateEndpointSlice(f check.Field, s *discoveryv1.EndpointSlice) {
	check.OneOf(f.At("addressType"), s.AddressType, discoveryv1.AddressTypeFQDN, discoveryv1.AddressTypeIPv4, discoveryv1.AddressTypeIPv6)
	f.At("endpoints").MaxItems(len(s.Endpoints), 1000)
	for i, endpoint := range s.Endpoints {
		at := f.At("endpoints").Index(i)
		if len(endpoint.Addresses) == 0 {
			at.At("addresses").Required("must contain at least 1 address")
		}
		at.At("addresses").MaxItems(len(endpoint.Addresses), 100)
		for j, address := range endpoint.Addresses {
			validateSliceAddress(at.At("addresses").Index(j), address, s.AddressType)
		}
		if endpoint.NodeName != nil {
			at.At("nodeName").Is(*endpoint.NodeName, check.DNSSubdomain)
		}
		if endpoint.Hints != nil {
			validateHints(at.At("hints"), endpoint.Hints)
		}
		if endpoint.Hostname != nil {
			at.At("hostname").Is(*endpoint.Hostname, check.DNSLabel)
		}
	}
	f.At("ports").MaxItems(len(s.Ports), 20000)
	names := check.Seen[string]{}
	for i, port := range s.Ports {
		at := f.At("ports").Index(i)
		at.At("name").May(ptr.Deref(port.Name, ""), check.DNSLabel)
		names.Once(at.At("name"), ptr.Deref(port.Name, ""))
		at.At("protocol").Protocol(ptr.Deref(port.Protocol, ""))
		check.Between(at.At("port"), port.Port, 0, 65535)
		if port.AppProtocol != nil {
			at.At("appProtocol").Is(*port.AppProtocol, check.QualifiedName)
		}
	}
}

func validateHints(f check.Field, hints *discoveryv1.EndpointHints) {
	zones, nodes := check.Seen[string]{}, check.Seen[string]{}
	for at, zone := range check.AtMost(f.At("forZones"), hints.ForZones, 8) {
		at.At("name").Is(zone.Name, check.LabelValue)
		zones.Once(at.At("name"), zone.Name)
	}
	for at, node := range check.AtMost(f.At("forNodes"), hints.ForNodes, 8) {
		at.At("name").Is(node.Name, check.DNSSubdomain)
		nodes.Once(at.At("name"), node.Name)
	}
}

func validateSliceAddress(f check.Field, address string, addressType discoveryv1.AddressType) {
	switch addressType {
	case discoveryv1.AddressTypeFQDN:
		f.Add(validation.IsFullyQualifiedDomainName(f.Path(), address)...)
	case discoveryv1.AddressTypeIPv4, discoveryv1.AddressTypeIPv6:
		validateRoutable(f, address)
		if ip, err := netip.ParseAddr(address); err == nil && ip.Is4() != (addressType == discoveryv1.AddressTypeIPv4) {
			f.Invalid(address, "must be an "+string(addressType)+" address")
		}
	}
}

func slicePorts(s *discoveryv1.EndpointSlice) string {
	var ports []string
	for _, port := range s.Ports {
		if port.Port != nil {
			ports = append(ports, strconv.Itoa(int(*port.Port)))
		} else {
			ports = append(ports, cmp.Or(ptr.Deref(port.Name, ""), "*"))
		}
	}
	return cmp.Or(abridge(ports), unset)
}

func sliceAddresses(s *discoveryv1.EndpointSlice) string {
	var addresses []string
	for _, endpoint := range s.Endpoints {
		addresses = append(addresses, endpoint.Addresses...)
	}
	return cmp.Or(abridge(addresses), unset)
}
