package endpointslice

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/semantic"
)

const (
	legacyManagerLabel = "endpoints.kubernetes.io/managed-by"
	legacyManager      = "endpoint-controller"
	// mostLegacyAddresses is all that one Endpoints object may hold.
	mostLegacyAddresses = 1000
)

// NewLegacy returns the controller that keeps an Endpoints object for each
// Service with a selector, for the clients that know no slices.
func NewLegacy(shared informers.SharedInformerFactory) (loop.Controller, error) {
	core := shared.Core().V1()
	services, backends, endpoints := core.Services().Lister(), backendsIn(shared), core.Endpoints().Lister()
	return loop.Controller{
		Name: legacyManager,
		Watches: []loop.Watch{
			loop.On(core.Services().Informer(), loop.Self[*corev1.Service]),
			backends.watch(),
			loop.On(core.Endpoints().Informer(), loop.Self[*corev1.Endpoints]),
		},
		Plan: func(_ context.Context, pass loop.Pass) ([]loop.Action, error) {
			have, _ := endpoints.Endpoints(pass.Key.Namespace).Get(pass.Key.Name)
			service, err := services.Services(pass.Key.Namespace).Get(pass.Key.Name)
			if err != nil && have != nil && have.Labels[legacyManagerLabel] == legacyManager && have.DeletionTimestamp == nil {
				return []loop.Action{loop.Delete(have)}, nil
			}
			if err != nil || !selectsPods(service) || service.DeletionTimestamp != nil {
				return nil, nil
			}
			return planLegacy(service, backends.Selected(service), have), nil
		},
	}, backends.Index()
}

func planLegacy(service *corev1.Service, pods []*corev1.Pod, have *corev1.Endpoints) []loop.Action {
	want := &corev1.Endpoints{ObjectMeta: metav1.ObjectMeta{Namespace: service.Namespace, Name: service.Name}}
	if have != nil {
		want = have.DeepCopy()
	}
	want.Labels = labelsOf(service, labels.Set{legacyManagerLabel: legacyManager})
	var truncated bool
	want.Subsets, truncated = subsetsOf(render(service, addressTypes(service)[0], pods, func(string) string { return "" }))
	if delete(want.Annotations, corev1.EndpointsOverCapacity); truncated {
		metav1.SetMetaDataAnnotation(&want.ObjectMeta, corev1.EndpointsOverCapacity, "truncated")
	}
	switch {
	case have == nil:
		return []loop.Action{loop.Create(want)}
	case !semantic.Equal(want, have):
		return []loop.Action{loop.Update(want)}
	}
	return nil
}

func subsetsOf(groups map[string]*group) (subsets []corev1.EndpointSubset, truncated bool) {
	room := mostLegacyAddresses
	for _, key := range slices.Sorted(maps.Keys(groups)) {
		var subset corev1.EndpointSubset
		for _, port := range groups[key].ports {
			subset.Ports = append(subset.Ports, corev1.EndpointPort{Name: *port.Name, Port: *port.Port, Protocol: *port.Protocol, AppProtocol: port.AppProtocol})
		}
		for _, name := range slices.Sorted(maps.Keys(groups[key].endpoints)) {
			e := groups[key].endpoints[name]
			address := corev1.EndpointAddress{IP: e.Addresses[0], NodeName: e.NodeName, TargetRef: e.TargetRef}
			if e.Hostname != nil {
				address.Hostname = *e.Hostname
			}
			switch {
			case !*e.Conditions.Ready && *e.Conditions.Terminating:
			case room == 0:
				truncated = true
			case *e.Conditions.Ready:
				subset.Addresses, room = append(subset.Addresses, address), room-1
			default:
				subset.NotReadyAddresses, room = append(subset.NotReadyAddresses, address), room-1
			}
		}
		if len(subset.Addresses)+len(subset.NotReadyAddresses) > 0 {
			subsets = append(subsets, subset)
		}
	}
	return subsets, truncated
}
