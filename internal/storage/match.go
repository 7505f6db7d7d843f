package storage

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	helpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"
)

// Mismatch says why a volume cannot serve a claim, if it cannot.
func Mismatch(claim *corev1.PersistentVolumeClaim, volume *corev1.PersistentVolume) string {
	switch {
	case volume.DeletionTimestamp != nil:
		return "the volume is marked for deletion"
	case volume.Spec.Capacity.Storage().Cmp(*claim.Spec.Resources.Requests.Storage()) < 0:
		return "requested PV is too small"
	case IsBlock(claim.Spec.VolumeMode) != IsBlock(volume.Spec.VolumeMode):
		return "incompatible volumeMode"
	case !helpers.CheckAccessModes(claim, volume):
		return "incompatible accessMode"
	case ptr.Deref(claim.Spec.VolumeAttributesClassName, "") != ptr.Deref(volume.Spec.VolumeAttributesClassName, ""):
		return "volumeAttributesClassName does not match"
	case !helpers.IsVolumeBoundToClaim(volume, claim) && helpers.GetPersistentVolumeClass(volume) != helpers.GetPersistentVolumeClaimClass(claim):
		return "storageClassName does not match"
	}
	return ""
}

// Candidates returns the volume that is reserved for a claim, or else the free ones
// that could serve it, the best first: with the fewest modes, and then the smallest.
func Candidates(claim *corev1.PersistentVolumeClaim, volumes []*corev1.PersistentVolume) (reserved *corev1.PersistentVolume, free []*corev1.PersistentVolume) {
	selector, err := metav1.LabelSelectorAsSelector(cmp.Or(claim.Spec.Selector, &metav1.LabelSelector{}))
	if err != nil {
		selector = labels.Nothing() // validation keeps such selectors out
	}
	for _, volume := range volumes {
		switch {
		case volume.Spec.ClaimRef != nil:
			if helpers.IsVolumeBoundToClaim(volume, claim) && Mismatch(claim, volume) == "" && (reserved == nil || volume.Name < reserved.Name) {
				reserved = volume
			}
		case volume.Status.Phase == corev1.VolumeAvailable && Mismatch(claim, volume) == "" && selector.Matches(labels.Set(volume.Labels)):
			free = append(free, volume)
		}
	}
	if reserved != nil {
		return reserved, nil
	}
	slices.SortFunc(free, func(a, b *corev1.PersistentVolume) int {
		return cmp.Or(cmp.Compare(len(a.Spec.AccessModes), len(b.Spec.AccessModes)), a.Spec.Capacity.Storage().Cmp(*b.Spec.Capacity.Storage()), cmp.Compare(a.Name, b.Name))
	})
	return nil, free
}

// Reserve returns a copy of a volume that names the claim.
func Reserve(volume *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolume {
	reserved := volume.DeepCopy()
	if volume.Spec.ClaimRef == nil {
		metav1.SetMetaDataAnnotation(&reserved.ObjectMeta, helpers.AnnBoundByController, "yes")
	}
	reserved.Spec.ClaimRef = Reference(claim)
	return reserved
}
