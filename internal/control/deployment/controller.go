// Package deployment rolls each Deployment from one ReplicaSet to the next.
//
// During a rolling update the ReplicaSets never ask for more pods than
// replicas + maxSurge, and an available pod is given up only while at least
// replicas - maxUnavailable others remain.
package deployment

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/owner"
)

// New returns the controller.
func New(shared informers.SharedInformerFactory) (loop.Controller, error) {
	family := owner.Family[*appsv1.Deployment, *appsv1.ReplicaSet]{
		Kind: kind.Kind, Parents: shared.Apps().V1().Deployments().Informer(), Children: shared.Apps().V1().ReplicaSets().Informer(),
		Selector: func(d *appsv1.Deployment) *metav1.LabelSelector { return d.Spec.Selector },
	}
	return loop.Controller{
		Name:    "deployment-controller",
		Watches: family.Watches(),
		Plan: func(_ context.Context, pass loop.Pass) ([]loop.Action, error) {
			d, exists := family.Parent(pass.Key)
			if !exists {
				return nil, nil // garbage collection takes its ReplicaSets
			}
			return plan(d, family.Candidates(d), family.Taken(d.Namespace), pass.Failure, pass.Now), nil
		},
	}, family.Index()
}
