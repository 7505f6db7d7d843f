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

// ErrInUse says that a driver cannot expand a volume that is published.
var ErrInUse = errors.New("the volume grows when it is next mounted; restart its pods")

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
	release, err := m.hold(ctx, p.volume())
	if err != nil {
		return err
	}
	defer release()
	size := *r.Volume.Spec.Capacity.Storage()
	if p.refused == size.Value() {
		return ErrInUse
	}
	var failure error
	if p.grown != size.Value() {
		failure = m.expand(ctx, c, p, target(r.Dir))
	}
	if status.Code(failure) == codes.FailedPrecondition { // which must not be asked again
		p.refused = size.Value()
		m.note(r.Dir, p)
		return fmt.Errorf("%w: %w", c.failed("NodeExpandVolume", failure), ErrInUse)
	}
	claim = claim.DeepCopy()
	claim.Status.Conditions = slices.DeleteFunc(claim.Status.Conditions, func(c corev1.PersistentVolumeClaimCondition) bool {
		return c.Type == corev1.PersistentVolumeClaimResizing || c.Type == corev1.PersistentVolumeClaimFileSystemResizePending || c.Type == corev1.PersistentVolumeClaimNodeResizeError
	})
	switch status.Code(failure) {
	case codes.OK:
		claim.Status.Capacity = corev1.ResourceList{corev1.ResourceStorage: size}
		delete(claim.Status.AllocatedResourceStatuses, corev1.ResourceStorage)
	case codes.InvalidArgument, codes.OutOfRange, codes.NotFound, codes.Unimplemented: // which no retry would change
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

func (m *Manager) expand(ctx context.Context, c call, p publication, path string) error {
	if !c.can[spec.NodeServiceCapability_RPC_EXPAND_VOLUME] {
		return nil
	}
	secrets, err := m.secret(ctx, c.source().NodeExpandSecretRef)
	if err == nil {
		_, err = c.NodeExpandVolume(ctx, &spec.NodeExpandVolumeRequest{
			VolumeId: p.Handle, VolumePath: path, StagingTargetPath: p.Staging,
			CapacityRange: &spec.CapacityRange{RequiredBytes: c.Volume.Spec.Capacity.Storage().Value()}, VolumeCapability: c.capability(), Secrets: secrets,
		})
	}
	return err
}

// growStaged takes the one moment at which such a driver can expand a volume. If that fails, Grow tries and reports.
func (m *Manager) growStaged(ctx context.Context, c call) {
	p, _ := m.publication(c.Dir)
	if c.Growing && p.Staging != "" && p.refused == 0 && len(m.sharers(c.Dir, p)) == 0 && m.expand(ctx, c, p, p.Staging) == nil {
		p.grown = c.Volume.Spec.Capacity.Storage().Value()
		m.note(c.Dir, p)
	}
}

// Usage asks how full the volume in a folder is. It returns nil if the driver does not say.
func (m *Manager) Usage(ctx context.Context, dir string) *statsapi.FsStats {
	p, _ := m.publication(dir)
	d, err := m.driver(p.Driver)
	if err != nil || !d.can[spec.NodeServiceCapability_RPC_GET_VOLUME_STATS] {
		return nil
	}
	answer, err := d.NodeGetVolumeStats(ctx, &spec.NodeGetVolumeStatsRequest{VolumeId: p.Handle, VolumePath: target(dir), StagingTargetPath: p.Staging})
	if err != nil || len(answer.Usage) == 0 {
		return nil
	}
	stats := &statsapi.FsStats{Time: metav1.Now()}
	for _, u := range answer.Usage {
		total, free, used := new(uint64(max(u.Total, 0))), new(uint64(max(u.Available, 0))), new(uint64(max(u.Used, 0)))
		switch u.Unit {
		case spec.VolumeUsage_INODES:
			stats.Inodes, stats.InodesFree, stats.InodesUsed = total, free, used
		case spec.VolumeUsage_BYTES:
			stats.CapacityBytes, stats.AvailableBytes, stats.UsedBytes = total, free, used
		default:
		}
	}
	return stats
}
