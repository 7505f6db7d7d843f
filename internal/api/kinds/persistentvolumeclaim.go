package kinds

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/api/check"
	"cluster.local/proa/internal/api/podspec"
	"cluster.local/proa/internal/semantic"
)

type claim = corev1.PersistentVolumeClaim

func persistentVolumeClaims() row {
	// Until it is bound, a claim has no capacity or modes to show.
	bound := func(name string, cell func(*claim) string) column[*claim] {
		return text(name, func(c *claim) string {
			if c.Spec.VolumeName == "" {
				return ""
			}
			return cell(c)
		})
	}
	return kind[*claim]{
		Plural: "persistentvolumeclaims", Short: []string{"pvc"}, Status: true, ReturnDeleted: true,
		Default:        defaultClaim,
		OnCreate:       func(c *claim) { alignDataSources(&c.Spec, true) },
		OnUpdate:       func(c, old *claim) { alignDataSources(&c.Spec, old.Spec.DataSource == nil) },
		Validate:       func(f check.Field, c *claim) { podspec.ValidateClaim(f.At("spec"), &c.Spec) },
		ValidateUpdate: validateClaimUpdate,
		ValidateStatus: validateClaimStatus,
		Columns: columns(
			text("Status", func(c *claim) string { return phaseOf(c, c.Status.Phase) }),
			text("Volume", func(c *claim) string { return c.Spec.VolumeName }),
			bound("Capacity", func(c *claim) string { return c.Status.Capacity.Storage().String() }),
			bound("Access Modes", func(c *claim) string { return accessModes(c.Status.AccessModes) }),
			text("StorageClass", func(c *claim) string {
				return cmp.Or(c.Annotations[corev1.BetaStorageClassAnnotation], ptr.Deref(c.Spec.StorageClassName, ""))
			}),
			text("VolumeAttributesClass", func(c *claim) string { return ptr.Deref(c.Spec.VolumeAttributesClassName, unset) }),
			text("VolumeMode", func(c *claim) string { return string(ptr.Deref(c.Spec.VolumeMode, unset)) }).wide()),
	}
}

func phaseOf[P ~string](obj object, phase P) string {
	if obj.GetDeletionTimestamp() != nil {
		return "Terminating"
	}
	return string(phase)
}

func accessModes(modes []corev1.PersistentVolumeAccessMode) string {
	var short []string
	for i, mode := range []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce, corev1.ReadOnlyMany, corev1.ReadWriteMany, corev1.ReadWriteOncePod} {
		if slices.Contains(modes, mode) {
			short = append(short, []string{"RWO", "ROX", "RWX", "RWOP"}[i])
		}
	}
	return strings.Join(short, ",")
}

func defaultClaim(c *claim) {
	podspec.DefaultClaim(&c.Spec)
	podspec.RoundUp(c.Status.Capacity, c.Status.AllocatedResources)
	c.Status.Phase = cmp.Or(c.Status.Phase, corev1.ClaimPending)
}

// alignDataSources copies whichever of dataSource and dataSourceRef is set to
// the other. Alone, a fresh dataSource counts only for a claim or a snapshot.
func alignDataSources(spec *corev1.PersistentVolumeClaimSpec, fresh bool) {
	if spec.DataSourceRef != nil && ptr.Deref(spec.DataSourceRef.Namespace, "") != "" {
		spec.DataSourceRef = nil // Sources in other namespaces are behind a feature gate.
	}
	switch source, ref := spec.DataSource, spec.DataSourceRef; {
	case source != nil && ref == nil:
		name := ptr.Deref(source.APIGroup, "") + "/" + source.Kind
		if fresh && name != "/PersistentVolumeClaim" && name != "snapshot.storage.k8s.io/VolumeSnapshot" {
			spec.DataSource = nil
			return
		}
		spec.DataSourceRef = &corev1.TypedObjectReference{APIGroup: source.APIGroup, Kind: source.Kind, Name: source.Name}
	case source == nil && ref != nil:
		spec.DataSource = &corev1.TypedLocalObjectReference{APIGroup: ref.APIGroup, Kind: ref.Kind, Name: ref.Name}
	}
}

func validateClaimUpdate(f check.Field, c, old *claim) {
	const classAnnotation = corev1.BetaStorageClassAnnotation
	allowed := old.Spec.DeepCopy()
	allowed.VolumeName = cmp.Or(allowed.VolumeName, c.Spec.VolumeName)
	annotated, hadAnnotation := old.Annotations[classAnnotation]
	if allowed.StorageClassName == nil && (!hadAnnotation || ptr.Equal(&annotated, c.Spec.StorageClassName)) {
		allowed.StorageClassName = c.Spec.StorageClassName
	} else {
		check.Immutable(f.At("metadata", "annotations").Key(classAnnotation), c.Annotations[classAnnotation], annotated)
	}
	size := c.Spec.Resources.Requests.Storage()
	if c.Status.Phase == corev1.ClaimBound {
		allowed.Resources.Requests[corev1.ResourceStorage] = *size
		allowed.VolumeAttributesClassName = c.Spec.VolumeAttributesClassName
	}
	if !semantic.Equal(allowed, &c.Spec) {
		f.At("spec").Forbidden("spec is immutable after creation except resources.requests and volumeAttributesClassName for bound claims")
	}
	if size.Cmp(*old.Spec.Resources.Requests.Storage()) < 0 && size.Cmp(*old.Status.Capacity.Storage()) <= 0 {
		f.At("spec", "resources", "requests", "storage").Forbidden("field can not be less than status.capacity")
	}
	check.Immutable(f.At("volumeMode"), c.Spec.VolumeMode, old.Spec.VolumeMode)
	if old.Status.CurrentVolumeAttributesClassName != nil && ptr.Deref(c.Spec.VolumeAttributesClassName, "") == "" {
		f.At("spec", "volumeAttributesClassName").Forbidden("may not be cleared once a class has been applied")
	}
}

func validateClaimStatus(f check.Field, c, _ *claim) {
	f = f.At("status")
	f.At("capacity").Quantities(c.Status.Capacity)
	f.At("allocatedResources").Quantities(c.Status.AllocatedResources)
	for _, state := range c.Status.AllocatedResourceStatuses {
		check.OneOf(f.At("allocatedResourceStatuses"), state,
			corev1.PersistentVolumeClaimControllerResizeInProgress, corev1.PersistentVolumeClaimControllerResizeInfeasible,
			corev1.PersistentVolumeClaimNodeResizePending, corev1.PersistentVolumeClaimNodeResizeInProgress, corev1.PersistentVolumeClaimNodeResizeInfeasible)
	}
}
