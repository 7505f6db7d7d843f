// Package statefulset gives each StatefulSet its numbered pods and their claims.
//
// A pod's name is its identity, and the API stores one pod of a name. So the
// successor of a pod cannot exist before that pod has gone.
package statefulset

import (
	"context"
	"errors"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/control/history"
	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/owner"
	"cluster.local/proa/internal/control/workload"
)

// New returns the controller. setDefaults fills in a pod spec as the API does.
func New(shared informers.SharedInformerFactory, setDefaults func(*corev1.PodSpec)) (loop.Controller, error) {
	sets, claims := shared.Apps().V1().StatefulSets().Informer(), shared.Core().V1().PersistentVolumeClaims().Informer()
	selector := func(set *appsv1.StatefulSet) *metav1.LabelSelector { return set.Spec.Selector }
	pods := owner.Family[*appsv1.StatefulSet, *corev1.Pod]{
		Kind: kind.Kind, Parents: sets, Children: shared.Core().V1().Pods().Informer(), Selector: selector,
	}
	revisions := owner.Family[*appsv1.StatefulSet, *appsv1.ControllerRevision]{
		Kind: kind.Kind, Parents: sets, Children: shared.Apps().V1().ControllerRevisions().Informer(), Selector: selector,
	}
	return loop.Controller{
		Name: "statefulset-controller",
		Watches: []loop.Watch{
			loop.On(sets, loop.Self[*appsv1.StatefulSet]),
			loop.On(pods.Children, func(pod *corev1.Pod) []loop.Key { return namedIn(sets, pod) }),
			loop.On(claims, func(claim *corev1.PersistentVolumeClaim) []loop.Key { return namedIn(sets, claim) }),
			loop.On(revisions.Children, revisions.Keys),
		},
		Plan: func(_ context.Context, pass loop.Pass) ([]loop.Action, error) {
			set, exists := pods.Parent(pass.Key)
			if !exists {
				return nil, nil // garbage collection takes what it owned
			}
			seen := observed{
				pods: pods.Candidates(set), podTaken: pods.Taken(set.Namespace),
				revisions: history.Stored{Candidates: revisions.Candidates(set), Taken: revisions.Taken(set.Namespace), Default: setDefaults},
				claim: func(name string) *corev1.PersistentVolumeClaim {
					claim, _ := owner.Get[*corev1.PersistentVolumeClaim](claims, loop.Key{Namespace: set.Namespace, Name: name})
					return claim
				},
			}
			return workload.Paced(plan(set, seen, pass.Now), len(seen.pods), pass.Now), nil
		},
	}, errors.Join(pods.Index(), revisions.Index())
}

// namedIn returns the sets that an object named [PREFIX-]SET-ORDINAL could
// belong to. Whoever owns it, it may hold a name that such a set waits for.
func namedIn(sets cache.SharedIndexInformer, obj metav1.Object) (keys []loop.Key) {
	name, _, numbered := splitOrdinal(obj.GetName())
	for more := numbered; more; _, name, more = strings.Cut(name, "-") {
		key := loop.Key{Namespace: obj.GetNamespace(), Name: name}
		if _, exists := owner.Get[*appsv1.StatefulSet](sets, key); exists {
			keys = append(keys, key)
		}
	}
	return keys
}
