package model

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	networking "istio.io/api/networking/v1alpha3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"cluster.local/proa/internal/mesh/istioroute"
	"cluster.local/proa/internal/mesh/route"
)

// WorkloadEntries are the workloads that are not pods, by namespace.
type WorkloadEntries map[string][]*networking.WorkloadEntry

// ReadWorkloadEntries gives each entry its object's labels too.
func ReadWorkloadEntries(objects []*unstructured.Unstructured) WorkloadEntries {
	all := WorkloadEntries{}
	for _, object := range slices.SortedFunc(slices.Values(objects), olderFirst) {
		if spec := new(networking.WorkloadEntry); istioroute.DecodeSpec(object, spec) == nil && spec.Address != "" {
			spec.Labels = labels.Merge(spec.Labels, object.GetLabels())
			all[object.GetNamespace()] = append(all[object.GetNamespace()], spec)
		}
	}
	return all
}

func (all WorkloadEntries) selected(namespace string, selector labels.Set) []*networking.WorkloadEntry {
	return slices.DeleteFunc(slices.Clone(all[namespace]), func(e *networking.WorkloadEntry) bool {
		return !labels.ValidatedSetSelector(selector).Matches(labels.Set(e.Labels))
	})
}

// Behind returns those that a Service selects, if they have an IPv4 address.
func (all WorkloadEntries) Behind(service *corev1.Service, port corev1.ServicePort) (found []route.Endpoint) {
	if len(service.Spec.Selector) == 0 {
		return nil
	}
	for _, e := range all.selected(service.Namespace, service.Spec.Selector) {
		if address, err := netip.ParseAddr(e.Address); err == nil && address.Is4() && !address.IsLoopback() && !address.IsUnspecified() {
			number := cmp.Or(e.Ports[port.TargetPort.StrVal], e.Ports[port.Name], uint32(port.TargetPort.IntVal), uint32(port.Port))
			found = append(found, route.Endpoint{Address: netip.AddrPortFrom(address, uint16(number)).String(), Labels: e.Labels})
		}
	}
	return found
}

// WorkloadEntryWarnings says what of a WorkloadEntry has no effect.
func WorkloadEntryWarnings(object *unstructured.Unstructured) (warnings []string) {
	var spec networking.WorkloadEntry
	if err := istioroute.DecodeSpec(object, &spec); err != nil {
		return []string{fmt.Sprintf("spec is not understood (%v), so it has no effect", err)}
	}
	if address, _ := netip.ParseAddr(spec.Address); !address.Is4() {
		warnings = append(warnings, "spec.address is not of IPv4, so no Service selects it; a ServiceEntry can")
	}
	if hasInert(&spec) {
		warnings = append(warnings, "spec: "+inertFields)
	}
	return warnings
}

const inertFields = "weight, locality, network and serviceAccount have no effect, and what is not a pod is reached in plaintext"

func hasInert(e *networking.WorkloadEntry) bool {
	return e.GetWeight() > 0 || e.GetLocality()+e.GetNetwork()+e.GetServiceAccount() != ""
}
