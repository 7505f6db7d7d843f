package runtime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"strconv"

	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/node/cgroup"
	"cluster.local/proa/internal/node/wire"
)

func (r *Runtime) limits(resources *cri.LinuxContainerResources) cgroup.Limits {
	l := cgroup.Limits{
		CPUShares: resources.GetCpuShares(), CPUQuota: max(resources.GetCpuQuota(), cgroup.None), CPUPeriod: resources.GetCpuPeriod(),
		Memory: max(resources.GetMemoryLimitInBytes(), cgroup.None), MemoryAndSwap: resources.GetMemorySwapLimitInBytes(),
		HugePages: map[string]uint64{}, Files: map[string]string{},
	}
	for file, value := range map[string]string{"cpuset.cpus": resources.GetCpusetCpus(), "cpuset.mems": resources.GetCpusetMems()} {
		if value != "" {
			l.Files[file] = value
		}
	}
	maps.Copy(l.Files, resources.GetUnified())
	for _, pages := range resources.GetHugepageLimits() {
		if r.host.hugePages {
			l.HugePages[pages.GetPageSize()] = pages.GetLimit()
		} else if pages.GetLimit() > 0 {
			r.warnOnce("huge pages are not limited: the hugetlb cgroup controller is not mounted")
		}
	}
	return l
}

// podLimits adds a pod's overhead to whatever of its resources is limited.
func (r *Runtime) podLimits(pod *cri.LinuxPodSandboxConfig) cgroup.Limits {
	l, overhead := r.limits(pod.GetResources()), pod.GetOverhead()
	for limit, extra := range map[*int64]int64{
		&l.CPUShares: overhead.GetCpuShares(), &l.CPUQuota: overhead.GetCpuQuota(),
		&l.Memory: overhead.GetMemoryLimitInBytes(), &l.MemoryAndSwap: overhead.GetMemoryLimitInBytes(),
	} {
		if *limit > 0 && extra > 0 {
			*limit += extra
		}
	}
	if r.cfg.PodMaxPIDs > 0 {
		l.Files["pids.max"] = strconv.FormatInt(r.cfg.PodMaxPIDs, 10)
	}
	return l
}

// UpdatePodSandboxResources replaces a pod's limits: one that is not given is lifted.
// Raise them before those of its containers, and lower them afterwards.
func (r *Runtime) UpdatePodSandboxResources(ctx context.Context, req *cri.UpdatePodSandboxResourcesRequest) (*cri.UpdatePodSandboxResourcesResponse, error) {
	s, err := r.sandbox(ctx, req.GetPodSandboxId())
	if err != nil {
		return nil, err
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	if err := r.requireReady(s); err != nil {
		return nil, err
	}
	for _, c := range r.containersOf(s) {
		// On v1 no group may have less CPU than one below it, even an empty one.
		if state, _ := r.stateOf(c); state == cri.ContainerState_CONTAINER_EXITED {
			_ = c.Task.Cgroup.Limit(cgroup.Limits{CPUQuota: cgroup.None}) // it may have just been removed
		}
	}
	l := r.podLimits(&cri.LinuxPodSandboxConfig{Resources: req.GetResources(), Overhead: req.GetOverhead()})
	l.CPUQuota, l.Memory = cmp.Or(l.CPUQuota, cgroup.None), cmp.Or(l.Memory, cgroup.None)
	if err := s.cgroup.Resize(l); err != nil {
		return nil, fmt.Errorf("resize the pod: %w", err)
	}
	return &cri.UpdatePodSandboxResourcesResponse{}, nil
}

// UpdateContainerResources changes the limits that are given; -1 lifts one. If any
// cannot be set, all are put back. The OOM score stays as it is.
func (r *Runtime) UpdateContainerResources(ctx context.Context, req *cri.UpdateContainerResourcesRequest) (*cri.UpdateContainerResourcesResponse, error) {
	c, err := r.container(ctx, req.GetContainerId())
	if err != nil {
		return nil, err
	}
	c.changing.Lock()
	defer c.changing.Unlock()
	file := filepath.Join(c.Task.Dir, recordFile)
	record, err := wire.Load[containerRecord](file)
	if err != nil {
		return nil, err
	}
	before := record.Status.GetResources().GetLinux()
	after := mergeResources(before, req.GetLinux())
	record.Status.Resources = &cri.ContainerResources{Linux: after}
	if err = r.resize(c, after); err == nil {
		err = wire.Save(file, record)
	}
	if err != nil {
		return nil, fmt.Errorf("resize container %s: %w", c.id, errors.Join(err, r.resize(c, before)))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	c.Status.Resources = record.Status.Resources
	return &cri.UpdateContainerResourcesResponse{}, nil
}

func (r *Runtime) resize(c *container, resources *cri.LinuxContainerResources) error {
	l := r.limits(resources)
	l.CPUQuota, l.Memory = cmp.Or(l.CPUQuota, cgroup.None), cmp.Or(l.Memory, cgroup.None)
	return c.Task.Cgroup.Resize(l)
}

func mergeResources(current, change *cri.LinuxContainerResources) *cri.LinuxContainerResources {
	merged := &cri.LinuxContainerResources{}
	proto.Merge(merged, current)
	if change.GetMemoryLimitInBytes() != 0 {
		merged.MemorySwapLimitInBytes = 0 // it counts the memory too
	}
	if len(change.GetHugepageLimits()) > 0 {
		merged.HugepageLimits = nil
	}
	proto.Merge(merged, change)
	merged.OomScoreAdj = current.GetOomScoreAdj()
	return merged
}
