// Package endpointslice lists the pods behind each Service in EndpointSlices,
// and translates between those and the older Endpoints.
//
// An endpoint stays in the slice that it is in, so one pod's change rewrites
// one slice. New slices are stored before old ones shrink or go, so a reader
// never misses an endpoint that is only moving.
package endpointslice

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/owner"
)

// manager is upstream's name, which clients use to tell these slices from others.
const manager = "endpointslice-controller.k8s.io"

// New returns the controller.
func New(shared informers.SharedInformerFactory) (loop.Controller, error) {
	core, slices := shared.Core().V1(), shared.Discovery().V1().EndpointSlices().Informer()
	services, backends := core.Services().Lister(), backendsIn(shared)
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
			backends.watch(),
			loop.On(slices, serviceOf(manager)),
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
			return plan(service, backends.Selected(service), slicesOf(slices, pass.Key, manager), zones), nil
		},
	}, errors.Join(backends.Index(), indexSlices(slices))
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

const serviceIndex = "service"

func indexSlices(slices cache.SharedIndexInformer) error {
	return owner.AddIndex(slices, serviceIndex, func(slice *discoveryv1.EndpointSlice) []string {
		return []string{slice.Namespace + "/" + slice.Labels[discoveryv1.LabelServiceName] + "/" + slice.Labels[discoveryv1.LabelManagedBy]}
	})
}

func slicesOf(slices cache.SharedIndexInformer, service loop.Key, manager string) []*discoveryv1.EndpointSlice {
	return owner.Lookup[*discoveryv1.EndpointSlice](slices, serviceIndex, service.String()+"/"+manager)
}

func selectsPods(service *corev1.Service) bool {
	return len(service.Spec.Selector) > 0 && service.Spec.Type != corev1.ServiceTypeExternalName
}

// backends are the pods behind Services.
type backends struct {
	owner.Selection[*corev1.Service]
}

func backendsIn(shared informers.SharedInformerFactory) backends {
	core := shared.Core().V1()
	return backends{owner.Selection[*corev1.Service]{
		Selecting: core.Services().Informer(), Pods: core.Pods().Informer(),
		Selector: func(service *corev1.Service) *metav1.LabelSelector {
			if !selectsPods(service) {
				return nil
			}
			return &metav1.LabelSelector{MatchLabels: service.Spec.Selector}
		},
	}}
}

func (b backends) watch() loop.Watch {
	return loop.On(b.Pods, func(pod *corev1.Pod) []loop.Key {
		if pod.Status.PodIP == "" && pod.DeletionTimestamp == nil {
			return nil
		}
		return b.Keys(pod)
	})
}
