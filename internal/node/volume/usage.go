package volume

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

	"cluster.local/proa/internal/node/diskuse"
	"cluster.local/proa/internal/node/stats"
	"cluster.local/proa/internal/storage"
)

// Usage measures the pod's external volumes. One that is not mounted, or whose driver does not answer, is left out.
func (s *Set) Usage(ctx context.Context, pod *corev1.Pod) (all []statsapi.VolumeStats) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	for i := range pod.Spec.Volumes {
		v := &pod.Spec.Volumes[i]
		if !storage.External(v) {
			continue
		}
		var measured *statsapi.FsStats
		switch p, err := s.placement(v.Name); {
		case err != nil:
		case p.Driver != "":
			measured = s.CSI.Usage(ctx, p.Driver)
		case !p.Block:
			if measured, _ = stats.Filesystem(p.Path); measured != nil && p.Folder {
				used := diskuse.Of(p.Path)
				measured.UsedBytes, measured.InodesUsed = &used.Bytes, &used.Inodes
			}
		}
		if measured == nil {
			continue
		}
		one := statsapi.VolumeStats{Name: v.Name, FsStats: *measured}
		if claim := storage.ClaimName(pod, v); claim != "" {
			one.PVCRef = &statsapi.PVCReference{Namespace: pod.Namespace, Name: claim}
		}
		all = append(all, one)
	}
	return all
}
