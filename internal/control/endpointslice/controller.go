// Package endpointslice lists the pods behind each Service in EndpointSlices,
// and translates between those and the older Endpoints.
//
// An endpoint stays in the slice that it is in, so one pod's change rewrites
// one slice. New slices are stored before old ones shrink or go, so a reader
// never misses an endpoint that is only moving.
package endpointslice

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"
	discoverylisters "k8s.io/client-go/listers/discovery/v1"

	"cluster.local/proa/internal/control/loop"
)

// manager is upstream's name, which clients use to tell these slices from others.
const manager = "endpointslice-controller.k8s.io"

// New returns the controller.
func New(shared informers.SharedInformerFactory) loop.Controller {
	core, slices := shared.Core().V1(), shared.Discovery().V1().EndpointSlices()
	services, pods, sliceLister := core.Services().Lister(), core.Pods().Lister(), slices.Lister()
	nodes := core.Nodes().Lister()
	zones := func(name string) string {
		if node, err := nodes.Get(name); err == nil {
			return node.Labels[corev1.LabelTopologyZone]
		}
		return ""
	}
	return loop.Controller{
		Name: "endpoint-slice-controller",
		Watches: []loop.Watch{
			loop.On(core.Services().Informer(), loop.Self[*corev1.Service]),
			loop.On(core.Pods().Informer(), func(pod *corev1.Pod) []loop.Key { return selecting(services, pod) }),
			loop.On(slices.Informer(), serviceOf(manager)),
			loop.OnEach(core.Nodes().Informer(), func(before, after *corev1.Node) (keys []loop.Key) {
				if before == nil || after == nil || before.Labels[corev1.LabelTopologyZone] == after.Labels[corev1.LabelTopologyZone] {
					return nil
				}
				all, _ := services.List(labels.Everything())
				for _, service := range all {
					keys = append(keys, loop.Self(service)...)
				}
				return keys
			}),
		},
		Plan: func(_ context.Context, pass loop.Pass) ([]loop.Action, error) {
			service, err := services.Services(pass.Key.Namespace).Get(pass.Key.Name)
			if err != nil || service.DeletionTimestamp != nil {
				return nil, nil // garbage collection takes its slices
			}
			have, err := slicesOf(sliceLister, pass.Key, manager)
			if err != nil {
				return nil, err
			}
			selected, err := pods.Pods(service.Namespace).List(selectorOf(service))
			return plan(service, selected, have, zones), err
		},
	}
}

// serviceOf returns the key function for the slices of one manager.
func serviceOf(manager string) func(*discoveryv1.EndpointSlice) []loop.Key {
	return func(slice *discoveryv1.EndpointSlice) []loop.Key {
		if slice.Labels[discoveryv1.LabelManagedBy] != manager {
			return nil
		}
		return []loop.Key{{Namespace: slice.Namespace, Name: slice.Labels[discoveryv1.LabelServiceName]}}
	}
}

func slicesOf(lister discoverylisters.EndpointSliceLister, service loop.Key, manager string) ([]*discoveryv1.EndpointSlice, error) {
	return lister.EndpointSlices(service.Namespace).List(labels.SelectorFromValidatedSet(labels.Set{
		discoveryv1.LabelServiceName: service.Name, discoveryv1.LabelManagedBy: manager,
	}))
}

func selectsPods(service *corev1.Service) bool {
	return len(service.Spec.Selector) > 0 && service.Spec.Type != corev1.ServiceTypeExternalName
}

func selectorOf(service *corev1.Service) labels.Selector {
	if !selectsPods(service) {
		return labels.Nothing()
	}
	return labels.SelectorFromValidatedSet(service.Spec.Selector)
}

func selecting(services corelisters.ServiceLister, pod *corev1.Pod) (keys []loop.Key) {
	if pod.Status.PodIP == "" && pod.DeletionTimestamp == nil {
		return nil
	}
	all, _ := services.Services(pod.Namespace).List(labels.Everything())
	for _, service := range all {
		if selectorOf(service).Matches(labels.Set(pod.Labels)) {
			keys = append(keys, loop.Self(service)...)
		}
	}
	return keys
}
