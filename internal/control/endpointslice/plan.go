package endpointslice

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/semantic"
)

const endpointsPerSlice = 100

func plan(service *corev1.Service, pods []*corev1.Pod, have []*discoveryv1.EndpointSlice, zones zoneOf) []loop.Action {
	have = slices.DeleteFunc(slices.Clone(have), func(slice *discoveryv1.EndpointSlice) bool { return slice.DeletionTimestamp != nil })
	slices.SortFunc(have, func(a, b *discoveryv1.EndpointSlice) int { return cmp.Compare(a.Name, b.Name) })
	var want []*discoveryv1.EndpointSlice
	for _, kind := range addressTypes(service) {
		want = append(want, distribute(service, kind, render(service, kind, pods, zones), have)...)
	}

	stored := map[string]*discoveryv1.EndpointSlice{}
	for _, slice := range have {
		stored[slice.Name] = slice
	}
	var creates, updates, deletes []loop.Action
	for _, slice := range want {
		if slice.Name == "" {
			creates = append(creates, loop.Create(slice))
		} else if !semantic.Equal(slice, stored[slice.Name]) {
			updates = append(updates, loop.Update(slice))
		}
		delete(stored, slice.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(stored)) {
		deletes = append(deletes, loop.Delete(stored[name]))
	}
	return slices.Concat(creates, updates, deletes)
}

// distribute packs the groups into slices, moving as little as it can. It uses
// the groups up.
func distribute(service *corev1.Service, kind discoveryv1.AddressType, groups map[string]*group, have []*discoveryv1.EndpointSlice) (want []*discoveryv1.EndpointSlice) {
	kept := map[string][]*discoveryv1.EndpointSlice{}
	var spare []*discoveryv1.EndpointSlice
	for _, slice := range have {
		if slice.AddressType != kind {
			continue
		}
		key, next := portsKey(slice.Ports), slice.DeepCopy()
		next.Endpoints = groups[key].takeListed(slice.Endpoints)
		if len(next.Endpoints) > 0 {
			kept[key] = append(kept[key], next)
		} else {
			spare = append(spare, next)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(groups)) {
		g, filled := groups[key], kept[key]
		for _, slice := range filled {
			g.fill(slice)
		}
		for len(g.endpoints) > 0 || len(filled) == 0 {
			slice := &discoveryv1.EndpointSlice{AddressType: kind}
			if len(spare) > 0 {
				slice, spare = spare[0], spare[1:]
			}
			g.fill(slice)
			filled = append(filled, slice)
		}
		want = append(want, filled...)
	}
	for _, slice := range want {
		label(slice, service)
	}
	return want
}

// takeListed removes and returns today's form of the listed endpoints.
func (g *group) takeListed(listed []discoveryv1.Endpoint) (taken []discoveryv1.Endpoint) {
	for _, old := range listed {
		if g == nil || old.TargetRef == nil {
			continue
		}
		if endpoint, ok := g.endpoints[old.TargetRef.Name]; ok {
			taken = append(taken, endpoint)
			delete(g.endpoints, old.TargetRef.Name)
		}
	}
	return taken
}

// fill moves endpoints into the slice until it is full.
func (g *group) fill(slice *discoveryv1.EndpointSlice) {
	slice.Ports = g.ports
	for _, name := range slices.Sorted(maps.Keys(g.endpoints)) {
		if len(slice.Endpoints) >= endpointsPerSlice {
			return
		}
		slice.Endpoints = append(slice.Endpoints, g.endpoints[name])
		delete(g.endpoints, name)
	}
}

func label(slice *discoveryv1.EndpointSlice, service *corev1.Service) {
	slice.Namespace, slice.GenerateName = service.Namespace, service.Name+"-"
	slice.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(service, corev1.SchemeGroupVersion.WithKind("Service"))}
	slice.Labels = labelsOf(service, labels.Set{discoveryv1.LabelServiceName: service.Name, discoveryv1.LabelManagedBy: manager})
}

func labelsOf(service *corev1.Service, more labels.Set) labels.Set {
	all := labels.Merge(service.Labels, more)
	if service.Spec.ClusterIP == corev1.ClusterIPNone {
		all[corev1.IsHeadlessService] = ""
	}
	return all
}
