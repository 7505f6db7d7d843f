package podspec

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/api/check"
)

// DefaultClaim fills in what a claim for storage, or its template, leaves out.
func DefaultClaim(spec *corev1.PersistentVolumeClaimSpec) {
	spec.VolumeMode = cmp.Or(spec.VolumeMode, new(corev1.PersistentVolumeFilesystem))
	RoundUp(spec.Resources.Limits, spec.Resources.Requests)
}

// ValidateClaim checks a defaulted claim for storage, or its template.
func ValidateClaim(f check.Field, spec *corev1.PersistentVolumeClaimSpec) {
	ValidateAccessModes(f.At("accessModes"), spec.AccessModes)
	f.At("selector").Selector(spec.Selector)
	size := f.At("resources").Key(string(corev1.ResourceStorage))
	if storage, ok := spec.Resources.Requests[corev1.ResourceStorage]; !ok {
		size.Required("")
	} else if storage.Sign() <= 0 {
		size.Invalid(storage.String(), "must be greater than zero")
	}
	f.At("storageClassName").May(ptr.Deref(spec.StorageClassName, ""), check.DNSSubdomain)
	f.At("volumeAttributesClassName").May(ptr.Deref(spec.VolumeAttributesClassName, ""), check.DNSSubdomain)
	check.NilOrOneOf(f.At("volumeMode"), spec.VolumeMode, corev1.PersistentVolumeBlock, corev1.PersistentVolumeFilesystem)

	source, ref := spec.DataSource, spec.DataSourceRef
	if source != nil {
		validateDataSource(f.At("dataSource"), source.APIGroup, source.Kind, source.Name)
	}
	if ref != nil {
		validateDataSource(f.At("dataSourceRef"), ref.APIGroup, ref.Kind, ref.Name)
	}
	if source != nil && ref != nil && (!ptr.Equal(source.APIGroup, ref.APIGroup) || source.Kind != ref.Kind || source.Name != ref.Name) {
		f.Invalid(ref, "dataSource must match dataSourceRef")
	}
}

// ValidateTemplateMeta checks the metadata in a template for claims, whose names
// and owners are not the template's to choose.
func ValidateTemplateMeta(f check.Field, meta *metav1.ObjectMeta) {
	f.At("labels").Labels(meta.Labels)
	f.At("annotations").Annotations(meta.Annotations)
	f.Forbid("cannot be set", map[string]bool{
		"name": meta.Name != "", "generateName": meta.GenerateName != "", "namespace": meta.Namespace != "", "uid": meta.UID != "",
		"ownerReferences": len(meta.OwnerReferences) > 0, "finalizers": len(meta.Finalizers) > 0,
	})
}

// ValidateAccessModes checks how a volume, or a claim for one, may be mounted.
func ValidateAccessModes(f check.Field, modes []corev1.PersistentVolumeAccessMode) {
	if len(modes) == 0 {
		f.Required("at least 1 access mode is required")
	}
	for _, mode := range modes {
		check.NilOrOneOf(f, &mode, corev1.ReadOnlyMany, corev1.ReadWriteMany, corev1.ReadWriteOnce, corev1.ReadWriteOncePod)
	}
	other := func(mode corev1.PersistentVolumeAccessMode) bool { return mode != corev1.ReadWriteOncePod }
	if slices.Contains(modes, corev1.ReadWriteOncePod) && slices.ContainsFunc(modes, other) {
		f.Forbidden("may not use ReadWriteOncePod with other access modes")
	}
}

func validateDataSource(f check.Field, group *string, kind, name string) {
	f.At("name").Present(name)
	f.At("kind").Present(kind)
	f.At("apiGroup").May(ptr.Deref(group, ""), check.DNSSubdomain)
	if ptr.Deref(group, "") == "" && kind != "PersistentVolumeClaim" {
		f.Invalid(kind, "must be 'PersistentVolumeClaim' when referencing the default apiGroup")
	}
}
