package metrics

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/node/podspec"
)

// A rate needs two samples. The one from the last question serves as the first
// if its age is within these bounds; otherwise the question waits for a new one.
const (
	shortestWindow = 500 * time.Millisecond
	longestWindow  = time.Minute
	// fresh is how long an answer is given again, so that many askers cost as one.
	fresh = 2 * time.Second
)

// A sample is the counters of the machine and of each container, at one time.
type sample struct {
	at         time.Time
	node       counters
	containers map[string]container // by ID
}

type counters struct{ cpu, memory uint64 }

type container struct {
	counters
	podUID, name string
}

// A measure is the usage over one window.
type measure struct {
	at     time.Time
	window time.Duration
	node   corev1.ResourceList
	pods   map[string]map[string]corev1.ResourceList // by UID, then container
}

type sampler struct {
	runtime cri.RuntimeServiceServer

	mu     sync.Mutex
	last   sample
	answer measure
}

func (s *sampler) measure(ctx context.Context) (measure, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.answer.at) < fresh {
		return s.answer, nil
	}
	first, err := s.last, error(nil)
	if time.Since(first.at) > longestWindow {
		if first, err = s.sample(ctx); err != nil {
			return measure{}, err
		}
	}
	time.Sleep(shortestWindow - time.Since(first.at))
	second, err := s.sample(ctx)
	if err != nil {
		return measure{}, err
	}
	s.last, s.answer = second, between(first, second)
	return s.answer, nil
}

// between leaves out a pod with a container that only the second sample has.
func between(first, second sample) measure {
	window := second.at.Sub(first.at)
	usage := func(before, after counters) corev1.ResourceList {
		return corev1.ResourceList{
			corev1.ResourceCPU:    *resource.NewScaledQuantity(int64(float64(after.cpu-min(before.cpu, after.cpu))/window.Seconds()), resource.Nano),
			corev1.ResourceMemory: *resource.NewQuantity(int64(after.memory&^1023), resource.BinarySI),
		}
	}
	m := measure{at: second.at, window: window, node: usage(first.node, second.node), pods: map[string]map[string]corev1.ResourceList{}}
	var partial []string
	for id, c := range second.containers {
		before, ok := first.containers[id]
		if !ok {
			partial = append(partial, c.podUID)
		}
		if m.pods[c.podUID] == nil {
			m.pods[c.podUID] = map[string]corev1.ResourceList{}
		}
		m.pods[c.podUID][c.name] = usage(before.counters, c.counters)
	}
	for _, uid := range partial {
		delete(m.pods, uid)
	}
	return m
}

func (s *sampler) sample(ctx context.Context) (sample, error) {
	taken := sample{at: time.Now(), containers: map[string]container{}}
	stats, err := s.runtime.ListContainerStats(ctx, &cri.ListContainerStatsRequest{})
	if err != nil {
		return taken, err
	}
	for _, c := range stats.Stats {
		taken.containers[c.Attributes.Id] = container{
			counters{c.GetCpu().GetUsageCoreNanoSeconds().GetValue(), c.GetMemory().GetWorkingSetBytes().GetValue()},
			c.Attributes.Labels[podspec.PodUIDLabel], c.Attributes.GetMetadata().GetName(),
		}
	}
	taken.node, err = sampleMachine()
	return taken, err
}

func sampleMachine() (c counters, err error) {
	const tick = 10_000_000 // nanoseconds; /proc counts in hundredths on every architecture
	stat, statErr := os.ReadFile("/proc/stat")
	meminfo, meminfoErr := os.ReadFile("/proc/meminfo")
	var user, nice, system, idle, waiting, irq, softIRQ, total, free, available uint64
	_, cpuErr := fmt.Sscanf(string(stat), "cpu %d %d %d %d %d %d %d", &user, &nice, &system, &idle, &waiting, &irq, &softIRQ)
	_, memoryErr := fmt.Sscanf(strings.Join(strings.Fields(string(meminfo)), " "), "MemTotal: %d kB MemFree: %d kB MemAvailable: %d", &total, &free, &available)
	if err := cmp.Or(statErr, meminfoErr, cpuErr, memoryErr); err != nil {
		return c, fmt.Errorf("read the machine's usage from /proc: %w", err)
	}
	return counters{(user + nice + system + irq + softIRQ) * tick, (total - available) << 10}, nil
}
