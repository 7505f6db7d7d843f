package kinds

import (
	"cmp"
	"path"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/api/check"
	"cluster.local/proa/internal/api/podspec"
)

func persistentVolumes() row {
	type volume = corev1.PersistentVolume
	return kind[*volume]{
		Plural: "persistentvolumes", Short: []string{"pv"}, ClusterScoped: true, Status: true, ReturnDeleted: true,
		Default: func(v *volume) {
			defaultPersistentVolume(&v.Spec)
			v.Status.Phase = cmp.Or(v.Status.Phase, corev1.VolumePending)
		},
		OnCreate: func(v *volume) {
			v.Status = corev1.PersistentVolumeStatus{Phase: corev1.VolumePending, LastPhaseTransitionTime: new(metav1.Now())}
		},
		OnStatus: func(v, old *volume) {
			given, was := v.Status.LastPhaseTransitionTime, old.Status.LastPhaseTransitionTime
			if v.Status.Phase == old.Status.Phase {
				v.Status.LastPhaseTransitionTime = cmp.Or(given, was)
			} else if given == nil || given.Equal(was) {
				v.Status.LastPhaseTransitionTime = new(metav1.Now())
			}
		},
		Validate:       func(f check.Field, v *volume) { validatePersistentVolume(f.At("spec"), &v.Spec) },
		ValidateUpdate: validatePersistentVolumeUpdate,
		Columns: columns(
			text("Capacity", func(v *volume) string { return v.Spec.Capacity.Storage().String() }),
			text("Access Modes", func(v *volume) string { return accessModes(v.Spec.AccessModes) }),
			text("Reclaim Policy", func(v *volume) string { return string(v.Spec.PersistentVolumeReclaimPolicy) }),
			text("Status", func(v *volume) string { return phaseOf(v, v.Status.Phase) }),
			text("Claim", func(v *volume) string {
				ref := ptr.Deref(v.Spec.ClaimRef, corev1.ObjectReference{})
				return path.Join(ref.Namespace, ref.Name)
			}),
			text("StorageClass", func(v *volume) string {
				return cmp.Or(v.Annotations[corev1.BetaStorageClassAnnotation], v.Spec.StorageClassName)
			}),
			text("VolumeAttributesClass", func(v *volume) string { return ptr.Deref(v.Spec.VolumeAttributesClassName, unset) }),
			text("Reason", func(v *volume) string { return v.Status.Reason }),
			text("VolumeMode", func(v *volume) string { return string(*v.Spec.VolumeMode) }).wide()),
	}
}

func defaultPersistentVolume(spec *corev1.PersistentVolumeSpec) {
	spec.PersistentVolumeReclaimPolicy = cmp.Or(spec.PersistentVolumeReclaimPolicy, corev1.PersistentVolumeReclaimRetain)
	spec.VolumeMode = cmp.Or(spec.VolumeMode, new(corev1.PersistentVolumeFilesystem))
	podspec.RoundUp(spec.Capacity)
	podspec.DefaultPersistentSource(&spec.PersistentVolumeSource)
}

func validatePersistentVolume(f check.Field, spec *corev1.PersistentVolumeSpec) {
	podspec.ValidateAccessModes(f.At("accessModes"), spec.AccessModes)
	podspec.ValidatePersistentSource(f, &spec.PersistentVolumeSource)
	if _, ok := spec.Capacity[corev1.ResourceStorage]; !ok || len(spec.Capacity) > 1 {
		f.At("capacity").Invalid(spec.Capacity, "must have storage and nothing else")
	}
	for name, quantity := range spec.Capacity {
		f.At("capacity").Key(string(name)).Positive(&quantity)
	}
	reclaim := f.At("persistentVolumeReclaimPolicy")
	check.OneOf(reclaim, spec.PersistentVolumeReclaimPolicy, corev1.PersistentVolumeReclaimDelete, corev1.PersistentVolumeReclaimRecycle, corev1.PersistentVolumeReclaimRetain)
	if spec.HostPath != nil && path.Clean(spec.HostPath.Path) == "/" && spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRecycle {
		reclaim.Forbidden("may not be 'recycle' for a hostPath mount of '/'")
	}
	check.NilOrOneOf(f.At("volumeMode"), spec.VolumeMode, corev1.PersistentVolumeBlock, corev1.PersistentVolumeFilesystem)
	f.At("storageClassName").May(spec.StorageClassName, check.DNSSubdomain)
	f.At("volumeAttributesClassName").NilOr(spec.VolumeAttributesClassName, check.DNSSubdomain)
	if spec.VolumeAttributesClassName != nil && spec.CSI == nil {
		f.At("csi").Required("has to be specified when using volumeAttributesClassName")
	}
	switch affinity := spec.NodeAffinity; {
	case affinity == nil && spec.Local != nil:
		f.At("nodeAffinity").Required("Local volume requires node affinity")
	case affinity == nil:
	case affinity.Required == nil:
		f.At("nodeAffinity", "required").Required("must specify required node constraints")
	default:
		podspec.ValidateNodeSelector(f.At("nodeAffinity", "required"), affinity.Required)
	}
}

func validatePersistentVolumeUpdate(f check.Field, v, old *corev1.PersistentVolume) {
	allowed := old.Spec.PersistentVolumeSource.DeepCopy()
	if allowed.CSI != nil && v.Spec.CSI != nil {
		allowed.CSI.ControllerExpandSecretRef = cmp.Or(allowed.CSI.ControllerExpandSecretRef, v.Spec.CSI.ControllerExpandSecretRef)
	}
	check.Immutable(f.At("spec", "persistentvolumesource"), &v.Spec.PersistentVolumeSource, allowed)
	check.Immutable(f.At("volumeMode"), v.Spec.VolumeMode, old.Spec.VolumeMode)
	if old.Spec.NodeAffinity != nil {
		check.Immutable(f.At("nodeAffinity"), v.Spec.NodeAffinity, old.Spec.NodeAffinity)
	}
	if old.Spec.VolumeAttributesClassName != nil && v.Spec.VolumeAttributesClassName == nil {
		f.At("spec", "volumeAttributesClassName").Forbidden("update from non-nil value to nil is forbidden")
	}
}
