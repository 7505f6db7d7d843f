// Package deployment rolls each Deployment from one ReplicaSet to the next.
//
// During a rolling update the ReplicaSets never ask for more pods than
// replicas + maxSurge, and an available pod is given up only while at least
// replicas - maxUnavailable others remain.
package deployment

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/client-go/informers"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/owner"
)

// New returns the controller.
func New(shared informers.SharedInformerFactory) (loop.Controller, error) {
	deployments, sets := shared.Apps().V1().Deployments(), shared.Apps().V1().ReplicaSets()
	deploymentLister, setLister, setInformer := deployments.Lister(), sets.Lister(), sets.Informer()
	return loop.Controller{
		Name: "deployment-controller",
		Watches: []loop.Watch{
			loop.On(deployments.Informer(), loop.Self[*appsv1.Deployment]),
			loop.On(setInformer, owner.Keys[*appsv1.ReplicaSet]("Deployment", deployments.Informer())),
		},
		Plan: func(_ context.Context, pass loop.Pass) ([]loop.Action, error) {
			d, err := deploymentLister.Deployments(pass.Key.Namespace).Get(pass.Key.Name)
			if err != nil {
				return nil, nil // gone; garbage collection takes its ReplicaSets
			}
			taken := func(name string) bool {
				_, err := setLister.ReplicaSets(d.Namespace).Get(name)
				return err == nil
			}
			return plan(d, owner.Candidates[*appsv1.ReplicaSet](setInformer, d), taken, pass.Now), nil
		},
	}, owner.Index(setInformer)
}
