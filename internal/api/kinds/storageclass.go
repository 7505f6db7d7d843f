package kinds

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/api/check"
)

func storageClasses() row {
	type class = storagev1.StorageClass
	own := columns(
		text("Provisioner", func(c *class) string { return c.Provisioner }),
		text("ReclaimPolicy", func(c *class) string { return string(*c.ReclaimPolicy) }),
		text("VolumeBindingMode", func(c *class) string { return string(*c.VolumeBindingMode) }),
		flag("AllowVolumeExpansion", func(c *class) bool { return ptr.Deref(c.AllowVolumeExpansion, false) }))
	own[0].cell = func(c *class) any {
		if c.Annotations["storageclass.kubernetes.io/is-default-class"] == "true" || c.Annotations["storageclass.beta.kubernetes.io/is-default-class"] == "true" {
			return c.Name + " (default)"
		}
		return c.Name
	}
	return kind[*class]{
		Plural: "storageclasses", Short: []string{"sc"}, ClusterScoped: true, ReturnDeleted: true,
		Default: func(c *class) {
			c.ReclaimPolicy = cmp.Or(c.ReclaimPolicy, new(corev1.PersistentVolumeReclaimDelete))
			c.VolumeBindingMode = cmp.Or(c.VolumeBindingMode, new(storagev1.VolumeBindingImmediate))
		},
		Validate: validateStorageClass,
		ValidateUpdate: func(f check.Field, c, old *class) {
			check.Immutable(f.At("parameters"), c.Parameters, old.Parameters)
			check.Immutable(f.At("provisioner"), c.Provisioner, old.Provisioner)
			check.Immutable(f.At("reclaimPolicy"), c.ReclaimPolicy, old.ReclaimPolicy)
			check.Immutable(f.At("volumeBindingMode"), c.VolumeBindingMode, old.VolumeBindingMode)
		},
		Columns: own,
	}
}

func volumeAttributesClasses() row {
	type class = storagev1.VolumeAttributesClass
	return kind[*class]{
		Plural: "volumeattributesclasses", Short: []string{"vac"}, ClusterScoped: true, ReturnDeleted: true,
		Validate: func(f check.Field, c *class) {
			f.At("driverName").Must(strings.ToLower(c.DriverName), check.QualifiedName)
			validateParameters(f.At("parameters"), c.Parameters)
			if len(c.Parameters) == 0 {
				f.At("parameters").Required("must have at least one parameter")
			}
		},
		ValidateUpdate: func(f check.Field, c, old *class) {
			check.Immutable(f.At("driverName"), c.DriverName, old.DriverName)
			check.Immutable(f.At("parameters"), c.Parameters, old.Parameters)
		},
		Columns: columns(text("DriverName", func(c *class) string { return c.DriverName })),
	}
}

func validateStorageClass(f check.Field, c *storagev1.StorageClass) {
	f.At("provisioner").Must(strings.ToLower(c.Provisioner), check.QualifiedName)
	validateParameters(f.At("parameters"), c.Parameters)
	if *c.ReclaimPolicy != "" {
		check.OneOf(f.At("reclaimPolicy"), *c.ReclaimPolicy, corev1.PersistentVolumeReclaimDelete, corev1.PersistentVolumeReclaimRetain)
	}
	check.OneOf(f.At("volumeBindingMode"), *c.VolumeBindingMode, storagev1.VolumeBindingImmediate, storagev1.VolumeBindingWaitForFirstConsumer)
	terms := check.Seen[string]{}
	for at, term := range check.Each(f.At("allowedTopologies"), c.AllowedTopologies) {
		at, keys, meaning := at.At("matchLabelExpressions"), check.Seen[string]{}, map[string][]string{}
		check.NotEmpty(at, term.MatchLabelExpressions)
		for at, r := range check.Each(at, term.MatchLabelExpressions) {
			at.At("key").Is(r.Key, check.QualifiedName)
			keys.Once(at.At("key"), r.Key)
			check.NotEmpty(at.At("values"), r.Values)
			check.Distinct(at.At("values"), r.Values, check.Anything)
			meaning[r.Key] = slices.Sorted(slices.Values(r.Values))
		}
		terms.Once(at, fmt.Sprint(meaning))
	}
}

// validateParameters bounds what is passed to a storage driver unread.
func validateParameters(f check.Field, parameters map[string]string) {
	f.MaxItems(len(parameters), 512)
	f.MaxBytes(parameters, 256<<10)
	if _, ok := parameters[""]; ok {
		f.Invalid("", "a key can not be empty")
	}
}
