// Package loadbalancer gives each Service of type LoadBalancer an address from a
// pool: MetalLB's IPAddressPools or, while there is none, the built-in one.
// Package announce answers for those addresses on the nodes.
package loadbalancer

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/control/loop"
)

// New returns the controller, and the informers of its own, which the caller starts.
// It has one key, since any Service may wait for another's address. Beside a cloud's
// load balancer it serves only the Services that name its class.
func New(shared informers.SharedInformerFactory, client dynamic.Interface, builtIn []Range, cloud bool) (loop.Controller, dynamicinformer.DynamicSharedInformerFactory) {
	custom := dynamicinformer.NewFilteredDynamicSharedInformerFactory(client, 0, namespace, nil)
	services, addresses := shared.Core().V1().Services().Informer(), shared.Networking().V1().IPAddresses().Informer()
	namespaces := shared.Core().V1().Namespaces()
	pools, advertisements := custom.ForResource(poolResource).Informer(), custom.ForResource(advertisementResource).Informer()
	return loop.Controller{
		Name: "load-balancer",
		Watches: []loop.Watch{
			loop.On(services, func(service *corev1.Service) []loop.Key {
				if service.Spec.Type != corev1.ServiceTypeLoadBalancer {
					return nil
				}
				return everything(service)
			}),
			loop.On(addresses, everything[*networkingv1.IPAddress]),
			loop.On(namespaces.Informer(), everything[*corev1.Namespace]),
			loop.On(pools, everything[*unstructured.Unstructured]),
			loop.On(advertisements, everything[*unstructured.Unstructured]),
		},
		Plan: func(context.Context, loop.Pass) ([]loop.Action, error) {
			w := world{
				cloud:     cloud,
				services:  slices.DeleteFunc(oldestFirst[*corev1.Service](services), func(s *corev1.Service) bool { return s.Spec.Type != corev1.ServiceTypeLoadBalancer }),
				addresses: oldestFirst[*networkingv1.IPAddress](addresses),
				pools:     ranked(decode[pool](pools), builtIn), advertisements: decode[advertisement](advertisements),
				namespaces: func(name string) labels.Set {
					if found, err := namespaces.Lister().Get(name); err == nil {
						return found.Labels
					}
					return nil
				},
			}
			return w.plan(), nil
		},
	}, custom
}

func everything[T loop.Object](T) []loop.Key { return []loop.Key{{Name: "addresses"}} }

func oldestFirst[T metav1.Object](informer cache.SharedIndexInformer) (objects []T) {
	for _, object := range informer.GetStore().List() {
		objects = append(objects, object.(T))
	}
	slices.SortFunc(objects, func(a, b T) int {
		return cmp.Or(a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time), cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	return objects
}

// decode passes over what the schema should have refused.
func decode[T pool | advertisement](informer cache.SharedIndexInformer) (decoded []*T) {
	for _, object := range oldestFirst[*unstructured.Unstructured](informer) {
		data, err := object.MarshalJSON()
		if into := new(T); err == nil && json.Unmarshal(data, into) == nil {
			decoded = append(decoded, into)
		}
	}
	return decoded
}

// ranked adds the built-in pool, whose addresses stay with those who have them
// when other pools take its place.
func ranked(pools []*pool, builtIn []Range) []*pool {
	for _, p := range pools {
		p.ranges, _ = ParseRanges(p.Spec.Addresses) // its writer was warned
	}
	slices.SortStableFunc(pools, func(a, b *pool) int { return cmp.Compare(a.rank(), b.rank()) })
	last := &pool{ranges: builtIn}
	last.Spec.AutoAssign = len(pools) == 0
	return append(pools, last)
}
