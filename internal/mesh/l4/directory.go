package l4

import (
	"net/netip"
	"slices"

	"cluster.local/proa/internal/mesh/wire"
	"cluster.local/proa/internal/mesh/wire/securitypb"
	"cluster.local/proa/internal/mesh/wire/workloadpb"
	"cluster.local/proa/internal/mesh/xds"
)

// directory is what the control plane has said, indexed for connections.
type directory struct {
	addresses map[string]*workloadpb.Address
	workloads index[netip.Addr, *workloadpb.Workload]
	services  index[netip.Addr, *workloadpb.Service]
	named     index[serviceName, *workloadpb.Service] // the same Services
	backends  index[servicePort, backend]
	entries   index[netip.Addr, *workloadpb.Service]
	hosts     index[string, *workloadpb.Service]       // the same entries
	ranges    index[netip.Prefix, *workloadpb.Service] // those that they refuse

	policies map[string]*securitypb.Authorization
	ambient  index[string, *securitypb.Authorization] // those that need no mention, by namespace; "" is all
}

type serviceName struct{ namespace, name string }

type servicePort struct {
	service string // NAMESPACE/HOSTNAME
	port    uint16
}

type backend struct {
	workload *workloadpb.Workload
	address  netip.AddrPort
}

// An index lists values by key. An address can have two holders for a moment,
// as it passes from one to the other.
type index[K, V comparable] map[K][]V

// set adds or removes a value.
func (x index[K, V]) set(key K, value V, present bool) {
	if present {
		x[key] = append(x[key], value)
	} else if x[key] = slices.DeleteFunc(x[key], func(v V) bool { return v == value }); len(x[key]) == 0 {
		delete(x, key)
	}
}

func (x index[K, V]) latest(key K) (value V) {
	if values := x[key]; len(values) > 0 {
		return values[len(values)-1]
	}
	return value
}

func newDirectory() *directory {
	return &directory{
		addresses: map[string]*workloadpb.Address{},
		workloads: index[netip.Addr, *workloadpb.Workload]{},
		services:  index[netip.Addr, *workloadpb.Service]{},
		named:     index[serviceName, *workloadpb.Service]{},
		backends:  index[servicePort, backend]{},
		entries:   index[netip.Addr, *workloadpb.Service]{},
		hosts:     index[string, *workloadpb.Service]{},
		ranges:    index[netip.Prefix, *workloadpb.Service]{},
		policies:  map[string]*securitypb.Authorization{},
		ambient:   index[string, *securitypb.Authorization]{},
	}
}

func (d *directory) apply(change xds.Change) {
	for key, message := range change {
		switch key.Type {
		case wire.AddressType:
			address, _ := message.(*workloadpb.Address)
			replace(d.addresses, key.Name, address, d.indexAddress)
		case wire.AuthorizationType:
			policy, _ := message.(*securitypb.Authorization)
			replace(d.policies, key.Name, policy, d.indexPolicy)
		}
	}
}

// replace sets or removes a resource, and keeps its indexes true.
func replace[T any](resources map[string]*T, name string, resource *T, reindex func(resource *T, present bool)) {
	if old := resources[name]; old != nil {
		reindex(old, false)
		delete(resources, name)
	}
	if resource != nil {
		reindex(resource, true)
		resources[name] = resource
	}
}

func (d *directory) indexAddress(resource *workloadpb.Address, present bool) {
	services := d.services
	if service := resource.GetService(); service.GetEntry() != nil {
		services = d.entries
		d.hosts.set(service.Hostname, service, present)
		for _, text := range service.Entry.RefusedRanges {
			prefix, _ := netip.ParsePrefix(text) // an invalid one contains nothing
			d.ranges.set(prefix, service, present)
		}
	} else if len(service.GetAddresses()) > 0 {
		d.named.set(serviceName{service.Namespace, service.Name}, service, present)
	}
	for _, network := range resource.GetService().GetAddresses() {
		if address, ok := netip.AddrFromSlice(network.Address); ok {
			services.set(address, resource.GetService(), present)
		}
	}
	workload := resource.GetWorkload()
	for _, bytes := range workload.GetAddresses() {
		address, ok := netip.AddrFromSlice(bytes)
		if !ok {
			continue
		}
		d.workloads.set(address, workload, present)
		for service, list := range workload.Services {
			for _, port := range list.GetPorts() {
				d.backends.set(servicePort{service, uint16(port.ServicePort)}, backend{workload, netip.AddrPortFrom(address, uint16(port.TargetPort))}, present)
			}
		}
	}
}

func (d *directory) indexPolicy(policy *securitypb.Authorization, present bool) {
	switch policy.Scope {
	case securitypb.Scope_GLOBAL:
		d.ambient.set("", policy, present)
	case securitypb.Scope_NAMESPACE:
		d.ambient.set(policy.Namespace, policy, present)
	}
}

// policiesOf returns all that applies to a workload. One that is named but
// missing refuses everything.
func (d *directory) policiesOf(workload *workloadpb.Workload) []*securitypb.Authorization {
	policies := slices.Concat(d.ambient[""], d.ambient[workload.Namespace])
	for _, name := range workload.AuthorizationPolicies {
		policy := d.policies[name]
		if policy == nil {
			policy = &securitypb.Authorization{Namespace: workload.Namespace, Name: "(deleted)", Action: securitypb.Action_DENY, Rules: []*securitypb.Rule{{}}}
		}
		policies = append(policies, policy)
	}
	return policies
}
