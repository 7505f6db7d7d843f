// Package daemonset keeps one pod of each DaemonSet on every node that suits it.
//
// A rolling update takes an available pod away from at most maxUnavailable
// nodes, or runs a second pod beside an available one on at most maxSurge.
package daemonset

import (
	"context"
	"errors"
	"maps"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"

	"cluster.local/proa/internal/control/history"
	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/owner"
	"cluster.local/proa/internal/control/workload"
	"cluster.local/proa/internal/semantic"
)

// New returns the controller. setDefaults fills in a pod spec as the API does.
func New(shared informers.SharedInformerFactory, setDefaults func(*corev1.PodSpec)) (loop.Controller, error) {
	sets, nodes := shared.Apps().V1().DaemonSets(), shared.Core().V1().Nodes()
	setLister, nodeLister := sets.Lister(), nodes.Lister()
	selector := func(set *appsv1.DaemonSet) *metav1.LabelSelector { return set.Spec.Selector }
	pods := owner.Family[*appsv1.DaemonSet, *corev1.Pod]{
		Kind: kind.Kind, Parents: sets.Informer(), Children: shared.Core().V1().Pods().Informer(), Selector: selector,
	}
	revisions := owner.Family[*appsv1.DaemonSet, *appsv1.ControllerRevision]{
		Kind: kind.Kind, Parents: sets.Informer(), Children: shared.Apps().V1().ControllerRevisions().Informer(), Selector: selector,
	}
	everySet := func(*corev1.Node) (keys []loop.Key) {
		all, _ := setLister.List(labels.Everything()) // a cache cannot fail
		for _, set := range all {
			keys = append(keys, loop.Self(set)...)
		}
		return keys
	}
	return loop.Controller{
		Name:    "daemonset-controller",
		Watches: append(pods.Watches(), loop.On(revisions.Children, revisions.Keys), loop.OnChange(nodes.Informer(), fitChanged, everySet)),
		Plan: func(_ context.Context, pass loop.Pass) ([]loop.Action, error) {
			set, exists := pods.Parent(pass.Key)
			if !exists {
				return nil, nil // garbage collection takes what it owned
			}
			all, err := nodeLister.List(labels.Everything())
			stored := history.Stored{Candidates: revisions.Candidates(set), Taken: revisions.Taken(set.Namespace), Default: setDefaults}
			return workload.Paced(plan(set, all, pods.Candidates(set), stored, pass.Now), len(all), pass.Now), err
		},
	}, errors.Join(pods.Index(), revisions.Index())
}

func fitChanged(before, after *corev1.Node) bool {
	return !maps.Equal(before.Labels, after.Labels) || !semantic.Equal(before.Spec.Taints, after.Spec.Taints)
}
