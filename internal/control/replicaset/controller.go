// Package replicaset keeps each ReplicaSet at its number of pods.
package replicaset

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/owner"
)

// New returns the controller.
func New(shared informers.SharedInformerFactory) (loop.Controller, error) {
	sets, pods := shared.Apps().V1().ReplicaSets(), shared.Core().V1().Pods().Informer()
	lister := sets.Lister()
	return loop.Controller{
		Name: "replicaset-controller",
		Watches: []loop.Watch{
			loop.On(sets.Informer(), loop.Self[*appsv1.ReplicaSet]),
			loop.On(pods, owner.Keys[*corev1.Pod]("ReplicaSet", sets.Informer())),
		},
		Plan: func(_ context.Context, pass loop.Pass) ([]loop.Action, error) {
			set, err := lister.ReplicaSets(pass.Key.Namespace).Get(pass.Key.Name)
			if err != nil {
				return nil, nil // gone; garbage collection takes its pods
			}
			return plan(set, owner.Candidates[*corev1.Pod](pods, set), pass.Failure, pass.Now), nil
		},
	}, owner.Index(pods)
}
