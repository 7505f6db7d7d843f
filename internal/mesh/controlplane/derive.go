package controlplane

import (
	"maps"
	"net/netip"
	"slices"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/control/bynode"
	"cluster.local/proa/internal/mesh/istioroute"
	"cluster.local/proa/internal/mesh/model"
	"cluster.local/proa/internal/mesh/waypoint"
	"cluster.local/proa/internal/mesh/wire"
	"cluster.local/proa/internal/mesh/wire/workloadpb"
	"cluster.local/proa/internal/mesh/xds"
	"cluster.local/proa/internal/network/endpoint"
)

// derived holds the intermediate results that let a change be worked out alone.
type derived struct {
	domain      string
	policies    *model.Policies
	compiled    sets.Set[*unstructured.Unstructured] // what policies was made from
	meshConfig  string                               // likewise
	mesh        istioroute.MeshConfig
	others      model.WorkloadEntries
	entries     model.Entries
	backends    map[string]map[netip.Addr]*workloadpb.PortList
	meant       map[string]map[netip.Addr][]cache.ObjectName
	memberships map[netip.Addr]model.Membership   // backends, the other way round
	fronts      map[string]map[string]model.Front // by namespace and name
}

func newDerived(domain string) derived {
	return derived{domain: domain, backends: map[string]map[netip.Addr]*workloadpb.PortList{}, meant: map[string]map[netip.Addr][]cache.ObjectName{},
		memberships: map[netip.Addr]model.Membership{}, fronts: map[string]map[string]model.Front{}}
}

// derive returns the resources that depend on the inputs. Services decide what
// addresses back them, and both that and the policies go into pods.
func (v *view) derive(inputs []input) xds.Change {
	change := xds.Change{}
	pods, services, addresses := sets.New[cache.ObjectName](), sets.New[cache.ObjectName](), sets.New[netip.Addr]()
	everything, entries := false, false
	for _, in := range inputs {
		switch {
		case in.pod.Name != "":
			pods.Insert(in.pod)
			entries = entries || v.derived.entries.Selecting[in.pod.Namespace]
		case in.entries:
			entries = true
		case in.service.Name != "":
			services.Insert(in.service)
		case in.address != "":
			addresses.Insert(endpoint.Parse(in.address)...)
		case in.node != "":
			pods.Insert(names(bynode.Pods(v.pods, in.node))...)
		case in.trust:
			v.deriveTrust(change)
		case in.everything, v.derivePolicies(change):
			everything = true
		}
	}
	if everything || entries {
		v.deriveEntries(change)
	}
	if everything {
		pods.Insert(names(typed[*corev1.Pod](v.pods.GetStore().List()))...)
		services.Insert(names(typed[*corev1.Service](v.services.GetStore().List()))...)
	}
	refronted := sets.New[string]()
	for name := range services {
		if v.deriveFront(name) {
			refronted.Insert(name.Namespace)
		}
		addresses.Insert(v.deriveService(name, change)...)
	}
	for namespace := range refronted {
		pods.Insert(names(indexed[*corev1.Pod](v.pods, cache.NamespaceIndex, namespace))...)
	}
	for address := range addresses {
		pods.Insert(v.deriveAddress(address, change)...)
	}
	for name := range pods {
		v.derivePod(name, change)
	}
	return change
}

func names[T metav1.Object](objects []T) (list []cache.ObjectName) {
	for _, object := range objects {
		list = append(list, cache.MetaObjectToName(object))
	}
	return list
}

func addressKey(name string) xds.Key { return xds.Key{Type: wire.AddressType, Name: name} }

func workloadResource(workload *workloadpb.Workload) *workloadpb.Address {
	return &workloadpb.Address{Type: &workloadpb.Address_Workload{Workload: workload}}
}

func (v *view) derivePolicies(change xds.Change) (changed bool) {
	d := &v.derived
	authorizations, authentications, requests, telemetries := v.authorizations.all(), v.authentications.all(), v.requests.all(), v.telemetries.all()
	current, meshConfig := sets.New(slices.Concat(authorizations, authentications, requests, telemetries)...), v.meshConfig()
	if d.policies != nil {
		if current.Equal(d.compiled) && meshConfig == d.meshConfig {
			return false
		}
		for name := range d.policies.Resources {
			change[xds.Key{Type: wire.AuthorizationType, Name: name}] = nil
		}
	}
	if meshConfig != d.meshConfig { // the trust domain changes together with the workloads and policies that name it
		if d.mesh = istioroute.ParseMeshConfig(meshConfig); d.mesh.Invalid != nil {
			v.log.Error("the ConfigMap istio-system/istio is not used", "err", d.mesh.Invalid)
		}
		v.deriveTrust(change)
	}
	d.compiled, d.meshConfig = current, meshConfig
	d.policies = model.NewPolicies(model.Written{Authorizations: authorizations, Peers: authentications, Requests: requests, Telemetries: telemetries, MeshConfig: meshConfig}, d.domain)
	for name, policy := range d.policies.Resources {
		change[xds.Key{Type: wire.AuthorizationType, Name: name}] = policy
	}
	return true
}

func (v *view) deriveEntries(change xds.Change) {
	for name := range v.derived.entries.Resources {
		change[addressKey(name)] = nil
	}

	pods := func(namespace string) []*corev1.Pod {
		return indexed[*corev1.Pod](v.pods, cache.NamespaceIndex, namespace)
	}
	v.derived.others = model.ReadWorkloadEntries(v.workloadEntries.all())
	hosts := model.Hosts(v.serviceEntries.all(), v.derived.others, pods)
	v.derived.entries = model.NewEntries(hosts, func(entry metav1.Object) model.Passage { return v.passage(entry, waypoint.Service) }, v.derived.domain)
	for name, service := range v.derived.entries.Resources {
		change[addressKey(name)] = &workloadpb.Address{Type: &workloadpb.Address_Service{Service: service}}
	}
}

func (v *view) passage(object metav1.Object, traffic waypoint.Traffic) model.Passage {
	namespace, _ := cached[*corev1.Namespace](v.namespaces, cache.ObjectName{Name: object.GetNamespace()})
	return v.derived.policies.Passage(object, namespace, traffic, func(name types.NamespacedName) *corev1.Service {
		service, _ := cached[*corev1.Service](v.services, cache.NamespacedNameAsObjectName(name))
		return service
	})
}

// deriveFront notes the way to a Service, and reports whether that may matter to its pods.
func (v *view) deriveFront(name cache.ObjectName) (changed bool) {
	fronts := v.derived.fronts
	var front model.Front
	if service, ok := cached[*corev1.Service](v.services, name); ok {
		if way := v.passage(service, waypoint.Service); way != (model.Passage{}) {
			front = model.Front{Service: service, Passage: way}
		}
	}
	if fronts[name.Namespace][name.Name] == front {
		return false
	}
	if fronts[name.Namespace] == nil {
		fronts[name.Namespace] = map[string]model.Front{}
	}
	if fronts[name.Namespace][name.Name] = front; front.Service == nil {
		delete(fronts[name.Namespace], name.Name)
	}
	if len(fronts[name.Namespace]) == 0 {
		delete(fronts, name.Namespace)
	}
	return true
}

// deriveService returns the addresses whose part in the Service has changed.
func (v *view) deriveService(name cache.ObjectName, change xds.Change) (moved []netip.Addr) {
	d := &v.derived
	key := model.ServiceKey(name.Namespace, name.Name, d.domain)
	before, meantBefore := d.backends[key], d.meant[key]
	change[addressKey(key)] = nil
	delete(d.backends, key)
	delete(d.meant, key)
	if service, ok := cached[*corev1.Service](v.services, name); ok {
		change[addressKey(key)] = &workloadpb.Address{Type: &workloadpb.Address_Service{Service: model.Service(service, d.fronts[name.Namespace][name.Name].Passage, d.domain)}}
		from := v.slices.Of(name)
		d.backends[key], d.meant[key] = model.Backends(service, from, d.others), meant(from)
	}
	after := d.backends[key]
	for _, address := range slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after)) {
		if !proto.Equal(d.memberships[address][key], after[address]) || !slices.Equal(meantBefore[address], d.meant[key][address]) {
			d.setMembership(address, key, after[address])
			moved = append(moved, address)
		}
	}
	return moved
}

func (d *derived) setMembership(address netip.Addr, service string, ports *workloadpb.PortList) {
	if d.memberships[address] == nil {
		d.memberships[address] = model.Membership{}
	}
	if d.memberships[address][service] = ports; ports == nil {
		delete(d.memberships[address], service)
	}
	if len(d.memberships[address]) == 0 {
		delete(d.memberships, address)
	}
}

// deriveAddress describes a backend that no pod accounts for, or returns the
// pods that do.
func (v *view) deriveAddress(address netip.Addr, change xds.Change) (holders []cache.ObjectName) {
	for _, pod := range indexed[*corev1.Pod](v.pods, byAddress, address.String()) {
		holders = append(holders, cache.MetaObjectToName(pod))
	}
	bare := model.BareEndpoint(address, v.derived.backed(address, v.onHostNetwork))
	if change[addressKey(bare.Uid)] = nil; len(holders) == 0 && len(bare.Services) > 0 {
		change[addressKey(bare.Uid)] = workloadResource(bare)
	}
	return holders
}

func (v *view) derivePod(name cache.ObjectName, change xds.Change) {
	key := addressKey(wire.WorkloadName(name.Namespace, name.Name))
	change[key] = nil
	if pod, ok := cached[*corev1.Pod](v.pods, name); ok && model.IsWorkload(pod) {
		address, _ := netip.ParseAddr(pod.Status.PodIP) // without one it backs nothing
		services := v.derived.backed(address, func(meant cache.ObjectName) bool { return meant == name })
		around := model.Surroundings{Services: services, Passage: v.passage(pod, waypoint.Workload), Fronts: v.derived.fronts[pod.Namespace]}
		if node, ok := cached[*corev1.Node](v.nodes, cache.ObjectName{Name: pod.Spec.NodeName}); ok {
			around.Locality = model.LocalityOf(node)
		}
		change[key] = workloadResource(model.Workload(pod, around, v.derived.policies))
	}
}
