package runtime

import (
	"context"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// ListContainerStats returns the CPU time and working set of running containers.
func (r *Runtime) ListContainerStats(ctx context.Context, req *cri.ListContainerStatsRequest) (*cri.ListContainerStatsResponse, error) {
	wanted := req.GetFilter()
	running, err := r.ListContainers(ctx, &cri.ListContainersRequest{Filter: &cri.ContainerFilter{
		Id: wanted.GetId(), PodSandboxId: wanted.GetPodSandboxId(), LabelSelector: wanted.GetLabelSelector(),
		State: &cri.ContainerStateValue{State: cri.ContainerState_CONTAINER_RUNNING},
	}})
	if err != nil {
		return nil, err
	}
	list := &cri.ListContainerStatsResponse{}
	for _, listed := range running.Containers {
		c := r.findContainer(listed.Id)
		if c == nil {
			continue
		}
		cpu, memory, err := c.Task.Cgroup.Usage()
		if err != nil {
			continue // it has just been removed
		}
		now := time.Now().UnixNano()
		list.Stats = append(list.Stats, &cri.ContainerStats{
			Attributes: &cri.ContainerAttributes{Id: listed.Id, Metadata: listed.Metadata, Labels: listed.Labels, Annotations: listed.Annotations},
			Cpu:        &cri.CpuUsage{Timestamp: now, UsageCoreNanoSeconds: &cri.UInt64Value{Value: cpu}},
			Memory:     &cri.MemoryUsage{Timestamp: now, WorkingSetBytes: &cri.UInt64Value{Value: memory}},
		})
	}
	return list, nil
}
