// Package stats measures a node and its pods, and serves the result on the
// kubelet's paths. It measures only when it is asked.
package stats

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/node/podspec"
)

// A Runtime tells what containers use.
type Runtime interface {
	ContainerStats(context.Context, *cri.ContainerStatsRequest) (*cri.ContainerStatsResponse, error)
	ListContainerStats(context.Context, *cri.ListContainerStatsRequest) (*cri.ListContainerStatsResponse, error)
	ListPodSandboxStats(context.Context, *cri.ListPodSandboxStatsRequest) (*cri.ListPodSandboxStatsResponse, error)
	ListContainers(context.Context, *cri.ListContainersRequest) (*cri.ListContainersResponse, error)
	ImageFsInfo(context.Context, *cri.ImageFsInfoRequest) (*cri.ImageFsInfoResponse, error)
}

// A Pod is one of the node's, with where to measure it.
type Pod struct {
	*corev1.Pod
	Runtime Runtime
	// Volumes are the folders that the node made for it, by name.
	Volumes map[string]string
	// External measures the volumes that are kept elsewhere.
	External func(context.Context, *corev1.Pod) []statsapi.VolumeStats
}

// A Collector measures one node.
type Collector struct {
	NodeName, RootDir, LogDir string
	Runtime                   Runtime // the default one
	Pods                      func() []Pod

	mu    sync.Mutex
	rates map[string]rate // by container ID, pod UID, and "" for the node
}

// A rate is the last reading of a CPU counter, and its growth up to then.
type rate struct {
	at        time.Time
	total     uint64
	nanoCores *uint64
}

// readings are one runtime's answers, by pod UID.
type readings struct {
	containers map[string][]*cri.ContainerStats
	sandboxes  map[string]*cri.LinuxPodSandboxStats
}

func read(ctx context.Context, runtime Runtime) (readings, error) {
	r := readings{map[string][]*cri.ContainerStats{}, map[string]*cri.LinuxPodSandboxStats{}}
	containers, err := runtime.ListContainerStats(ctx, &cri.ListContainerStatsRequest{})
	for _, c := range containers.GetStats() {
		if uid := c.Attributes.GetLabels()[podspec.PodUIDLabel]; c.GetCpu().GetUsageCoreNanoSeconds() != nil { // it runs
			r.containers[uid] = append(r.containers[uid], c)
		}
	}
	sandboxes, _ := runtime.ListPodSandboxStats(ctx, &cri.ListPodSandboxStatsRequest{}) // without them, a pod is the sum of its containers
	for _, s := range sandboxes.GetStats() {
		r.sandboxes[s.Attributes.GetMetadata().GetUid()] = s.Linux
	}
	return r, err
}

// Summary measures the node and each pod with a running container. Disks are
// slow to measure, and are left out unless asked for.
func (c *Collector) Summary(ctx context.Context, disks bool) (*statsapi.Summary, error) {
	node, err := c.node(ctx, disks)
	if err != nil {
		return nil, err
	}
	summary := &statsapi.Summary{Node: node, Pods: []statsapi.PodStats{}}
	counters, taken := map[string]*statsapi.CPUStats{"": node.CPU}, map[Runtime]readings{}
	for _, pod := range c.Pods() {
		r, ok := taken[pod.Runtime]
		if !ok {
			if r, err = read(ctx, pod.Runtime); err != nil && pod.Runtime == c.Runtime {
				return nil, err
			}
			taken[pod.Runtime] = r
		}
		if uid := string(pod.UID); len(r.containers[uid]) > 0 {
			measured := podStats(pod.Pod, r.sandboxes[uid], r.containers[uid], counters)
			if disks {
				addDisk(&measured, c.Disk(ctx, pod), node.Fs)
				measured.VolumeStats = append(measured.VolumeStats, pod.External(ctx, pod.Pod)...)
			}
			summary.Pods = append(summary.Pods, measured)
		}
	}
	slices.SortFunc(summary.Pods, func(a, b statsapi.PodStats) int {
		return cmp.Or(cmp.Compare(a.PodRef.Namespace, b.PodRef.Namespace), cmp.Compare(a.PodRef.Name, b.PodRef.Name))
	})
	c.addRates(counters)
	return summary, nil
}

func (c *Collector) node(ctx context.Context, disks bool) (statsapi.NodeStats, error) {
	now := metav1.Now()
	busy, booted, cpuErr := machineCPU()
	total, available, memoryErr := Memory()
	limit, threads, pidErr := PIDs()
	node := statsapi.NodeStats{
		NodeName: c.NodeName, StartTime: metav1.NewTime(booted),
		CPU:    &statsapi.CPUStats{Time: now, UsageCoreNanoSeconds: &busy},
		Memory: &statsapi.MemoryStats{Time: now, AvailableBytes: &available, UsageBytes: ptr.To(total - available), WorkingSetBytes: ptr.To(total - available)},
		Rlimit: &statsapi.RlimitStats{Time: now, MaxPID: &limit, NumOfRunningProcesses: &threads},
	}
	var diskErr error
	if disks {
		node.Fs, diskErr = Filesystem(c.RootDir)
		if dir, used := c.Images(ctx); dir != "" {
			if images, err := Filesystem(dir); err == nil {
				images.UsedBytes = &used
				node.Runtime = &statsapi.RuntimeStats{ImageFs: images, ContainerFs: images}
			}
		}
	}
	return node, errors.Join(cpuErr, memoryErr, pidErr, diskErr)
}

// Images returns where the default runtime keeps images, or "" if it does not
// say, and how many bytes they take.
func (c *Collector) Images(ctx context.Context) (dir string, used uint64) {
	info, _ := c.Runtime.ImageFsInfo(ctx, &cri.ImageFsInfoRequest{})
	if all := info.GetImageFilesystems(); len(all) > 0 {
		return all[0].GetFsId().GetMountpoint(), all[0].GetUsedBytes().GetValue()
	}
	return "", 0
}

// podStats also enters each CPU counter that it makes in counters.
func podStats(pod *corev1.Pod, sandbox *cri.LinuxPodSandboxStats, containers []*cri.ContainerStats, counters map[string]*statsapi.CPUStats) statsapi.PodStats {
	s := statsapi.PodStats{
		PodRef:    statsapi.PodReference{Namespace: pod.Namespace, Name: pod.Name, UID: string(pod.UID)},
		StartTime: ptr.Deref(pod.Status.StartTime, pod.CreationTimestamp),
	}
	started := map[string]metav1.Time{}
	for _, status := range podspec.Statuses(pod) {
		if running := status.State.Running; running != nil {
			started[status.Name] = running.StartedAt
		}
	}
	var busy, workingSet uint64
	for _, c := range containers {
		name := c.Attributes.GetMetadata().GetName()
		one := statsapi.ContainerStats{Name: name, StartTime: started[name], CPU: cpuStats(c.Cpu), Memory: memoryStats(c.Memory)}
		busy, workingSet = busy+*one.CPU.UsageCoreNanoSeconds, workingSet+*one.Memory.WorkingSetBytes
		s.Containers, counters[c.Attributes.Id] = append(s.Containers, one), one.CPU
	}
	slices.SortFunc(s.Containers, func(a, b statsapi.ContainerStats) int { return cmp.Compare(a.Name, b.Name) })
	now := metav1.Now()
	s.CPU, s.Memory = &statsapi.CPUStats{Time: now, UsageCoreNanoSeconds: &busy}, &statsapi.MemoryStats{Time: now, WorkingSetBytes: &workingSet}
	if sandbox.GetCpu() != nil && sandbox.GetMemory() != nil {
		s.CPU, s.Memory = cpuStats(sandbox.Cpu), memoryStats(sandbox.Memory)
	}
	if count := sandbox.GetProcess().GetProcessCount(); count != nil {
		s.ProcessStats = &statsapi.ProcessStats{ProcessCount: &count.Value}
	}
	if network := sandbox.GetNetwork(); network.GetDefaultInterface() != nil {
		s.Network = &statsapi.NetworkStats{Time: now, InterfaceStats: linkStats(network.DefaultInterface), Interfaces: []statsapi.InterfaceStats{linkStats(network.DefaultInterface)}}
		for _, link := range network.Interfaces {
			if link.Name != network.DefaultInterface.Name {
				s.Network.Interfaces = append(s.Network.Interfaces, linkStats(link))
			}
		}
	}
	counters[string(pod.UID)] = s.CPU
	return s
}

func optional(n *cri.UInt64Value) *uint64 {
	if n == nil {
		return nil
	}
	return &n.Value
}

func cpuStats(u *cri.CpuUsage) *statsapi.CPUStats {
	return &statsapi.CPUStats{Time: metav1.NewTime(time.Unix(0, u.GetTimestamp())), UsageCoreNanoSeconds: ptr.To(u.GetUsageCoreNanoSeconds().GetValue())}
}

func memoryStats(u *cri.MemoryUsage) *statsapi.MemoryStats {
	return &statsapi.MemoryStats{
		Time: metav1.NewTime(time.Unix(0, u.GetTimestamp())), WorkingSetBytes: ptr.To(u.GetWorkingSetBytes().GetValue()),
		AvailableBytes: optional(u.GetAvailableBytes()), UsageBytes: optional(u.GetUsageBytes()), RSSBytes: optional(u.GetRssBytes()),
		PageFaults: optional(u.GetPageFaults()), MajorPageFaults: optional(u.GetMajorPageFaults()),
	}
}

func linkStats(u *cri.NetworkInterfaceUsage) statsapi.InterfaceStats {
	return statsapi.InterfaceStats{Name: u.Name, RxBytes: optional(u.RxBytes), RxErrors: optional(u.RxErrors), TxBytes: optional(u.TxBytes), TxErrors: optional(u.TxErrors)}
}

// addRates gives each counter its growth since an earlier question, if there was one.
func (c *Collector) addRates(counters map[string]*statsapi.CPUStats) {
	c.mu.Lock()
	defer c.mu.Unlock()
	rates := make(map[string]rate, len(counters))
	for key, cpu := range counters {
		r, known := c.rates[key]
		total, window := *cpu.UsageCoreNanoSeconds, cpu.Time.Sub(r.at)
		if !known || total < r.total {
			r = rate{at: cpu.Time.Time, total: total}
		} else if window >= time.Second {
			r = rate{cpu.Time.Time, total, ptr.To(uint64(float64(total-r.total) / window.Seconds()))}
		}
		rates[key], cpu.UsageNanoCores = r, r.nanoCores
	}
	c.rates = rates
}
