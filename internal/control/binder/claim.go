package binder

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	helpers "k8s.io/component-helpers/storage/volume"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/storage"
)

// resizerAnnotation tells the resizer of a migrated type that a claim is its to grow.
const resizerAnnotation = "volume.kubernetes.io/storage-resizer"

func report(about loop.Object, kind, reason, message string) []loop.Action {
	return []loop.Action{loop.Report(loop.Event{About: about, Type: kind, Reason: reason, Message: message})}
}

// planUnbound finds a volume for a claim that names none, or asks for one to be made.
func planUnbound(claim *corev1.PersistentVolumeClaim, volumes []*corev1.PersistentVolume, class *storagev1.StorageClass, defaultClass *string) []loop.Action {
	if claim.DeletionTimestamp != nil {
		return nil
	}
	className := helpers.GetPersistentVolumeClaimClass(claim)
	reserved, free := storage.Candidates(claim, volumes)
	switch {
	case reserved != nil:
		return bind(claim, reserved)
	case len(free) > 0 && !storage.Waits(class):
		return bind(claim, free[0])
	case !helpers.PersistentVolumeClaimHasClass(claim) && defaultClass != nil:
		updated := claim.DeepCopy()
		updated.Spec.StorageClassName = defaultClass
		return []loop.Action{loop.Update(updated)}
	case className == "":
		return report(claim, corev1.EventTypeNormal, "FailedBinding", "no persistent volumes available for this claim and no storage class is set")
	case class == nil:
		return report(claim, corev1.EventTypeWarning, "ProvisioningFailed", fmt.Sprintf("storageclass.storage.k8s.io %q not found", className))
	case storage.Waits(class) && !helpers.IsDelayBindingProvisioning(claim):
		return report(claim, corev1.EventTypeNormal, "WaitForFirstConsumer", "waiting for first consumer to be created before binding")
	case class.Provisioner == helpers.NotSupportedProvisioner:
		return report(claim, corev1.EventTypeNormal, "FailedBinding", fmt.Sprintf("no persistent volume of the class %q fits this claim, and the class provisions none", className))
	case class.Provisioner == storage.NodeDisk:
		return nil // package provisioner needs no telling
	}
	driver := storage.DriverFor(class.Provisioner)
	provisioner := cmp.Or(driver, class.Provisioner)
	if claim.Annotations[helpers.AnnStorageProvisioner] == provisioner {
		return report(claim, corev1.EventTypeNormal, "ExternalProvisioning",
			fmt.Sprintf("Waiting for the external provisioner '%s' to create a volume. If that takes long, check that its driver is installed and running.", provisioner))
	}
	updated := claim.DeepCopy()
	metav1.SetMetaDataAnnotation(&updated.ObjectMeta, helpers.AnnStorageProvisioner, provisioner)
	updated.Annotations[helpers.AnnBetaStorageProvisioner] = provisioner
	if driver != "" {
		updated.Annotations[helpers.AnnMigratedTo] = driver
	}
	return []loop.Action{loop.Update(updated)}
}

// planNamed deals with a claim that names its volume, which is nil if it does not exist.
func planNamed(claim *corev1.PersistentVolumeClaim, volume *corev1.PersistentVolume) []loop.Action {
	complete := metav1.HasAnnotation(claim.ObjectMeta, helpers.AnnBindCompleted)
	taken := volume != nil && volume.Spec.ClaimRef != nil && !helpers.IsVolumeBoundToClaim(volume, claim)
	switch {
	case volume == nil && complete:
		return lose(claim, "ClaimLost", "Bound claim has lost its PersistentVolume. Data on the volume is lost!")
	case volume == nil:
		return nil
	case taken && complete:
		return lose(claim, "ClaimMisbound", "Two claims are bound to the same volume, this one is bound incorrectly")
	case taken:
		return report(claim, corev1.EventTypeWarning, "FailedBinding", fmt.Sprintf("volume %q already bound to a different claim.", volume.Name))
	case !complete && volume.Spec.ClaimRef == nil:
		if why := storage.Mismatch(claim, volume); why != "" {
			return report(claim, corev1.EventTypeWarning, "VolumeMismatch", fmt.Sprintf("Cannot bind to requested volume %q: %s", volume.Name, why))
		}
	}
	if actions := bind(claim, volume); len(actions) > 0 {
		return actions
	}
	if claim.Status.Phase == corev1.ClaimBound {
		return planGrowth(claim, volume)
	}
	updated := claim.DeepCopy()
	updated.Status.Phase, updated.Status.AccessModes, updated.Status.Capacity = corev1.ClaimBound, volume.Spec.AccessModes, volume.Spec.Capacity
	updated.Status.CurrentVolumeAttributesClassName = cmp.Or(claim.Status.CurrentVolumeAttributesClassName, volume.Spec.VolumeAttributesClassName)
	return []loop.Action{loop.UpdateStatus(updated)}
}

// bind returns the writes that are left before each names the other.
func bind(claim *corev1.PersistentVolumeClaim, volume *corev1.PersistentVolume) (actions []loop.Action) {
	if ref := volume.Spec.ClaimRef; ref == nil || ref.UID != claim.UID {
		actions = append(actions, loop.Update(storage.Reserve(volume, claim)))
	}
	if claim.Spec.VolumeName == volume.Name && metav1.HasAnnotation(claim.ObjectMeta, helpers.AnnBindCompleted) {
		return actions
	}
	updated := claim.DeepCopy()
	metav1.SetMetaDataAnnotation(&updated.ObjectMeta, helpers.AnnBindCompleted, "yes")
	if claim.Spec.VolumeName == "" {
		updated.Spec.VolumeName, updated.Annotations[helpers.AnnBoundByController] = volume.Name, "yes"
	}
	return append(actions, loop.Update(updated))
}

func lose(claim *corev1.PersistentVolumeClaim, reason, message string) []loop.Action {
	if claim.Status.Phase == corev1.ClaimLost {
		return nil
	}
	updated := claim.DeepCopy()
	updated.Status.Phase, updated.Status.AccessModes, updated.Status.Capacity = corev1.ClaimLost, nil, nil
	return []loop.Action{loop.UpdateStatus(updated).Reporting(loop.Event{About: claim, Type: corev1.EventTypeWarning, Reason: reason, Message: message})}
}

// planGrowth leaves a claim that asks for more to its driver's resizer.
func planGrowth(claim *corev1.PersistentVolumeClaim, volume *corev1.PersistentVolume) []loop.Action {
	if claim.Spec.Resources.Requests.Storage().Cmp(*volume.Spec.Capacity.Storage()) <= 0 {
		return nil
	}
	translated, err := storage.Translate(volume)
	if err != nil || translated.Spec.CSI == nil {
		return report(claim, corev1.EventTypeWarning, "ExternalExpanding", fmt.Sprintf("volume %q has no CSI driver, so proa cannot expand it; waiting for an external controller", volume.Name))
	}
	switch driver := translated.Spec.CSI.Driver; {
	case driver == storage.NodeDisk:
		return nil
	case volume.Spec.CSI == nil && claim.Annotations[resizerAnnotation] != driver:
		updated := claim.DeepCopy()
		metav1.SetMetaDataAnnotation(&updated.ObjectMeta, resizerAnnotation, driver)
		return []loop.Action{loop.Update(updated)}
	default:
		return report(claim, corev1.EventTypeNormal, "ExternalExpanding", fmt.Sprintf("waiting for the resizer of %s to expand this claim", driver))
	}
}
