package podspec

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"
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

// Size returns a container's requests and limits. One that has no limit of its own has the pod's.
func Size(pod *corev1.Pod, c *corev1.Container) corev1.ResourceRequirements {
	size := c.Resources
	if whole := pod.Spec.Resources; whole != nil && len(whole.Limits) > 0 {
		size.Limits = maps.Clone(whole.Limits)
		maps.Copy(size.Limits, c.Resources.Limits)
	}
	return size
}

// PodCgroup returns the settings of the pod as a whole, without its overhead.
// It has a limit if it sets one, or if each of its containers does.
func PodCgroup(pod *corev1.Pod) *cri.LinuxContainerResources {
	options := resourcehelper.PodResourcesOptions{ExcludeOverhead: true}
	size := corev1.ResourceRequirements{Requests: resourcehelper.PodRequests(pod, options), Limits: resourcehelper.PodLimits(pod, options)}
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		own := Size(pod, &c).Limits
		maps.DeleteFunc(size.Limits, func(name corev1.ResourceName, _ resource.Quantity) bool {
			limit := own[name]
			return limit.IsZero()
		})
	}
	return Cgroup(size)
}

func containerResources(pod *corev1.Pod, c *corev1.Container, node Node) *cri.LinuxContainerResources {
	size := Size(pod, c)
	resources := Cgroup(size)
	resources.OomScoreAdj = oomScore(pod, c, node.Capacity.Memory().Value())
	for _, name := range slices.Sorted(maps.Keys(node.Capacity)) {
		page, ok := strings.CutPrefix(string(name), corev1.ResourceHugePagesPrefix)
		if pool, limit := node.Capacity[name], size.Limits[name]; ok && !pool.IsZero() { // zero for those who asked for none
			resources.HugepageLimits = append(resources.HugepageLimits, &cri.HugepageLimit{
				PageSize: strings.TrimSuffix(page, "i") + "B", Limit: uint64(limit.Value()),
			})
		}
	}
	return resources
}

// oomScore has the kernel take first those who were promised least.
func oomScore(pod *corev1.Pod, c *corev1.Container, memory int64) int64 {
	const guaranteed, bestEffort = -997, 1000
	switch {
	case pod.Status.QOSClass == corev1.PodQOSGuaranteed, pod.Spec.PriorityClassName == "system-node-critical":
		return guaranteed
	case pod.Status.QOSClass == corev1.PodQOSBestEffort || memory == 0:
		return bestEffort
	}
	promised := c.Resources.Requests.Memory().Value()
	if IsSidecar(pod, c) { // it must outlast one of those that it serves
		least := slices.MinFunc(pod.Spec.Containers, func(a, b corev1.Container) int {
			return a.Resources.Requests.Memory().Cmp(*b.Resources.Requests.Memory())
		})
		promised = max(promised, least.Resources.Requests.Memory().Value())
	}
	if whole := pod.Spec.Resources; whole != nil { // what no container has asked for is shared out
		asked := resourcehelper.AggregateContainerRequests(pod, resourcehelper.PodResourcesOptions{})
		promised += max(whole.Requests.Memory().Value()-asked.Memory().Value(), 0) / int64(len(pod.Spec.InitContainers)+len(pod.Spec.Containers))
	}
	return min(max(1000-1000*min(promised, memory)/memory, 1000+guaranteed), bestEffort-1)
}

// IsSidecar tells whether a container is an init container that stays for the life of the pod.
func IsSidecar(pod *corev1.Pod, c *corev1.Container) bool {
	return c != nil && ptr.Deref(c.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways &&
		slices.ContainsFunc(pod.Spec.InitContainers, func(init corev1.Container) bool { return init.Name == c.Name })
}
