// Package storage is what controllers, nodes and the API must agree on about
// persistent volumes: their names, their drivers, and which pods use them.
package storage

import (
	"crypto/sha256"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/component-helpers/storage/ephemeral"
	translation "k8s.io/csi-translation-lib"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"
)

// ClaimName returns the claim behind one of a pod's volumes, or "".
func ClaimName(pod *corev1.Pod, v *corev1.Volume) string {
	switch {
	case v.PersistentVolumeClaim != nil:
		return v.PersistentVolumeClaim.ClaimName
	case v.Ephemeral != nil:
		return ephemeral.VolumeClaimName(pod, v)
	}
	return ""
}

// ClaimNames returns the claims that a pod mounts.
func ClaimNames(pod *corev1.Pod) (names []string) {
	for i := range pod.Spec.Volumes {
		if name := ClaimName(pod, &pod.Spec.Volumes[i]); name != "" && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// Migrated tells whether a pod's volume is of an in-tree type that a CSI driver now serves.
func Migrated(v *corev1.Volume) bool {
	return v.Cinder != nil || v.AWSElasticBlockStore != nil || v.GCEPersistentDisk != nil || v.AzureDisk != nil ||
		v.AzureFile != nil || v.VsphereVolume != nil || v.PortworxVolume != nil
}

// External tells whether a volume's files are kept by something other than its pod or a folder that the pod names.
func External(v *corev1.Volume) bool {
	return v.PersistentVolumeClaim != nil || v.Ephemeral != nil || v.CSI != nil || v.NFS != nil || Migrated(v)
}

// HasExternal tells whether any of a pod's volumes is External.
func HasExternal(pod *corev1.Pod) bool {
	for i := range pod.Spec.Volumes {
		if External(&pod.Spec.Volumes[i]) {
			return true
		}
	}
	return false
}

// Translate returns a volume of a migrated type as its CSI driver knows it, and any other as it is.
func Translate(volume *corev1.PersistentVolume) (*corev1.PersistentVolume, error) {
	if volume.Spec.CSI != nil || !translation.New().IsPVMigratable(volume) {
		return volume, nil
	}
	return translation.New().TranslateInTreePVToCSI(klog.Background(), volume)
}

// TranslateInline returns the PersistentVolume that stands for a Migrated volume. It is not stored.
func TranslateInline(pod *corev1.Pod, v *corev1.Volume) (*corev1.PersistentVolume, error) {
	return translation.New().TranslateInTreeInlineVolumeToCSI(klog.Background(), v, pod.Namespace)
}

// DriverFor returns the CSI driver that has taken over an in-tree provisioner, or "".
func DriverFor(provisioner string) string {
	driver, _ := translation.New().GetCSINameFromInTreeName(provisioner) // which fails for any other
	return driver
}

// TranslateClass returns a class as its CSI driver knows it.
func TranslateClass(class *storagev1.StorageClass) (*storagev1.StorageClass, error) {
	driver := DriverFor(class.Provisioner)
	if driver == "" {
		return class, nil
	}
	translated, err := translation.New().TranslateInTreeStorageClassToCSI(klog.Background(), class.Provisioner, class)
	if err == nil {
		translated.Provisioner = driver
	}
	return translated, err
}

// Supported tells whether a node can mount a volume of this type.
func Supported(volume *corev1.PersistentVolume) bool {
	s := &volume.Spec
	return s.CSI != nil || s.Local != nil || s.HostPath != nil || s.NFS != nil || translation.New().IsPVMigratable(volume)
}

// UniqueName is what a Node's status calls a driver's volume.
func UniqueName(driver, handle string) corev1.UniqueVolumeName {
	return corev1.UniqueVolumeName("kubernetes.io/csi/" + driver + "^" + handle)
}

// AttachmentName is the name of the VolumeAttachment of a volume and a node.
func AttachmentName(driver, handle, node string) string {
	return fmt.Sprintf("csi-%x", sha256.Sum256([]byte(handle+driver+node)))
}

// NeedsAttaching tells whether a driver's volumes must be attached. object is nil if it has no CSIDriver.
func NeedsAttaching(driver string, object *storagev1.CSIDriver) bool {
	return driver != NodeDisk && (object == nil || ptr.Deref(object.Spec.AttachRequired, true))
}

// ManyNodes tells whether a volume may be on several nodes at once.
func ManyNodes(volume *corev1.PersistentVolume) bool {
	return slices.Contains(volume.Spec.AccessModes, corev1.ReadWriteMany) || slices.Contains(volume.Spec.AccessModes, corev1.ReadOnlyMany)
}

// Reaches tells whether a volume's affinity admits a node.
func Reaches(volume *corev1.PersistentVolume, node *corev1.Node) bool {
	if volume.Spec.NodeAffinity == nil || volume.Spec.NodeAffinity.Required == nil {
		return true
	}
	matches, _ := nodeaffinity.NewLazyErrorNodeSelector(volume.Spec.NodeAffinity.Required).Match(node) // a bad term admits none
	return matches
}

// BoundTo tells whether a claim and a volume name each other.
func BoundTo(claim *corev1.PersistentVolumeClaim, volume *corev1.PersistentVolume) bool {
	return claim.Spec.VolumeName == volume.Name && volume.Spec.ClaimRef != nil && volume.Spec.ClaimRef.UID == claim.UID
}

// Reference is how a volume names its claim.
func Reference(claim *corev1.PersistentVolumeClaim) *corev1.ObjectReference {
	return &corev1.ObjectReference{
		APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID, ResourceVersion: claim.ResourceVersion,
	}
}

// IsBlock tells whether a volume mode is that of a raw device.
func IsBlock(mode *corev1.PersistentVolumeMode) bool {
	return mode != nil && *mode == corev1.PersistentVolumeBlock
}
