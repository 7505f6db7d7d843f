package binder

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	helpers "k8s.io/component-helpers/storage/volume"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/storage"
)

// planVolume gives a volume its phase. claim is nil unless the very one that it names exists.
func planVolume(volume *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) []loop.Action {
	provisioner := volume.Annotations[helpers.AnnDynamicallyProvisioned]
	if driver := storage.DriverFor(provisioner); driver != "" && volume.Annotations[helpers.AnnMigratedTo] != driver {
		updated := volume.DeepCopy()
		updated.Annotations[helpers.AnnMigratedTo] = driver // by which that driver knows to delete it
		return []loop.Action{loop.Update(updated)}
	}
	switch ref := volume.Spec.ClaimRef; {
	case ref == nil || ref.UID == "":
		return enter(volume, corev1.VolumeAvailable, "")
	case claim == nil:
		return release(volume)
	case claim.Spec.VolumeName == volume.Name:
		return enter(volume, corev1.VolumeBound, "")
	case claim.Spec.VolumeName == "":
		return nil // the claim's plan completes the binding
	case provisioner != "" && volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete:
		return release(volume) // it was made for a claim that found another first
	}
	updated := volume.DeepCopy()
	if updated.Spec.ClaimRef.UID = ""; metav1.HasAnnotation(volume.ObjectMeta, helpers.AnnBoundByController) {
		updated.Spec.ClaimRef = nil
		delete(updated.Annotations, helpers.AnnBoundByController)
	}
	return []loop.Action{loop.Update(updated)}
}

// release leaves the volume to its owner, or to whoever provisioned it.
func release(volume *corev1.PersistentVolume) []loop.Action {
	deletable := volume.Spec.CSI != nil || metav1.HasAnnotation(volume.ObjectMeta, helpers.AnnDynamicallyProvisioned)
	switch policy := volume.Spec.PersistentVolumeReclaimPolicy; {
	case policy == corev1.PersistentVolumeReclaimRecycle:
		return enter(volume, corev1.VolumeFailed, "proa does not recycle volumes; empty it, and remove its claimRef")
	case policy == corev1.PersistentVolumeReclaimDelete && !deletable:
		return enter(volume, corev1.VolumeFailed, "no provisioner made this volume, so none can delete it; its data is untouched")
	}
	return enter(volume, corev1.VolumeReleased, "")
}

func enter(volume *corev1.PersistentVolume, phase corev1.PersistentVolumePhase, failure string) []loop.Action {
	if volume.Status.Phase == phase {
		return nil
	}
	updated := volume.DeepCopy()
	updated.Status.Phase, updated.Status.Message = phase, failure
	action := loop.UpdateStatus(updated)
	if failure != "" {
		action = action.Reporting(loop.Event{About: volume, Type: corev1.EventTypeWarning, Reason: "VolumeFailedReclaim", Message: failure})
	}
	return []loop.Action{action}
}

// Warnings names what proa will not do with a volume.
func Warnings(volume *corev1.PersistentVolume) (warnings []string) {
	if !storage.Supported(volume) {
		warnings = append(warnings, "the type of this volume: not supported by proa, so a pod that mounts it will not start; use a CSI driver")
	}
	if volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRecycle {
		warnings = append(warnings, "persistentVolumeReclaimPolicy: proa does not recycle volumes, so this one will keep its data and become Failed")
	}
	return warnings
}
