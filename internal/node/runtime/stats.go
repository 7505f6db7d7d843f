package runtime

import (
	"context"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/netns"
	"cluster.local/proa/internal/node/cgroup"
	"cluster.local/proa/internal/node/diskuse"
	"cluster.local/proa/internal/node/launch"
)

// Nothing is measured until someone asks. Rates are the caller's to work out, from two answers.

func count(n uint64) *cri.UInt64Value { return &cri.UInt64Value{Value: n} }

// measured is the last measurement of a folder.
type measured struct {
	mu        sync.Mutex
	space     diskuse.Space
	at, stale time.Time
}

// of walks a folder at most every ten seconds, and for at most a twentieth of the time.
func (m *measured) of(dir string) (diskuse.Space, time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if now := time.Now(); now.After(m.stale) {
		m.space, m.at = diskuse.Of(dir), now
		m.stale = now.Add(max(10*time.Second, 20*time.Since(now)))
	}
	return m.space, m.at
}

func describeSpace(dir string, space diskuse.Space, at time.Time) *cri.FilesystemUsage {
	return &cri.FilesystemUsage{
		Timestamp: at.UnixNano(), FsId: &cri.FilesystemIdentifier{Mountpoint: dir}, UsedBytes: count(space.Bytes), InodesUsed: count(space.Inodes),
	}
}

func describeUsage(u cgroup.Usage, memoryLimit int64) (*cri.CpuUsage, *cri.MemoryUsage) {
	now := time.Now().UnixNano()
	memory := &cri.MemoryUsage{
		Timestamp: now, WorkingSetBytes: count(u.WorkingSet), UsageBytes: count(u.Memory), RssBytes: count(u.RSS),
		PageFaults: count(u.Faults), MajorPageFaults: count(u.MajorFaults),
	}
	if memoryLimit > 0 {
		memory.AvailableBytes = count(uint64(memoryLimit) - min(u.WorkingSet, uint64(memoryLimit)))
	}
	return &cri.CpuUsage{Timestamp: now, UsageCoreNanoSeconds: count(u.CPU)}, memory
}

// ContainerStats returns what a container uses. One that is not running has only its writable layer.
func (r *Runtime) ContainerStats(ctx context.Context, req *cri.ContainerStatsRequest) (*cri.ContainerStatsResponse, error) {
	c, err := r.container(ctx, req.GetContainerId())
	if err != nil {
		return nil, err
	}
	stats := r.measure(c)
	space, at := c.written.of(launch.Written(r.scratchDir(c.id)))
	stats.WritableLayer = describeSpace(r.scratchDir(""), space, at)
	return &cri.ContainerStatsResponse{Stats: stats}, nil
}

// measure reads a container's cgroup, if it is running.
func (r *Runtime) measure(c *container) *cri.ContainerStats {
	r.mu.Lock()
	s := c.Status
	running, limit := s.State == cri.ContainerState_CONTAINER_RUNNING, s.GetResources().GetLinux().GetMemoryLimitInBytes()
	stats := &cri.ContainerStats{Attributes: proto.CloneOf(&cri.ContainerAttributes{Id: s.Id, Metadata: s.Metadata, Labels: s.Labels, Annotations: s.Annotations})}
	r.mu.Unlock()
	if usage, err := c.Task.Cgroup.Usage(); running && err == nil {
		stats.Cpu, stats.Memory = describeUsage(usage, limit)
		stats.Swap = &cri.SwapUsage{Timestamp: stats.Memory.Timestamp, SwapUsageBytes: count(usage.Swap)}
	}
	return stats
}

// ListContainerStats returns what running containers use. It reads no disk, and so omits writable layers.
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
		if c := r.findContainer(listed.Id); c != nil {
			if stats := r.measure(c); stats.Cpu != nil { // unless it has just ended
				list.Stats = append(list.Stats, stats)
			}
		}
	}
	return list, nil
}

// PodSandboxStats returns what a ready pod uses, with its running containers.
func (r *Runtime) PodSandboxStats(ctx context.Context, req *cri.PodSandboxStatsRequest) (*cri.PodSandboxStatsResponse, error) {
	s, err := r.sandbox(ctx, req.GetPodSandboxId())
	if err != nil {
		return nil, err
	}
	if err := r.requireReady(s); err != nil {
		return nil, err
	}
	usage, err := s.cgroup.Usage()
	if err != nil {
		return nil, err
	}
	containers, err := r.ListContainerStats(ctx, &cri.ListContainerStatsRequest{Filter: &cri.ContainerStatsFilter{PodSandboxId: s.id}})
	if err != nil {
		return nil, err
	}
	now := time.Now().UnixNano()
	stats := &cri.LinuxPodSandboxStats{
		Containers: containers.Stats, Process: &cri.ProcessUsage{Timestamp: now, ProcessCount: count(uint64(len(s.cgroup.Processes())))},
	}
	stats.Cpu, stats.Memory = describeUsage(usage, 0)
	if !s.hostNetwork() {
		if err := netns.Do(s.path("net"), func() error {
			table, err := os.ReadFile("/proc/thread-self/net/dev")
			stats.Network = describeLinks(string(table), now)
			return err
		}); err != nil {
			return nil, err
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	pod, _ := r.describe(s)
	return &cri.PodSandboxStatsResponse{Stats: &cri.PodSandboxStats{
		Attributes: &cri.PodSandboxAttributes{Id: s.id, Metadata: pod.Metadata, Labels: pod.Labels, Annotations: pod.Annotations}, Linux: stats,
	}}, nil
}

// describeLinks reads /proc/net/dev, but for loopback.
func describeLinks(table string, now int64) *cri.NetworkUsage {
	const rxBytes, rxErrors, txBytes, txErrors = 0, 2, 8, 10
	usage := &cri.NetworkUsage{Timestamp: now}
	for line := range strings.Lines(table) {
		name, numbers, _ := strings.Cut(strings.TrimSpace(line), ":")
		fields := strings.Fields(numbers)
		if len(fields) <= txErrors || name == "lo" {
			continue
		}
		field := func(i int) *cri.UInt64Value {
			n, _ := strconv.ParseUint(fields[i], 10, 64)
			return count(n)
		}
		link := &cri.NetworkInterfaceUsage{Name: name, RxBytes: field(rxBytes), RxErrors: field(rxErrors), TxBytes: field(txBytes), TxErrors: field(txErrors)}
		if name == "eth0" {
			usage.DefaultInterface = link
		} else {
			usage.Interfaces = append(usage.Interfaces, link)
		}
	}
	return usage
}

// ListPodSandboxStats returns what ready pods use.
func (r *Runtime) ListPodSandboxStats(ctx context.Context, req *cri.ListPodSandboxStatsRequest) (*cri.ListPodSandboxStatsResponse, error) {
	pods, err := r.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{Filter: &cri.PodSandboxFilter{
		Id: req.GetFilter().GetId(), LabelSelector: req.GetFilter().GetLabelSelector(),
	}})
	if err != nil {
		return nil, err
	}
	list := &cri.ListPodSandboxStatsResponse{}
	for _, pod := range pods.Items {
		if one, err := r.PodSandboxStats(ctx, &cri.PodSandboxStatsRequest{PodSandboxId: pod.Id}); err == nil { // unless it has stopped
			list.Stats = append(list.Stats, one.Stats)
		}
	}
	return list, nil
}

// ImageFsInfo returns what images take, and what containers have written.
func (r *Runtime) ImageFsInfo(ctx context.Context, _ *cri.ImageFsInfoRequest) (*cri.ImageFsInfoResponse, error) {
	if err := r.await(ctx); err != nil {
		return nil, err
	}
	dir, layers, err := r.cfg.Images.Space()
	if err != nil {
		return nil, err
	}
	var written diskuse.Space
	for _, c := range r.containersOf(nil) {
		space, _ := c.written.of(launch.Written(r.scratchDir(c.id)))
		written.Add(space)
	}
	now := time.Now()
	return &cri.ImageFsInfoResponse{
		ImageFilesystems:     []*cri.FilesystemUsage{describeSpace(dir, layers, now)},
		ContainerFilesystems: []*cri.FilesystemUsage{describeSpace(r.scratchDir(""), written, now)},
	}, nil
}
