package metrics

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
	"k8s.io/utils/ptr"
)

// A rate needs two samples. The one from the last question serves as the first
// if its age is within these bounds; otherwise the question waits for a new one.
const (
	shortestWindow = 500 * time.Millisecond
	longestWindow  = time.Minute
	// fresh is how long an answer is given again, so that many askers cost as one.
	fresh = 2 * time.Second
	// patience is how long a node that does not answer may hold up the others.
	patience    = 5 * time.Second
	largestPage = 16 << 20
)

// A sample is the counters of a node and of each of its containers, at one time.
type sample struct {
	at time.Time
	statsapi.Summary
}

// A measure is one node's usage over one window.
type measure struct {
	at     time.Time
	window time.Duration
	node   corev1.ResourceList
	pods   map[podName]map[string]corev1.ResourceList // by container
}

type podName struct{ namespace, name string }

// A sampler measures one node.
type sampler struct {
	mu     sync.Mutex
	last   sample
	asked  time.Time
	answer measure
	err    error
}

func (s *sampler) measure(ctx context.Context, node http.RoundTripper) (measure, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.asked) < fresh {
		return s.answer, s.err
	}
	ctx = context.WithoutCancel(ctx) // others share the answer
	first, second, err := s.last, sample{}, error(nil)
	if time.Since(first.at) > longestWindow {
		first, err = take(ctx, node)
	}
	if err == nil {
		time.Sleep(shortestWindow - time.Since(first.at))
		second, err = take(ctx, node)
	}
	if s.asked, s.err = time.Now(), err; err == nil {
		s.last, s.answer = second, between(first, second)
	}
	return s.answer, s.err
}

func take(ctx context.Context, node http.RoundTripper) (taken sample, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://node/stats/summary?only_cpu_and_memory=true", nil)
	if err != nil {
		return taken, err
	}
	response, err := node.RoundTrip(request)
	if err != nil {
		return taken, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(response.Body, 1024))
		return taken, fmt.Errorf("status %d: %s", response.StatusCode, bytes.TrimSpace(text))
	}
	taken.at = time.Now()
	return taken, json.NewDecoder(io.LimitReader(response.Body, largestPage)).Decode(&taken.Summary)
}

func busy(cpu *statsapi.CPUStats) uint64 {
	return ptr.Deref(cmp.Or(cpu, &statsapi.CPUStats{}).UsageCoreNanoSeconds, 0)
}

// between leaves out a pod with a container that only the second sample has.
func between(first, second sample) measure {
	window := second.at.Sub(first.at)
	usage := func(before uint64, cpu *statsapi.CPUStats, memory *statsapi.MemoryStats) corev1.ResourceList {
		workingSet := ptr.Deref(cmp.Or(memory, &statsapi.MemoryStats{}).WorkingSetBytes, 0)
		return corev1.ResourceList{
			corev1.ResourceCPU:    *resource.NewScaledQuantity(int64(float64(busy(cpu)-min(before, busy(cpu)))/window.Seconds()), resource.Nano),
			corev1.ResourceMemory: *resource.NewQuantity(int64(workingSet&^1023), resource.BinarySI),
		}
	}
	earlier := map[string]uint64{}
	for _, pod := range first.Pods {
		for _, c := range pod.Containers {
			earlier[pod.PodRef.UID+"/"+c.Name] = busy(c.CPU)
		}
	}
	m := measure{
		at: second.at, window: window, pods: map[podName]map[string]corev1.ResourceList{},
		node: usage(busy(first.Node.CPU), second.Node.CPU, second.Node.Memory),
	}
	for _, pod := range second.Pods {
		containers := map[string]corev1.ResourceList{}
		for _, c := range pod.Containers {
			if before, ok := earlier[pod.PodRef.UID+"/"+c.Name]; ok && before <= busy(c.CPU) { // a restart sets the counter back
				containers[c.Name] = usage(before, c.CPU, c.Memory)
			}
		}
		if len(containers) == len(pod.Containers) {
			m.pods[podName{pod.PodRef.Namespace, pod.PodRef.Name}] = containers
		}
	}
	return m
}

// Direct reaches the endpoints of a node in this process. It holds each answer in memory.
func Direct(endpoints http.Handler) http.RoundTripper { return direct{endpoints} }

type direct struct{ endpoints http.Handler }

func (d direct) RoundTrip(r *http.Request) (*http.Response, error) {
	w := &recorder{Response: http.Response{StatusCode: http.StatusOK, Header: http.Header{}}}
	d.endpoints.ServeHTTP(w, r.Clone(r.Context()))
	w.Body = io.NopCloser(&w.body)
	return &w.Response, nil
}

type recorder struct {
	http.Response
	body bytes.Buffer
}

func (w *recorder) Header() http.Header            { return w.Response.Header }
func (w *recorder) WriteHeader(code int)           { w.StatusCode = code }
func (w *recorder) Write(data []byte) (int, error) { return w.body.Write(data) }
