package kinds

import (
	"cmp"
	"net"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"cluster.local/proa/internal/api/check"
)

// The Endpoints kind is deprecated, and still read by many clients.
type (
	endpointsObject = corev1.Endpoints
	endpointSubset  = corev1.EndpointSubset
	endpointAddress = corev1.EndpointAddress
)

func endpoints() row {
	return kind[*endpointsObject]{
		Plural: "endpoints", Short: []string{"ep"}, CreateOnUpdate: true,
		Default: func(e *endpointsObject) {
			for _, subset := range e.Subsets {
				for i := range subset.Ports {
					subset.Ports[i].Protocol = cmp.Or(subset.Ports[i].Protocol, corev1.ProtocolTCP)
				}
			}
		},
		Validate: func(f check.Field, e *endpointsObject) {
			for i, subset := range e.Subsets {
				validateSubset(f.At("subsets").Index(i), subset)
			}
		},
		Columns: columns(text("Endpoints", describeEndpoints)),
	}
}

func validateSubset(f check.Field, subset endpointSubset) {
	if len(subset.Addresses)+len(subset.NotReadyAddresses) == 0 {
		f.Required("must specify `addresses` or `notReadyAddresses`")
	}
	for list, addresses := range map[string][]endpointAddress{"addresses": subset.Addresses, "notReadyAddresses": subset.NotReadyAddresses} {
		for i, address := range addresses {
			at := f.At(list).Index(i)
			validateRoutable(at.At("ip"), address.IP)
			at.At("hostname").May(address.Hostname, check.DNSLabel)
			if address.NodeName != nil {
				at.At("nodeName").Is(*address.NodeName, check.DNSSubdomain)
			}
		}
	}
	for i, port := range subset.Ports {
		at := f.At("ports").Index(i)
		if len(subset.Ports) > 1 {
			at.At("name").Present(port.Name)
		}
		at.At("name").May(port.Name, check.DNSLabel)
		at.At("port").Port(port.Port)
		at.At("protocol").Protocol(port.Protocol)
	}
}

func describeEndpoints(e *endpointsObject) string {
	var targets []string
	for _, subset := range e.Subsets {
		for _, address := range subset.Addresses {
			if len(subset.Ports) == 0 {
				targets = append(targets, address.IP)
			}
			for _, port := range subset.Ports {
				targets = append(targets, net.JoinHostPort(address.IP, strconv.Itoa(int(port.Port))))
			}
		}
	}
	return orNone(abridge(targets))
}
