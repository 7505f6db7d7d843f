package podspec

import (
	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Cgroup turns requests and limits of CPU and memory into cgroup settings.
func Cgroup(size corev1.ResourceRequirements) *cri.LinuxContainerResources {
	const (
		period, shortestQuota    = 100_000, 1000 // microseconds
		fewestShares, mostShares = 2, 262_144
	)
	resources := &cri.LinuxContainerResources{
		CpuShares:          min(max(size.Requests.Cpu().MilliValue()*1024/1000, fewestShares), mostShares),
		MemoryLimitInBytes: size.Limits.Memory().Value(),
	}
	resources.MemorySwapLimitInBytes = resources.MemoryLimitInBytes // no swap
	if milli := size.Limits.Cpu().MilliValue(); milli > 0 {
		resources.CpuPeriod, resources.CpuQuota = period, max(milli*period/1000, shortestQuota)
	}
	return resources
}
