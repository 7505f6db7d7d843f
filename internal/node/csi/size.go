package csi

import (
	"context"
	"errors"
	"fmt"
	"slices"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
)

// AwaitsGrowth tells whether a resizer has done its part for a claim, and left the rest to the node.
func AwaitsGrowth(claim *corev1.PersistentVolumeClaim) bool {
	if state, known := claim.Status.AllocatedResourceStatuses[corev1.ResourceStorage]; known {
		return state == corev1.PersistentVolumeClaimNodeResizePending || state == corev1.PersistentVolumeClaimNodeResizeInProgress
	}
	return slices.ContainsFunc(claim.Status.Conditions, func(c corev1.PersistentVolumeClaimCondition) bool {
		return c.Type == corev1.PersistentVolumeClaimFileSystemResizePending && c.Status == corev1.ConditionTrue
	})
}

// Grow has a mounted volume fill the size that it has been given, and says so in its claim.
func (m *Manager) Grow(ctx context.Context, r Request, claim *corev1.PersistentVolumeClaim) error {
	c, _, err := m.begin(ctx, r)
	if err != nil {
		return err
	}
	p, _ := m.publication(r.Dir)
	secrets, err := m.secret(ctx, c.source().NodeExpandSecretRef)
	if err != nil {
		return err
	}
	release, err := m.hold(ctx, p.volume())
	if err != nil {
		return err
	}
	defer release()
	size := *r.Volume.Spec.Capacity.Storage()
	var failure error
	if c.can[spec.NodeServiceCapability_RPC_EXPAND_VOLUME] {
		_, failure = c.NodeExpandVolume(ctx, &spec.NodeExpandVolumeRequest{
			VolumeId: p.Handle, VolumePath: target(r.Dir), StagingTargetPath: p.Staging,
			CapacityRange: &spec.CapacityRange{RequiredBytes: size.Value()}, VolumeCapability: c.capability(), Secrets: secrets,
		})
	}
	claim = claim.DeepCopy()
	claim.Status.Conditions = slices.DeleteFunc(claim.Status.Conditions, func(c corev1.PersistentVolumeClaimCondition) bool {
		return c.Type == corev1.PersistentVolumeClaimResizing || c.Type == corev1.PersistentVolumeClaimFileSystemResizePending || c.Type == corev1.PersistentVolumeClaimNodeResizeError
	})
	switch status.Code(failure) {
	case codes.OK:
		claim.Status.Capacity = corev1.ResourceList{corev1.ResourceStorage: size}
		delete(claim.Status.AllocatedResourceStatuses, corev1.ResourceStorage)
	case codes.InvalidArgument, codes.OutOfRange, codes.NotFound: // which no retry would change
		claim.Status.AllocatedResourceStatuses = map[corev1.ResourceName]corev1.ClaimResourceStatus{corev1.ResourceStorage: corev1.PersistentVolumeClaimNodeResizeInfeasible}
		claim.Status.Conditions = append(claim.Status.Conditions, corev1.PersistentVolumeClaimCondition{
			Type: corev1.PersistentVolumeClaimNodeResizeError, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now(), Message: status.Convert(failure).Message(),
		})
	default:
		return c.failed("NodeExpandVolume", failure)
	}
	if _, err = m.Client.CoreV1().PersistentVolumeClaims(claim.Namespace).UpdateStatus(ctx, claim, metav1.UpdateOptions{}); err != nil {
		err = fmt.Errorf("report the new size: %w", err)
	}
	return errors.Join(c.failed("NodeExpandVolume", failure), err)
}

// Usage asks how full the volume in a folder is. It returns nil if the driver does not say.
func (m *Manager) Usage(ctx context.Context, dir string) *statsapi.FsStats {
	p, _ := m.publication(dir)
	d, err := m.driver(p.Driver)
	if err != nil || !d.can[spec.NodeServiceCapability_RPC_GET_VOLUME_STATS] {
		return nil
	}
	answer, err := d.NodeGetVolumeStats(ctx, &spec.NodeGetVolumeStatsRequest{VolumeId: p.Handle, VolumePath: target(dir), StagingTargetPath: p.Staging})
	if err != nil {
		return nil
	}
	stats := &statsapi.FsStats{Time: metav1.Now()}
	for _, u := range answer.Usage {
		total, free, used := new(uint64(max(u.Total, 0))), new(uint64(max(u.Available, 0))), new(uint64(max(u.Used, 0)))
		if u.Unit == spec.VolumeUsage_INODES {
			stats.Inodes, stats.InodesFree, stats.InodesUsed = total, free, used
		} else {
			stats.CapacityBytes, stats.AvailableBytes, stats.UsedBytes = total, free, used
		}
	}
	return stats
}
