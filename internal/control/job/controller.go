// Package job runs each Job to its end, and deletes it when its TTL runs out.
//
// Each pod is counted exactly once. It carries a finalizer from birth, and when
// it has ended three writes follow in order: its UID goes into the Job's
// uncountedTerminatedPods, the finalizer comes off, and the UID is exchanged
// for a count. A crash between any two loses nothing and repeats nothing.
package job

import (
	"context"
	"errors"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/owner"
	"cluster.local/proa/internal/control/workload"
)

// podIndex files a Job's pods on two shelves, so that the pods which succeeded
// long ago add nothing to the cost of a plan.
const podIndex = "job"

func shelf(job types.UID, settled bool) string {
	if settled {
		return string(job) + "/settled"
	}
	return string(job)
}

func indexPods(pods cache.SharedIndexInformer) error {
	return owner.AddIndex(pods, podIndex, func(pod *corev1.Pod) []string {
		ref := metav1.GetControllerOfNoCopy(pod)
		if ref == nil || ref.Kind != kind.Kind {
			return nil
		}
		return []string{shelf(ref.UID, pod.Status.Phase == corev1.PodSucceeded && !Tracked(pod))}
	})
}

// New returns the controller.
func New(shared informers.SharedInformerFactory) (loop.Controller, error) {
	pods := shared.Core().V1().Pods().Informer()
	family := owner.Family[*batchv1.Job, *corev1.Pod]{
		Kind: kind.Kind, Parents: shared.Batch().V1().Jobs().Informer(), Children: pods,
		Selector: func(job *batchv1.Job) *metav1.LabelSelector { return job.Spec.Selector },
	}
	return loop.Controller{
		Name:    "job-controller",
		Watches: family.Watches(),
		Plan: func(_ context.Context, pass loop.Pass) ([]loop.Action, error) {
			job, exists := family.Parent(pass.Key)
			if !exists {
				return nil, nil // garbage collection takes its pods
			}
			onShelf := func(settled bool) []*corev1.Pod {
				return slices.DeleteFunc(owner.Lookup[*corev1.Pod](pods, podIndex, shelf(job.UID, settled)),
					func(pod *corev1.Pod) bool { return pod.Namespace != job.Namespace })
			}
			candidates := family.WithOrphans(job, onShelf(false))
			lastSuccess := func() time.Time { return lastEnd(onShelf(true)) }
			return workload.Paced(plan(job, candidates, lastSuccess, pass.Now), len(candidates), pass.Now), nil
		},
	}, errors.Join(family.Index(), indexPods(pods))
}
