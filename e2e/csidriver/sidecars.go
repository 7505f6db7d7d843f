package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	storageclient "k8s.io/client-go/kubernetes/typed/storage/v1"
	"k8s.io/client-go/rest"
	helpers "k8s.io/component-helpers/storage/volume"

	"cluster.local/proa/internal/storage"
)

const attacherFinalizer = "example.com/attached"

// sidecars poll, so that they go on at once when a killed API is back.
type sidecars struct {
	*driver
	core    *coreclient.CoreV1Client
	storage *storageclient.StorageV1Client
}

func control(ctx context.Context, d *driver) error {
	config, err := rest.InClusterConfig()
	if err != nil {
		return err
	}
	config.QPS, config.Timeout = -1, 5*time.Second
	s := sidecars{d, coreclient.NewForConfigOrDie(config), storageclient.NewForConfigOrDie(config)}
	for pace, last := time.Tick(100*time.Millisecond), ""; ctx.Err() == nil; <-pace {
		if err := s.pass(ctx); err != nil && err.Error() != last {
			last = err.Error()
			fmt.Fprintln(os.Stderr, err)
		}
	}
	return nil
}

func (s sidecars) pass(ctx context.Context) error {
	claims, claimsErr := s.core.PersistentVolumeClaims("").List(ctx, metav1.ListOptions{})
	volumes, volumesErr := s.core.PersistentVolumes().List(ctx, metav1.ListOptions{})
	attachments, attachmentsErr := s.storage.VolumeAttachments().List(ctx, metav1.ListOptions{})
	err := errors.Join(claimsErr, volumesErr, attachmentsErr)
	if err != nil {
		return err
	}
	own := map[string]*corev1.PersistentVolume{}
	for _, stored := range volumes.Items {
		if volume, err := storage.Translate(&stored); err == nil && volume.Spec.CSI != nil && volume.Spec.CSI.Driver == s.name {
			own[volume.Name] = volume
		}
	}
	for _, claim := range claims.Items {
		if volume := own[claim.Spec.VolumeName]; volume != nil {
			err = errors.Join(err, s.resize(ctx, &claim, volume))
		} else if claim.Spec.VolumeName == "" && claim.Annotations[helpers.AnnStorageProvisioner] == s.name {
			err = errors.Join(err, s.provision(ctx, &claim))
		}
	}
	for _, a := range attachments.Items {
		if inline := a.Spec.Source.InlineVolumeSpec; a.Spec.Attacher == s.name && inline != nil {
			err = errors.Join(err, s.attach(ctx, &a, inline))
		} else if volume := own[*cmp.Or(a.Spec.Source.PersistentVolumeName, new(""))]; volume != nil {
			err = errors.Join(err, s.attach(ctx, &a, &volume.Spec))
		}
	}
	for _, volume := range own {
		attached := slices.ContainsFunc(attachments.Items, func(a storagev1.VolumeAttachment) bool {
			return *cmp.Or(a.Spec.Source.PersistentVolumeName, new("")) == volume.Name
		})
		if !attached && volume.Status.Phase == corev1.VolumeReleased && volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete {
			err = errors.Join(err, s.delete(ctx, volume))
		}
	}
	return err
}

func capabilityOf(modes []corev1.PersistentVolumeAccessMode) *csi.VolumeCapability {
	mode := csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER
	if slices.Contains(modes, corev1.ReadWriteMany) {
		mode = csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
	}
	return &csi.VolumeCapability{AccessMode: &csi.VolumeCapability_AccessMode{Mode: mode}}
}

// provision takes the parameters fsType, and secret, which names one for staging in the claim's namespace.
func (s sidecars) provision(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	class, err := s.storage.StorageClasses().Get(ctx, *claim.Spec.StorageClassName, metav1.GetOptions{})
	if err != nil {
		return err
	}
	name, size := "pvc-"+string(claim.UID), claim.Spec.Resources.Requests.Storage()
	made, err := s.CreateVolume(ctx, &csi.CreateVolumeRequest{
		Name: name, CapacityRange: &csi.CapacityRange{RequiredBytes: size.Value()}, VolumeCapabilities: []*csi.VolumeCapability{capabilityOf(claim.Spec.AccessModes)},
	})
	if err != nil {
		return err
	}
	source := &corev1.CSIPersistentVolumeSource{Driver: s.name, VolumeHandle: made.Volume.VolumeId, FSType: class.Parameters["fsType"]}
	if secret := class.Parameters["secret"]; secret != "" {
		source.NodeStageSecretRef = &corev1.SecretReference{Namespace: claim.Namespace, Name: secret}
	}
	_, err = s.core.PersistentVolumes().Create(ctx, &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{helpers.AnnDynamicallyProvisioned: s.name}},
		Spec: corev1.PersistentVolumeSpec{
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: source}, Capacity: corev1.ResourceList{corev1.ResourceStorage: *size},
			AccessModes: claim.Spec.AccessModes, VolumeMode: claim.Spec.VolumeMode, ClaimRef: storage.Reference(claim),
			StorageClassName: class.Name, MountOptions: class.MountOptions, PersistentVolumeReclaimPolicy: *class.ReclaimPolicy,
		},
	}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

func (s sidecars) delete(ctx context.Context, volume *corev1.PersistentVolume) error {
	if _, err := s.DeleteVolume(ctx, &csi.DeleteVolumeRequest{VolumeId: volume.Spec.CSI.VolumeHandle}); err != nil {
		return err
	}
	return s.core.PersistentVolumes().Delete(ctx, volume.Name, metav1.DeleteOptions{})
}

func (s sidecars) resize(ctx context.Context, claim *corev1.PersistentVolumeClaim, volume *corev1.PersistentVolume) error {
	size := claim.Spec.Resources.Requests.Storage()
	if claim.Status.Phase != corev1.ClaimBound || size.Cmp(*claim.Status.Capacity.Storage()) <= 0 || len(claim.Status.AllocatedResourceStatuses) > 0 {
		return nil
	}
	request := &csi.ControllerExpandVolumeRequest{VolumeId: volume.Spec.CSI.VolumeHandle, CapacityRange: &csi.CapacityRange{RequiredBytes: size.Value()}}
	if _, err := s.ControllerExpandVolume(ctx, request); err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `{"spec": {"capacity": {"storage": %q}}}`, size)
	if _, err := s.core.PersistentVolumes().Patch(ctx, volume.Name, "application/merge-patch+json", patch, metav1.PatchOptions{}); err != nil {
		return err
	}
	claim.Status.AllocatedResourceStatuses = map[corev1.ResourceName]corev1.ClaimResourceStatus{corev1.ResourceStorage: corev1.PersistentVolumeClaimNodeResizePending}
	_, err := s.core.PersistentVolumeClaims(claim.Namespace).UpdateStatus(ctx, claim, metav1.UpdateOptions{})
	return err
}

func (s sidecars) attach(ctx context.Context, a *storagev1.VolumeAttachment, volume *corev1.PersistentVolumeSpec) (err error) {
	objects, id := s.storage.VolumeAttachments(), volume.CSI.VolumeHandle
	if a.DeletionTimestamp != nil {
		if _, err = s.ControllerUnpublishVolume(ctx, &csi.ControllerUnpublishVolumeRequest{VolumeId: id, NodeId: a.Spec.NodeName}); err == nil {
			a.Finalizers = nil
			_, err = objects.Update(ctx, a, metav1.UpdateOptions{})
		}
		return err
	} else if a.Status.Attached {
		return nil
	}
	a.Finalizers = []string{attacherFinalizer}
	if a, err = objects.Update(ctx, a, metav1.UpdateOptions{}); err != nil {
		return err
	}
	done, err := s.ControllerPublishVolume(ctx, &csi.ControllerPublishVolumeRequest{VolumeId: id, NodeId: a.Spec.NodeName, VolumeCapability: capabilityOf(volume.AccessModes)})
	if a.Status = (storagev1.VolumeAttachmentStatus{Attached: true, AttachmentMetadata: done.GetPublishContext()}); err != nil {
		a.Status = storagev1.VolumeAttachmentStatus{AttachError: &storagev1.VolumeError{Message: err.Error()}}
	}
	_, err = objects.UpdateStatus(ctx, a, metav1.UpdateOptions{})
	return err
}
