package kinds

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/api/check"
	"cluster.local/proa/internal/api/podspec"
	"cluster.local/proa/internal/semantic"
)

func csiDrivers() row {
	type driver = storagev1.CSIDriver
	return kind[*driver]{
		Plural: "csidrivers", ClusterScoped: true, ReturnDeleted: true, VersionRequired: true,
		Default:  defaultCSIDriver,
		Validate: validateCSIDriver,
		OnUpdate: func(d, old *driver) {
			if !semantic.Equal(d.Spec, old.Spec) {
				d.Generation = old.Generation + 1
			}
		},
		ValidateUpdate: func(f check.Field, d, old *driver) {
			check.Immutable(f.At("spec", "attachedRequired"), d.Spec.AttachRequired, old.Spec.AttachRequired)
			check.Immutable(f.At("spec", "volumeLifecycleModes"), d.Spec.VolumeLifecycleModes, old.Spec.VolumeLifecycleModes)
		},
		Columns: columns(
			flag("AttachRequired", func(d *driver) bool { return *d.Spec.AttachRequired }),
			flag("PodInfoOnMount", func(d *driver) bool { return *d.Spec.PodInfoOnMount }),
			flag("StorageCapacity", func(d *driver) bool { return *d.Spec.StorageCapacity }),
			text("TokenRequests", func(d *driver) string {
				return cmp.Or(joinEach(d.Spec.TokenRequests, func(t storagev1.TokenRequest) string { return t.Audience }), unset)
			}),
			flag("RequiresRepublish", func(d *driver) bool { return *d.Spec.RequiresRepublish }),
			text("Modes", func(d *driver) string {
				return joinEach(d.Spec.VolumeLifecycleModes, func(m storagev1.VolumeLifecycleMode) string { return string(m) })
			})),
	}
}

func defaultCSIDriver(d *storagev1.CSIDriver) {
	spec := &d.Spec
	spec.AttachRequired = cmp.Or(spec.AttachRequired, new(true))
	spec.FSGroupPolicy = cmp.Or(spec.FSGroupPolicy, new(storagev1.ReadWriteOnceWithFSTypeFSGroupPolicy))
	for _, off := range []**bool{&spec.PodInfoOnMount, &spec.StorageCapacity, &spec.RequiresRepublish, &spec.SELinuxMount} {
		*off = cmp.Or(*off, new(false))
	}
	if len(spec.VolumeLifecycleModes) == 0 {
		spec.VolumeLifecycleModes = []storagev1.VolumeLifecycleMode{storagev1.VolumeLifecyclePersistent}
	}
}

func validateCSIDriver(f check.Field, d *storagev1.CSIDriver) {
	f, spec := f.At("spec"), &d.Spec
	check.NilOrOneOf(f.At("fsGroupPolicy"), spec.FSGroupPolicy, storagev1.FileFSGroupPolicy, storagev1.NoneFSGroupPolicy, storagev1.ReadWriteOnceWithFSTypeFSGroupPolicy)
	for _, mode := range spec.VolumeLifecycleModes {
		check.OneOf(f.At("volumeLifecycleModes"), mode, storagev1.VolumeLifecycleEphemeral, storagev1.VolumeLifecyclePersistent)
	}
	check.AtLeast(f.At("nodeAllocatableUpdatePeriodSeconds"), spec.NodeAllocatableUpdatePeriodSeconds, 10)
	audiences := check.Seen[string]{}
	for at, token := range check.Each(f.At("tokenRequests"), spec.TokenRequests) {
		audiences.Once(at.At("audience"), token.Audience)
		check.Between(at.At("expirationSeconds"), token.ExpirationSeconds, 600, 1<<32)
	}
	f.Forbid("requires tokenRequests", map[string]bool{"serviceAccountTokenInSecrets": spec.ServiceAccountTokenInSecrets != nil && len(spec.TokenRequests) == 0})
}

func csiNodes() row {
	return kind[*storagev1.CSINode]{
		Plural: "csinodes", ClusterScoped: true, ReturnDeleted: true, VersionRequired: true,
		Validate: validateCSINode,
		ValidateUpdate: func(f check.Field, n, old *storagev1.CSINode) {
			for at, now := range check.Each(f.At("spec", "drivers"), n.Spec.Drivers) {
				if i := slices.IndexFunc(old.Spec.Drivers, func(d storagev1.CSINodeDriver) bool { return d.Name == now.Name }); i >= 0 {
					check.Immutable(at.At("nodeID"), now.NodeID, old.Spec.Drivers[i].NodeID)
					check.Immutable(at.At("topologyKeys"), now.TopologyKeys, old.Spec.Drivers[i].TopologyKeys)
				}
			}
		},
		Columns: columns(number("Drivers", func(n *storagev1.CSINode) int { return len(n.Spec.Drivers) })),
	}
}

func validateCSINode(f check.Field, n *storagev1.CSINode) {
	names := check.Seen[string]{}
	for at, d := range check.Each(f.At("spec", "drivers"), n.Spec.Drivers) {
		at.At("name").Must(d.Name, check.DriverName)
		names.Once(at.At("name"), d.Name)
		at.At("nodeID").Present(d.NodeID)
		at.At("nodeID").MaxLength(d.NodeID, 256)
		if d.Allocatable != nil {
			check.AtLeast(at.At("allocatable", "count"), d.Allocatable.Count, 0)
		}
		keys := check.Seen[string]{}
		for _, key := range d.TopologyKeys {
			at.Must(key, check.QualifiedName)
			keys.Once(at, key)
		}
	}
}

func csiStorageCapacities() row {
	type capacity = storagev1.CSIStorageCapacity
	return kind[*capacity]{
		Plural: "csistoragecapacities", VersionRequired: true,
		Validate: func(f check.Field, c *capacity) {
			f.At("nodeTopology").Selector(c.NodeTopology)
			f.At("storageClassName").Must(c.StorageClassName, check.DNSSubdomain)
			f.At("capacity").Quantity(c.Capacity)
		},
		ValidateUpdate: func(f check.Field, c, old *capacity) {
			check.Immutable(f.At("nodeTopology"), c.NodeTopology, old.NodeTopology)
			check.Immutable(f.At("storageClassName"), c.StorageClassName, old.StorageClassName)
		},
		Columns: nameAndDate[*capacity](),
	}
}

func volumeAttachments() row {
	type attachment = storagev1.VolumeAttachment
	return kind[*attachment]{
		Plural: "volumeattachments", ClusterScoped: true, Status: true, ReturnDeleted: true, VersionRequired: true,
		Default: func(a *attachment) {
			if inline := a.Spec.Source.InlineVolumeSpec; inline != nil {
				defaultPersistentVolume(inline)
			}
		},
		OnStatus:       func(a, old *attachment) { metav1.ResetObjectMetaForStatus(a, old) },
		Validate:       validateAttachment,
		ValidateUpdate: func(f check.Field, a, old *attachment) { check.Immutable(f.At("spec"), a.Spec, old.Spec) },
		ValidateStatus: func(f check.Field, a, _ *attachment) {
			f.At("status", "attachmentMetadata").MaxBytes(a.Status.AttachmentMetadata, 256<<10)
			for name, failure := range map[string]*storagev1.VolumeError{"attachError": a.Status.AttachError, "detachError": a.Status.DetachError} {
				if failure != nil {
					f.At("status", name, "message").MaxLength(failure.Message, 1024)
					check.AtLeast(f.At("status", name, "errorCode"), failure.ErrorCode, 0)
				}
			}
		},
		Columns: columns(
			text("Attacher", func(a *attachment) string { return a.Spec.Attacher }),
			text("PV", func(a *attachment) string { return ptr.Deref(a.Spec.Source.PersistentVolumeName, "") }),
			text("Node", func(a *attachment) string { return a.Spec.NodeName }),
			flag("Attached", func(a *attachment) bool { return a.Status.Attached })),
	}
}

func validateAttachment(f check.Field, a *storagev1.VolumeAttachment) {
	f, source := f.At("spec"), &a.Spec.Source
	f.At("attacher").Must(a.Spec.Attacher, check.DriverName)
	f.At("nodeName").Must(a.Spec.NodeName, check.DNSSubdomain)
	if len(check.Chosen(source)) != 1 {
		f.At("source").Required("must specify exactly one of inlineVolumeSpec and persistentVolumeName")
	}
	f.At("source", "persistentVolumeName").NilOr(source.PersistentVolumeName, check.DNSSubdomain)
	if inline := source.InlineVolumeSpec; inline != nil {
		f = f.At("source", "inlineVolumeSpec")
		f.At("csi").SetIf(inline.CSI != nil, true, "the volume is inline")
		podspec.ValidatePersistentSource(f, &inline.PersistentVolumeSource)
		podspec.ValidateAccessModes(f.At("accessModes"), inline.AccessModes)
		check.OneOf(f.At("persistentVolumeReclaimPolicy"), inline.PersistentVolumeReclaimPolicy, corev1.PersistentVolumeReclaimRetain)
		check.OneOf(f.At("volumeMode"), *inline.VolumeMode, corev1.PersistentVolumeFilesystem)
		f.Forbid("may not be specified in the context of inline volumes", map[string]bool{
			"claimRef": inline.ClaimRef != nil, "capacity": len(inline.Capacity) > 0, "nodeAffinity": inline.NodeAffinity != nil, "storageClassName": inline.StorageClassName != "",
		})
	}
}
