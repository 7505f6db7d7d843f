// Package binder pairs claims with volumes, and keeps the phases of both.
//
// A volume names its claim before the claim names the volume, and each write is
// conditional, so no volume ever has two claims. A volume is released only once
// the API itself, not a cache, says that its claim is gone.
package binder

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	helpers "k8s.io/component-helpers/storage/volume"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/owner"
	"cluster.local/proa/internal/storage"
)

const (
	source     = "persistentvolume-controller"
	byClaimUID = "binder: claim"
)

// Claims returns the controller that finds each claim a volume.
func Claims(shared informers.SharedInformerFactory) loop.Controller {
	core := shared.Core().V1()
	claims, volumes, classes := core.PersistentVolumeClaims().Lister(), core.PersistentVolumes().Lister(), shared.Storage().V1().StorageClasses().Lister()
	matching := func(wanted func(*corev1.PersistentVolumeClaim) bool) (keys []loop.Key) {
		all, _ := claims.List(labels.Everything()) // a cache does not fail
		for _, claim := range all {
			if wanted(claim) {
				keys = append(keys, loop.Self(claim)...)
			}
		}
		return keys
	}
	return loop.Controller{
		Name: source,
		Watches: []loop.Watch{
			loop.On(core.PersistentVolumeClaims().Informer(), loop.Self[*corev1.PersistentVolumeClaim]),
			loop.On(core.PersistentVolumes().Informer(), func(volume *corev1.PersistentVolume) []loop.Key {
				if ref := volume.Spec.ClaimRef; ref != nil {
					return []loop.Key{{Namespace: ref.Namespace, Name: ref.Name}}
				}
				return matching(func(c *corev1.PersistentVolumeClaim) bool {
					return c.Spec.VolumeName == "" || c.Spec.VolumeName == volume.Name
				})
			}),
			loop.On(shared.Storage().V1().StorageClasses().Informer(), func(*storagev1.StorageClass) []loop.Key {
				return matching(func(c *corev1.PersistentVolumeClaim) bool { return c.Spec.VolumeName == "" })
			}),
		},
		Plan: func(_ context.Context, pass loop.Pass) ([]loop.Action, error) {
			claim, err := claims.PersistentVolumeClaims(pass.Key.Namespace).Get(pass.Key.Name)
			if err != nil {
				return nil, nil
			}
			if claim.Spec.VolumeName != "" {
				volume, _ := volumes.Get(claim.Spec.VolumeName) // nil if there is none
				return planNamed(claim, volume), nil
			}
			all, _ := volumes.List(labels.Everything())
			known, _ := classes.List(labels.Everything())
			class, _ := classes.Get(helpers.GetPersistentVolumeClaimClass(claim))
			return planUnbound(claim, all, class, storage.DefaultClass(known)), nil
		},
	}
}

// A ClaimReader asks the API itself.
type ClaimReader func(ctx context.Context, namespace, name string) (*corev1.PersistentVolumeClaim, error)

// Volumes returns the controller that keeps each volume in step with its claim.
func Volumes(shared informers.SharedInformerFactory, read ClaimReader) (loop.Controller, error) {
	core := shared.Core().V1()
	claims, volumes := core.PersistentVolumeClaims().Lister(), core.PersistentVolumes().Lister()
	stored := core.PersistentVolumes().Informer()
	err := owner.AddIndex(stored, byClaimUID, func(volume *corev1.PersistentVolume) []string {
		if ref := volume.Spec.ClaimRef; ref != nil {
			return []string{string(ref.UID)}
		}
		return nil
	})
	return loop.Controller{
		Name: source,
		Watches: []loop.Watch{
			loop.On(stored, loop.Self[*corev1.PersistentVolume]),
			loop.OnChange(core.PersistentVolumeClaims().Informer(), func(before, after *corev1.PersistentVolumeClaim) bool {
				return before.UID != after.UID || before.Spec.VolumeName != after.Spec.VolumeName
			}, func(claim *corev1.PersistentVolumeClaim) (keys []loop.Key) {
				for _, volume := range owner.Lookup[*corev1.PersistentVolume](stored, byClaimUID, string(claim.UID)) {
					keys = append(keys, loop.Self(volume)...)
				}
				return keys
			}),
		},
		Plan: func(ctx context.Context, pass loop.Pass) ([]loop.Action, error) {
			volume, err := volumes.Get(pass.Key.Name)
			if err != nil {
				return nil, nil
			}
			ref := volume.Spec.ClaimRef
			if ref == nil || ref.UID == "" {
				return planVolume(volume, nil), nil
			}
			claim, err := claims.PersistentVolumeClaims(ref.Namespace).Get(ref.Name)
			if err == nil && claim.UID == ref.UID {
				return planVolume(volume, claim), nil
			}
			if released := volume.Status.Phase == corev1.VolumeReleased || volume.Status.Phase == corev1.VolumeFailed; !released {
				switch claim, err := read(ctx, ref.Namespace, ref.Name); {
				case err == nil && claim.UID == ref.UID:
					return nil, loop.ErrStale
				case err != nil && !apierrors.IsNotFound(err):
					return nil, err
				}
			}
			return planVolume(volume, nil), nil
		},
	}, err
}
