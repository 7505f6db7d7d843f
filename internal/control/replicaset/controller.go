// Package replicaset keeps each ReplicaSet and each ReplicationController at
// its number of pods. The two kinds share one plan.
package replicaset

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/owner"
	"cluster.local/proa/internal/control/workload"
)

// New returns the controller of ReplicaSets.
func New(shared informers.SharedInformerFactory) (loop.Controller, error) {
	return newController("replicaset-controller", replicaSetKind.Kind,
		shared.Apps().V1().ReplicaSets().Informer(), shared.Core().V1().Pods().Informer(), fromReplicaSet)
}

// NewReplication returns the controller of ReplicationControllers.
func NewReplication(shared informers.SharedInformerFactory) (loop.Controller, error) {
	return newController("replication-controller", replicationKind.Kind,
		shared.Core().V1().ReplicationControllers().Informer(), shared.Core().V1().Pods().Informer(), fromReplicationController)
}

type either interface {
	*appsv1.ReplicaSet | *corev1.ReplicationController
	loop.Object
}

func newController[T either](name, kind string, sets, pods cache.SharedIndexInformer, view func(T) set) (loop.Controller, error) {
	family := owner.Family[T, *corev1.Pod]{
		Kind: kind, Parents: sets, Children: pods,
		Selector: func(obj T) *metav1.LabelSelector { return view(obj).spec.Selector },
	}
	return loop.Controller{
		Name:    name,
		Watches: family.Watches(),
		Plan: func(_ context.Context, pass loop.Pass) ([]loop.Action, error) {
			obj, exists := family.Parent(pass.Key)
			if !exists {
				return nil, nil // garbage collection takes its pods
			}
			candidates := family.Candidates(obj)
			return workload.Paced(plan(view(obj), candidates, pass.Failure, pass.Now), len(candidates), pass.Now), nil
		},
	}, family.Index()
}
