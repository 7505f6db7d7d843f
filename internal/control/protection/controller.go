// Package protection lets a deleted claim, volume or VolumeAttributesClass go once
// nothing uses it, by removing the finalizer that admission gave it.
package protection

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/storage"
)

// Claims returns the controller for PersistentVolumeClaims.
func Claims(shared informers.SharedInformerFactory, client kubernetes.Interface) loop.Controller {
	const finalizer = "kubernetes.io/pvc-protection"
	claims := shared.Core().V1().PersistentVolumeClaims()
	lister := claims.Lister()
	return loop.Controller{
		Name: "pvc-protection-controller",
		Watches: []loop.Watch{
			loop.On(claims.Informer(), loop.Self[*corev1.PersistentVolumeClaim]),
			loop.OnChange(shared.Core().V1().Pods().Informer(), func(before, after *corev1.Pod) bool {
				return holds(before) && !holds(after) || before.UID != after.UID
			}, claimsOf),
		},
		Plan: func(ctx context.Context, pass loop.Pass) ([]loop.Action, error) {
			claim, err := lister.PersistentVolumeClaims(pass.Key.Namespace).Get(pass.Key.Name)
			if err != nil || !held(claim, finalizer) {
				return nil, nil
			}
			// From the API itself: a cache may not have the newest pod yet.
			pods, err := client.CoreV1().Pods(claim.Namespace).List(ctx, metav1.ListOptions{})
			if err != nil || slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool {
				return holds(&pod) && slices.Contains(claimsOf(&pod), pass.Key)
			}) {
				return nil, err
			}
			return []loop.Action{loop.RemoveFinalizer(claim, finalizer)}, nil
		},
	}
}

// Volumes returns the controller for PersistentVolumes.
func Volumes(shared informers.SharedInformerFactory) loop.Controller {
	const finalizer = "kubernetes.io/pv-protection"
	volumes := shared.Core().V1().PersistentVolumes()
	lister := volumes.Lister()
	return loop.Controller{
		Name:    "pv-protection-controller",
		Watches: []loop.Watch{loop.On(volumes.Informer(), loop.Self[*corev1.PersistentVolume])},
		Plan: func(_ context.Context, pass loop.Pass) ([]loop.Action, error) {
			volume, err := lister.Get(pass.Key.Name)
			if err != nil || !held(volume, finalizer) || volume.Status.Phase == corev1.VolumeBound {
				return nil, nil
			}
			return []loop.Action{loop.RemoveFinalizer(volume, finalizer)}, nil
		},
	}
}

// AttributesClasses returns the controller for VolumeAttributesClasses.
func AttributesClasses(shared informers.SharedInformerFactory) loop.Controller {
	const finalizer = "kubernetes.io/vac-protection"
	classes, core := shared.Storage().V1().VolumeAttributesClasses(), shared.Core().V1()
	lister, claims, volumes := classes.Lister(), core.PersistentVolumeClaims().Lister(), core.PersistentVolumes().Lister()
	named := func(names ...*string) (keys []loop.Key) {
		for _, name := range names {
			if name != nil {
				keys = append(keys, loop.Key{Name: *name})
			}
		}
		return keys
	}
	ofVolume := func(v *corev1.PersistentVolume) []loop.Key { return named(v.Spec.VolumeAttributesClassName) }
	ofClaim := func(c *corev1.PersistentVolumeClaim) []loop.Key {
		keys := named(c.Spec.VolumeAttributesClassName, c.Status.CurrentVolumeAttributesClassName)
		if change := c.Status.ModifyVolumeStatus; change != nil {
			keys = append(keys, loop.Key{Name: change.TargetVolumeAttributesClassName})
		}
		return keys
	}
	return loop.Controller{
		Name: "vac-protection-controller",
		Watches: []loop.Watch{
			loop.On(classes.Informer(), loop.Self[*storagev1.VolumeAttributesClass]),
			loop.On(core.PersistentVolumes().Informer(), ofVolume), loop.On(core.PersistentVolumeClaims().Informer(), ofClaim),
		},
		Plan: func(_ context.Context, pass loop.Pass) ([]loop.Action, error) {
			class, err := lister.Get(pass.Key.Name)
			if err != nil || !held(class, finalizer) {
				return nil, nil
			}
			allClaims, _ := claims.List(labels.Everything()) // a cache does not fail
			allVolumes, _ := volumes.List(labels.Everything())
			if slices.ContainsFunc(allClaims, func(c *corev1.PersistentVolumeClaim) bool { return slices.Contains(ofClaim(c), pass.Key) }) ||
				slices.ContainsFunc(allVolumes, func(v *corev1.PersistentVolume) bool { return slices.Contains(ofVolume(v), pass.Key) }) {
				return nil, nil
			}
			return []loop.Action{loop.RemoveFinalizer(class, finalizer)}, nil
		},
	}
}

func claimsOf(pod *corev1.Pod) (keys []loop.Key) {
	for _, name := range storage.ClaimNames(pod) {
		keys = append(keys, loop.Key{Namespace: pod.Namespace, Name: name})
	}
	return keys
}

// holds tells whether a pod may have its claims mounted. One that only finalizers
// keep has not, and may be waiting for a claim that it owns to go.
func holds(pod *corev1.Pod) bool {
	return pod.Spec.NodeName != "" && (pod.DeletionTimestamp == nil || ptr.Deref(pod.DeletionGracePeriodSeconds, 1) != 0)
}

func held(obj loop.Object, finalizer string) bool {
	return obj.GetDeletionTimestamp() != nil && slices.Contains(obj.GetFinalizers(), finalizer)
}
