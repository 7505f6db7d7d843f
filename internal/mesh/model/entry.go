package model

import (
	"fmt"
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cluster.local/proa/internal/mesh/istioroute"
	"cluster.local/proa/internal/mesh/waypoint"
	"cluster.local/proa/internal/mesh/wire/workloadpb"
)

// Entries are the ServiceEntries that node proxies must know: those that lead
// somewhere else than what was dialled, or through a waypoint, or nowhere.
type Entries struct {
	// Resources holds a Service for each of their hosts, by name.
	Resources map[string]*workloadpb.Service
	// Selecting holds the namespaces in which they depend on pods.
	Selecting map[string]bool
}

// EntryWarnings says what of a ServiceEntry has no effect.
func EntryWarnings(object *unstructured.Unstructured) (warnings []string) {
	var spec networking.ServiceEntry
	if err := istioroute.DecodeSpec(object, &spec); err != nil {
		return []string{fmt.Sprintf("spec is not understood (%v), so it has no effect", err)}
	}
	warn := func(holds bool, text string) {
		if holds {
			warnings = append(warnings, text)
		}
	}
	_, ranges := written4(&spec)
	warn(len(spec.Ports) == 0, "spec.ports is empty, so the entry has no effect, and nor has a policy on it")
	warn(!redirects(&spec) && object.GetLabels()[waypoint.UseLabel] == "",
		"unless its namespace has a waypoint, ambient pods reach these hosts as they would without the entry; only sidecars restrict egress")
	warn(slices.ContainsFunc(spec.Hosts, ofCluster), "spec.hosts: a name of the cluster's own has no effect")
	warn(len(ranges) > 0, "spec.addresses: a range has no effect, except that REGISTRY_ONLY admits it, and that it is refused if a policy guards the entry")
	warn(len(spec.SubjectAltNames) > 0, "spec.subjectAltNames are checked only where a DestinationRule originates TLS; other connections are refused")
	warn(slices.ContainsFunc(spec.Endpoints, hasInert), "spec.endpoints: "+inertFields)
	return warnings
}

// redirects reports whether an entry changes anything without a waypoint.
func redirects(spec *networking.ServiceEntry) bool {
	return spec.Resolution != networking.ServiceEntry_NONE && (len(spec.Endpoints) > 0 || spec.WorkloadSelector != nil || len(spec.Addresses) > 0 ||
		slices.ContainsFunc(spec.Ports, func(p *networking.ServicePort) bool { return p.GetTargetPort() != 0 }))
}

// NewEntries describes hosts, given the way to each ServiceEntry.
func NewEntries(hosts []*Host, passage func(entry metav1.Object) Passage, domain string) Entries {
	e := Entries{Resources: map[string]*workloadpb.Service{}, Selecting: map[string]bool{}}
	// A made-up address hides the real one, so every port of its host must be known.
	ways, captured := make([]Passage, len(hosts)), map[string]bool{}
	for i, h := range hosts {
		ways[i] = h.passage(passage)
		// Only a waypoint can tell which name under a wildcard is meant.
		nameless := strings.HasPrefix(h.Name, "*") && len(h.Spec.Endpoints) == 0 && h.Spec.WorkloadSelector == nil
		captured[h.key()] = captured[h.key()] || ways[i] != (Passage{}) || redirects(h.Spec) && !nameless
	}
	for i, h := range hosts {
		way, namespace := ways[i], h.Entry.GetNamespace()
		if !captured[h.key()] {
			continue
		}
		if h.Spec.WorkloadSelector != nil {
			e.Selecting[namespace] = true
		}
		service := &workloadpb.Service{
			Name: h.Entry.GetName(), Namespace: namespace, Hostname: h.Name, Entry: h.describe(), Waypoint: way.address(domain), Guarded: way.Guarded,
		}
		for _, address := range h.Addresses {
			service.Addresses = append(service.Addresses, &workloadpb.NetworkAddress{Address: address.AsSlice()})
		}
		if way.Guarded {
			_, service.Entry.RefusedRanges = written4(h.Spec)
		}
		e.Resources["ServiceEntry/"+h.key()+"/"+h.Entry.GetName()] = service
	}
	return e
}

// passage closes a host that keeps traffic from a younger entry's policy.
func (h *Host) passage(of func(entry metav1.Object) Passage) Passage {
	way := of(h.Entry)
	way.Guarded = way.Guarded || len(h.Spec.SubjectAltNames) > 0
	for _, shadow := range h.shadows {
		if lost := of(shadow); lost.targeted || lost.Guarded && lost.Waypoint != way.Waypoint {
			return Passage{Guarded: true}
		}
	}
	return way
}

func (h *Host) describe() *workloadpb.Entry {
	described := &workloadpb.Entry{ExportTo: h.Spec.ExportTo}
	for _, port := range h.Spec.Ports {
		reached := &workloadpb.EntryPort{Number: port.GetNumber()}
		for _, e := range h.Endpoints(port) {
			reached.Endpoints = append(reached.Endpoints, e.Address)
		}
		described.Ports = append(described.Ports, reached)
	}
	return described
}
