package stats

import (
	"context"
	"maps"
	"path/filepath"
	"slices"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

	"cluster.local/proa/internal/node/diskuse"
	"cluster.local/proa/internal/node/podspec"
)

// Disk is what a pod has written.
type Disk struct {
	Roots, Logs map[string]diskuse.Space // by container
	Volumes     map[string]diskuse.Space
	// Total leaves out the volumes that are kept in memory.
	Total diskuse.Space
}

// Disk walks a pod's files.
func (c *Collector) Disk(ctx context.Context, pod Pod) Disk {
	d := Disk{Roots: map[string]diskuse.Space{}, Logs: map[string]diskuse.Space{}, Volumes: map[string]diskuse.Space{}}
	running, _ := pod.Runtime.ListContainers(ctx, &cri.ListContainersRequest{Filter: &cri.ContainerFilter{
		LabelSelector: map[string]string{podspec.PodUIDLabel: string(pod.UID)}, State: &cri.ContainerStateValue{State: cri.ContainerState_CONTAINER_RUNNING},
	}})
	for _, container := range running.GetContainers() {
		answer, _ := pod.Runtime.ContainerStats(ctx, &cri.ContainerStatsRequest{ContainerId: container.Id}) // it may have just gone
		layer := answer.GetStats().GetWritableLayer()
		d.Roots[container.Metadata.Name] = diskuse.Space{Bytes: layer.GetUsedBytes().GetValue(), Inodes: layer.GetInodesUsed().GetValue()}
	}
	for container := range podspec.Containers(&pod.Spec) {
		d.Logs[container.Name] = diskuse.Of(filepath.Join(podspec.LogDir(c.LogDir, pod.Pod), container.Name))
		d.Total.Add(d.Logs[container.Name])
		d.Total.Add(d.Roots[container.Name])
	}
	for _, v := range pod.Spec.Volumes {
		if dir, ok := pod.Volumes[v.Name]; ok {
			d.Volumes[v.Name] = diskuse.Of(dir)
		}
		if v.ConfigMap != nil || v.EmptyDir != nil && v.EmptyDir.Medium == "" {
			d.Total.Add(d.Volumes[v.Name])
		}
	}
	return d
}

func addDisk(pod *statsapi.PodStats, d Disk, whole *statsapi.FsStats) {
	share := func(u diskuse.Space) *statsapi.FsStats {
		s := *whole
		s.UsedBytes, s.InodesUsed = &u.Bytes, &u.Inodes
		return &s
	}
	pod.EphemeralStorage = share(d.Total)
	for i, c := range pod.Containers {
		pod.Containers[i].Rootfs, pod.Containers[i].Logs = share(d.Roots[c.Name]), share(d.Logs[c.Name])
	}
	for _, name := range slices.Sorted(maps.Keys(d.Volumes)) {
		pod.VolumeStats = append(pod.VolumeStats, statsapi.VolumeStats{Name: name, FsStats: *share(d.Volumes[name])})
	}
}
