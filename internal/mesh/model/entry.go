package model

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"net/netip"
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"cluster.local/proa/internal/mesh/waypoint"
	"cluster.local/proa/internal/mesh/wire/workloadpb"
	"cluster.local/proa/internal/network/endpoint"
)

// Entries are the ServiceEntries that lead somewhere else than what was dialled.
type Entries struct {
	// Resources holds a Service for each of their hosts, by name.
	Resources map[string]*workloadpb.Service
	// Selecting holds the namespaces in which they depend on pods.
	Selecting map[string]bool
	taken     map[netip.Addr]bool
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
	warn(!redirects(&spec), "meshed pods reach these hosts as they would without the entry; proa does not restrict egress, nor apply routes to it")
	warn(redirects(&spec) && slices.ContainsFunc(spec.Hosts, unanswerable), "spec.hosts: a wildcard, or a name of the cluster's own, has no effect")
	warn(len(endpoint.Parse(spec.Addresses...)) < len(spec.Addresses), "spec.addresses: a range has no effect")
	warn(len(spec.SubjectAltNames) > 0, "spec.subjectAltNames cannot be checked, so connections to the entry's address are refused")
	warn(object.GetLabels()[waypoint.UseLabel] != "", "label "+waypoint.UseLabel+": no waypoint serves a ServiceEntry")
	warn(slices.ContainsFunc(spec.Endpoints, hasInert), "spec.endpoints: "+inertFields)
	return warnings
}

func redirects(spec *networking.ServiceEntry) bool {
	return spec.Resolution != networking.ServiceEntry_NONE && (len(spec.Endpoints) > 0 || spec.WorkloadSelector != nil || len(spec.Addresses) > 0 ||
		slices.ContainsFunc(spec.Ports, func(p *networking.ServicePort) bool { return p.GetTargetPort() != 0 }))
}

func unanswerable(host string) bool {
	return strings.Contains(host, "*") || strings.Contains(host, ".svc.")
}

// NewEntries compiles all ServiceEntries. Of those in a namespace with the same host, the oldest counts.
func NewEntries(services, workloads []*unstructured.Unstructured, pods func(namespace string) []*corev1.Pod, policies *Policies) Entries {
	e := Entries{Resources: map[string]*workloadpb.Service{}, Selecting: map[string]bool{}, taken: map[netip.Addr]bool{}}
	for _, object := range slices.SortedFunc(slices.Values(services), olderFirst) {
		var spec networking.ServiceEntry
		err, namespace := decodeSpec(object, &spec), object.GetNamespace()
		// Even an entry that would change nothing gets an address then, at which it is refused.
		guarded := len(spec.SubjectAltNames) > 0 || policies.targeted[target{"ServiceEntry", namespace, object.GetName()}]
		if err != nil || !redirects(&spec) && !guarded {
			continue
		}
		if selector := spec.WorkloadSelector; selector != nil {
			e.Selecting[namespace] = true
			spec.Endpoints = selected(namespace, selector.Labels, workloads, pods(namespace))
		}
		for _, host := range spec.Hosts {
			if key := "ServiceEntry/" + namespace + "/" + host; e.Resources[key] == nil && !unanswerable(host) {
				e.Resources[key] = &workloadpb.Service{
					Name: object.GetName(), Namespace: namespace, Hostname: strings.ToLower(host), Addresses: e.addresses(key, &spec), Entry: entry(host, &spec),
					Guarded: guarded,
				}
			}
		}
	}
	return e
}

// addresses returns those that are written, or else one of 240.240.0.0/16, as Istio does.
func (e Entries) addresses(key string, spec *networking.ServiceEntry) (list []*workloadpb.NetworkAddress) {
	for _, address := range endpoint.Parse(spec.Addresses...) {
		if address.Is4() {
			list = append(list, &workloadpb.NetworkAddress{Address: address.AsSlice()})
		}
	}
	for n := crc32.ChecksumIEEE([]byte(key)); len(list) == 0 && len(e.taken) < 1<<16; n++ {
		if address := netip.AddrFrom4([4]byte{240, 240, byte(n >> 8), byte(n)}); !e.taken[address] {
			e.taken[address], list = true, []*workloadpb.NetworkAddress{{Address: address.AsSlice()}}
		}
	}
	return list
}

func entry(host string, spec *networking.ServiceEntry) *workloadpb.Entry {
	endpoints := spec.Endpoints
	if len(endpoints) == 0 && spec.WorkloadSelector == nil && spec.Resolution != networking.ServiceEntry_STATIC {
		endpoints = []*networking.WorkloadEntry{{Address: host}}
	}
	described := &workloadpb.Entry{ExportTo: spec.ExportTo}
	for _, port := range spec.Ports {
		reached := &workloadpb.EntryPort{Number: port.GetNumber()}
		for _, e := range endpoints {
			reached.Endpoints = append(reached.Endpoints, fmt.Sprintf("%s:%d", e.GetAddress(), cmp.Or(e.GetPorts()[port.GetName()], port.GetTargetPort(), port.GetNumber())))
		}
		slices.Sort(reached.Endpoints)
		described.Ports = append(described.Ports, reached)
	}
	return described
}

// selected returns the WorkloadEntries and the ready pods that have some labels.
func selected(namespace string, selector map[string]string, workloads []*unstructured.Unstructured, pods []*corev1.Pod) (found []*networking.WorkloadEntry) {
	for _, object := range workloads {
		spec := &networking.WorkloadEntry{}
		if object.GetNamespace() == namespace && decodeSpec(object, spec) == nil &&
			labels.ValidatedSetSelector(selector).Matches(labels.Merge(spec.Labels, object.GetLabels())) {
			found = append(found, spec)
		}
	}
	ready := func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue }
	for _, pod := range pods {
		if selects(selector, pod) && pod.DeletionTimestamp == nil && pod.Status.PodIP != "" && slices.ContainsFunc(pod.Status.Conditions, ready) {
			found = append(found, &networking.WorkloadEntry{Address: pod.Status.PodIP})
		}
	}
	return found
}

// WorkloadEntryWarnings says what of a WorkloadEntry has no effect.
func WorkloadEntryWarnings(object *unstructured.Unstructured) []string {
	var spec networking.WorkloadEntry
	if err := decodeSpec(object, &spec); err != nil {
		return []string{fmt.Sprintf("spec is not understood (%v), so it has no effect", err)}
	}
	if hasInert(&spec) {
		return []string{"spec: " + inertFields}
	}
	return nil
}

const inertFields = "weight, locality, network and serviceAccount have no effect, and what is not a pod is reached in plaintext"

func hasInert(e *networking.WorkloadEntry) bool {
	return e.GetWeight() > 0 || e.GetLocality()+e.GetNetwork()+e.GetServiceAccount() != ""
}
