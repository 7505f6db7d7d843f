package job

import (
	"context"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/owner"
)

// NewSweeper returns the controller that takes the tracking finalizer off the
// pods that no Job will count. Its keys are pods.
func NewSweeper(shared informers.SharedInformerFactory) (loop.Controller, error) {
	jobs, pods := shared.Batch().V1().Jobs().Informer(), shared.Core().V1().Pods().Informer()
	ifTracked := func(pod *corev1.Pod) []loop.Key {
		if Tracked(pod) {
			return loop.Self(pod)
		}
		return nil
	}
	podsOf := func(job *batchv1.Job) (keys []loop.Key) {
		for _, pod := range owner.Lookup[*corev1.Pod](pods, podIndex, shelf(job.UID, false)) {
			keys = append(keys, ifTracked(pod)...)
		}
		return keys
	}
	stopped := func(before, after *batchv1.Job) bool { return before.UID != after.UID || !counting(after) }
	return loop.Controller{
		Name:    "job-sweeper",
		Watches: []loop.Watch{loop.On(pods, ifTracked), loop.OnChange(jobs, stopped, podsOf)},
		Plan: func(_ context.Context, pass loop.Pass) ([]loop.Action, error) {
			pod, exists := owner.Get[*corev1.Pod](pods, pass.Key)
			if !exists {
				return nil, nil
			}
			var job *batchv1.Job
			if ref := metav1.GetControllerOfNoCopy(pod); ref != nil {
				job, _ = owner.Get[*batchv1.Job](jobs, loop.Key{Namespace: pod.Namespace, Name: ref.Name})
			}
			return sweep(pod, job), nil
		},
	}, indexPods(pods)
}

// sweep plans for a pod and the Job that has its controller's name, or nil. The
// Job's own plan made the pod from the same cache, so a Job that is absent is gone.
func sweep(pod *corev1.Pod, job *batchv1.Job) []loop.Action {
	if !Tracked(pod) || job != nil && metav1.IsControlledBy(pod, job) && (counting(job) || !managed(job)) {
		return nil
	}
	return []loop.Action{untrack(pod)}
}

func counting(job *batchv1.Job) bool { return job.DeletionTimestamp == nil && End(job) == nil }
