package model

import (
	"fmt"
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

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
	if err := decodeSpec(object, &spec); err != nil {
		return []string{fmt.Sprintf("spec is not understood (%v), so it has no effect", err)}
	}
	warn := func(holds bool, text string) {
		if holds {
			warnings = append(warnings, text)
		}
	}
	_, ranges := written4(&spec)
	warn(!redirects(&spec) && object.GetLabels()[waypoint.UseLabel] == "",
		"unless its namespace has a waypoint, meshed pods reach these hosts as they would without the entry; proa does not restrict egress")
	warn(slices.ContainsFunc(spec.Hosts, ofCluster), "spec.hosts: a name of the cluster's own has no effect")
	warn(len(ranges) > 0, "spec.addresses: a range has no effect, except that it is refused if a policy guards the entry")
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
	for _, h := range hosts {
		way, namespace := passage(h.Entry), h.Entry.GetNamespace()
		way.Guarded = way.Guarded || len(h.Spec.SubjectAltNames) > 0
		// Only a waypoint can tell which name under a wildcard is meant.
		nameless := strings.HasPrefix(h.Name, "*") && len(h.Spec.Endpoints) == 0 && h.Spec.WorkloadSelector == nil
		if way == (Passage{}) && (nameless || !redirects(h.Spec)) {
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
		e.Resources[h.key()] = service
	}
	return e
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
