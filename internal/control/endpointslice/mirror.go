package endpointslice

import (
	"context"
	"fmt"
	"hash/fnv"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/semantic"
)

const mirrorManager = "endpointslicemirroring-controller.k8s.io"

// NewMirror returns the controller that copies into slices the Endpoints that
// users write for Services without a selector.
func NewMirror(shared informers.SharedInformerFactory) (loop.Controller, error) {
	core, all := shared.Core().V1(), shared.Discovery().V1().EndpointSlices().Informer()
	services, endpoints := core.Services().Lister(), core.Endpoints().Lister()
	return loop.Controller{
		Name: "endpoint-slice-mirroring-controller",
		Watches: []loop.Watch{
			loop.On(core.Services().Informer(), loop.Self[*corev1.Service]),
			loop.On(core.Endpoints().Informer(), func(e *corev1.Endpoints) []loop.Key {
				if e.Labels[legacyManagerLabel] == legacyManager {
					return nil
				}
				return loop.Self(e)
			}),
			loop.On(all, serviceOf(mirrorManager)),
		},
		Plan: func(_ context.Context, pass loop.Pass) ([]loop.Action, error) {
			var want []*discoveryv1.EndpointSlice
			service, serviceErr := services.Services(pass.Key.Namespace).Get(pass.Key.Name)
			source, sourceErr := endpoints.Endpoints(pass.Key.Namespace).Get(pass.Key.Name)
			if serviceErr == nil && sourceErr == nil && len(service.Spec.Selector) == 0 && source.Labels[discoveryv1.LabelSkipMirror] != "true" {
				want = mirror(source)
			}
			return planMirror(want, slicesOf(all, pass.Key, mirrorManager)), nil
		},
	}, indexSlices(all)
}

func planMirror(want, have []*discoveryv1.EndpointSlice) (actions []loop.Action) {
	for _, slice := range want {
		i := slices.IndexFunc(have, func(old *discoveryv1.EndpointSlice) bool { return old.Name == slice.Name })
		if i < 0 {
			actions = append(actions, loop.Create(slice))
			continue
		}
		updated := have[i].DeepCopy()
		updated.Labels, updated.OwnerReferences, updated.Ports, updated.Endpoints = slice.Labels, slice.OwnerReferences, slice.Ports, slice.Endpoints
		if !semantic.Equal(updated, have[i]) {
			actions = append(actions, loop.Update(updated))
		}
		have = slices.Concat(have[:i], have[i+1:])
	}
	for _, slice := range have {
		if slice.DeletionTimestamp == nil {
			actions = append(actions, loop.Delete(slice))
		}
	}
	return actions
}

// mirror makes a slice of each subset and address family, named after both.
func mirror(source *corev1.Endpoints) (mirrored []*discoveryv1.EndpointSlice) {
	for n, subset := range source.Subsets {
		byFamily := map[discoveryv1.AddressType]*discoveryv1.EndpointSlice{}
		for i, a := range slices.Concat(subset.Addresses, subset.NotReadyAddresses) {
			family := discoveryv1.AddressTypeIPv4
			if ip, _ := netip.ParseAddr(a.IP); !ip.Is4() {
				family = discoveryv1.AddressTypeIPv6
			}
			if byFamily[family] == nil {
				byFamily[family] = newMirror(source, n, family)
				mirrored = append(mirrored, byFamily[family])
			}
			endpoint := discoveryv1.Endpoint{
				Addresses: []string{a.IP}, NodeName: a.NodeName, TargetRef: a.TargetRef,
				Conditions: discoveryv1.EndpointConditions{Ready: new(i < len(subset.Addresses))},
			}
			if a.Hostname != "" {
				endpoint.Hostname = &a.Hostname
			}
			if slice := byFamily[family]; len(slice.Endpoints) < mostLegacyAddresses {
				slice.Endpoints = append(slice.Endpoints, endpoint)
			}
		}
	}
	return mirrored
}

func newMirror(source *corev1.Endpoints, subset int, family discoveryv1.AddressType) *discoveryv1.EndpointSlice {
	hash := fnv.New32a()
	fmt.Fprint(hash, subset, family)
	slice := &discoveryv1.EndpointSlice{AddressType: family, ObjectMeta: metav1.ObjectMeta{
		Namespace: source.Namespace, Name: fmt.Sprintf("%s-%08x", source.Name, hash.Sum32()),
		Labels:          labels.Merge(source.Labels, labels.Set{discoveryv1.LabelServiceName: source.Name, discoveryv1.LabelManagedBy: mirrorManager}),
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(source, corev1.SchemeGroupVersion.WithKind("Endpoints"))},
	}}
	for _, port := range source.Subsets[subset].Ports {
		slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{Name: &port.Name, Port: &port.Port, Protocol: &port.Protocol, AppProtocol: port.AppProtocol})
	}
	return slice
}
