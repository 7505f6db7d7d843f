// Package ephemeral makes the claims of a pod's ephemeral volumes. The pod owns
// them, so they go with it.
package ephemeral

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/storage"
)

// Concerns tells whether a pod has an ephemeral volume.
func Concerns(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Ephemeral != nil })
}

// New returns the controller.
func New(shared informers.SharedInformerFactory) loop.Controller {
	core := shared.Core().V1()
	pods, claims := core.Pods().Lister(), core.PersistentVolumeClaims().Lister()
	return loop.Controller{
		Name: "ephemeral_volume",
		Watches: []loop.Watch{
			loop.OnEach(core.Pods().Informer(), func(before, after *corev1.Pod) []loop.Key {
				if after == nil || before != nil && before.UID == after.UID || !Concerns(after) {
					return nil
				}
				return loop.Self(after)
			}),
			// A pod's name is the start of its claims' names. The claim that went may have been an earlier pod's.
			loop.OnEach(core.PersistentVolumeClaims().Informer(), func(gone, after *corev1.PersistentVolumeClaim) (keys []loop.Key) {
				for i := 0; after == nil && i < len(gone.Name); i++ {
					if gone.Name[i] == '-' {
						keys = append(keys, loop.Key{Namespace: gone.Namespace, Name: gone.Name[:i]})
					}
				}
				return keys
			}),
		},
		Plan: func(_ context.Context, pass loop.Pass) ([]loop.Action, error) {
			pod, err := pods.Pods(pass.Key.Namespace).Get(pass.Key.Name)
			if err != nil {
				return nil, nil
			}
			return plan(pod, func(name string) *corev1.PersistentVolumeClaim {
				claim, _ := claims.PersistentVolumeClaims(pod.Namespace).Get(name) // nil if there is none
				return claim
			}), nil
		},
	}
}

func plan(pod *corev1.Pod, find func(name string) *corev1.PersistentVolumeClaim) (actions []loop.Action) {
	for _, v := range pod.Spec.Volumes {
		if v.Ephemeral == nil || pod.DeletionTimestamp != nil {
			continue
		}
		name, template := storage.ClaimName(pod, &v), v.Ephemeral.VolumeClaimTemplate.DeepCopy()
		if claim := find(name); claim == nil {
			actions = append(actions, loop.Create(&corev1.PersistentVolumeClaim{Spec: template.Spec, ObjectMeta: metav1.ObjectMeta{
				Namespace: pod.Namespace, Name: name, Labels: template.Labels, Annotations: template.Annotations,
				OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(pod, corev1.SchemeGroupVersion.WithKind("Pod"))},
			}}))
		} else if !metav1.IsControlledBy(claim, pod) {
			actions = append(actions, loop.Report(loop.Event{
				About: pod, Type: corev1.EventTypeWarning, Reason: "FailedBinding", Message: "ephemeral volume " + v.Name + ": the claim " + name + " exists, and was not created for this pod",
			}))
		}
	}
	return actions
}
